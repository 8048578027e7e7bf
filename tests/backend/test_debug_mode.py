"""Each check of debug mode, with a deliberate fault that it must catch."""

from dataclasses import replace

import numpy as np
import pytest
from sympy import Integer

import clengine
from clengine.backend import base, tuning
from clengine.backend.compiled import loops, machine, source
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.machine import BoundsError
from clengine.formula.functions import FloorDivide, Larger
from clengine.plan.ir.statements import Assign, BreakUnless, Buffer, Counter, Loop, Scope
from clengine.plan.ir.verify import PlanError
from clengine.plan.routines import routine as routines
from clengine.plan.routines.routine import Routine
from clengine.system.symbols import Axis
from tiny import write

i, k = Axis("i", 3), Counter("k")
out, given = (Buffer(name, (3,), Scope.MEMBER, "real") for name in ("out", "given"))
total = Buffer("total", (), Scope.MEMBER, "real").at()
table = Buffer("table", (3,), Scope.SHARED, "index")
count = Buffer("count", (), Scope.SHARED, "index").at()
rows = Buffer("rows", (0,), Scope.MEMBER, "index")
data = Buffer("data", (0, 3), Scope.SHARED, "real")
STRAY = BreakUnless(Integer(1))


@pytest.fixture(autouse=True)
def _debug_mode(monkeypatch):
    monkeypatch.setenv("CLENGINE_DEBUG", "1")


def ready(body, members=1, cores=1, **arrays):
    """With no driver in between, which would refuse some of these calls."""
    routine = Routine("example", body, {})
    executable = base.load("numba", cores).executable(routine, "float64", members, members)
    for name, array in arrays.items():
        executable.write(name, np.array(array))
    return executable


def computed(name, body, **arrays):
    executable = ready(body, **arrays)
    executable.run()
    return executable.read(name)


@pytest.mark.parametrize("is_outlined", [False, True])
@pytest.mark.parametrize("wrong", [-1, 3, 2**31 - 1])  # 3 is still within the padding
def test_an_index_from_a_table(wrong, is_outlined, monkeypatch):
    if is_outlined:
        monkeypatch.setattr(tuning, "LONGEST_IN_ONE_FUNCTION", 0)
    executable = ready([Assign(out.at(i), given.at(table.at(i)))], given=[[5, 6, 7]])
    executable.write("table", np.array([2, wrong, 0]))
    with pytest.raises(BoundsError, match="in the routine 'example': given is accessed out of"):
        executable.run()
    executable.write("table", np.array([2, 1, 0]))
    executable.run()
    assert executable.read("out").tolist() == [[7, 6, 5]]


def test_a_negative_index_is_divided_as_in_python():
    """A strided window asks for this at its first unit. Unsigned, -1 // 2 is far out of bounds."""
    body = [Assign(out.at(i), given.at(Larger(FloorDivide(3 * i - 1, 2), 0)))]
    assert computed("out", body, given=[[5, 6, 7]]).tolist() == [[5, 6, 7]]


def test_a_wrong_store_changes_no_memory():
    history = Buffer("history", (0, 3), Scope.MEMBER, "real")
    executable = ready([Loop(k, count, body=[Assign(history.at(k, i), Integer(1))])], 2, count=3)
    executable.reserve("history", 2)
    # Each member has two rows. Past the first one's lie the second's, which is not run.
    executable.addresses[1] = executable.addresses[0]
    with pytest.raises(BoundsError, match="history is"):
        executable.run()
    assert executable.read("history").sum(axis=(1, 2)).tolist() == [6, 0]


@pytest.mark.parametrize("members", [1, 5], ids=["load", "gather"])
def test_a_row_that_the_data_lacks(members):
    executable = ready([Assign(out.at(i), data.at(rows.at(0), i))], members, data=np.eye(3)[:2])
    executable.write("rows", np.ones((members, 1), int))
    executable.run()
    assert executable.read("out").tolist() == [[0, 1, 0]] * members
    executable.write("rows", np.array([[1]] * (members - 1) + [[2]]))
    with pytest.raises(BoundsError, match="data is"):
        executable.run()


def test_a_table_that_is_too_short():
    body = [Loop(k, count, body=[Assign(out.at(i), data.at(rows.at(k), i))])]
    with pytest.raises(BoundsError, match="rows is"):
        computed("out", body, data=np.eye(3), rows=[[0]], count=2)


def test_a_fault_of_one_thread_leaves_none_waiting(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    unit = Axis("unit", tuning.MANY_UNITS)
    wide, places = (
        Buffer(name, (unit.size,), scope, kind)
        for name, scope, kind in [("wide", Scope.MEMBER, "real"), ("places", Scope.SHARED, "index")]
    )
    last_is_wrong = [0] * (unit.size - 1) + [3]
    body = [Assign(wide.at(unit), given.at(places.at(unit)))]
    executable = ready(body, cores=2, places=last_is_wrong)
    assert executable.is_team
    with pytest.raises(BoundsError, match="given is"):
        executable.run()


def test_a_sum_that_counts_the_padding_is_nan(monkeypatch):
    body, masked = [Assign(total, given.at(i), over=(i,))], loops.NestWriter._in_masked_vectors
    assert computed("total", body, given=[[1, 2, 3]]) == 6

    def unmasked(writer, axis, width, accumulate):
        masked(writer, axis, width, lambda _: accumulate(""))

    monkeypatch.setattr(loops.NestWriter, "_in_masked_vectors", unmasked)
    assert np.isnan(computed("total", body, given=[[1, 2, 3]]))
    monkeypatch.delenv("CLENGINE_DEBUG")
    assert computed("total", body, given=[[1, 2, 3]]) == 6  # the fault would go unseen


def test_an_entry_that_was_never_written_is_nan():
    local = Buffer("local", (3,), Scope.LOCAL, "real")
    body = [Assign(local.at(0), Integer(1)), Assign(out.at(i), local.at(i))]
    np.testing.assert_equal(computed("out", body), [[1, np.nan, np.nan]])


def test_memory_that_is_released_too_early_is_nan(monkeypatch):
    kept = Buffer("kept", (3,), Scope.TEMPORARY, "real")
    body = [Assign(kept.at(i), given.at(i)), Assign(out.at(i), kept.at(2 - i))]
    assert computed("out", body, given=[[1, 2, 3]]).tolist() == [[3, 2, 1]]
    monkeypatch.setattr(source, "_last_uses", lambda *_: {0: [kept]})
    assert np.isnan(computed("out", body, given=[[1, 2, 3]])).all()


@pytest.mark.parametrize(
    ("module", "name", "broken", "when"),
    [
        (routines, "train", lambda lowering: lowering.builder.emit(STRAY), "before the passes"),
        (routines, "optimise", lambda builder: [*builder.statements, STRAY], "after the passes"),
        (source, "scheduled", lambda body, *_: [*body, STRAY], "after scheduling"),
    ],
)
def test_a_run_verifies_each_form_of_its_plan(module, name, broken, when, monkeypatch):
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(PlanError, match=f"in the routine 'train', {when}: a break"):
        clengine.run(write(), set={"record.trajectories": "none"})


@pytest.mark.parametrize("value", ["", "0"])
def test_nothing_is_checked_when_it_is_off(value, monkeypatch):
    monkeypatch.setenv("CLENGINE_DEBUG", value)
    for module in (routines, source):
        monkeypatch.setattr(module, "verify", pytest.fail)
    routine = clengine.check(write()).job.cohorts[0].family.routine("train")
    layout = Layout.choose(routine, np.dtype("float64"), 1)
    plain = source.generate(routine, layout).text
    monkeypatch.setattr(source, "verify", lambda *_, **__: None)
    guarded = machine.generate(routine, replace(layout, is_guarded=True)).text
    for call in ("guarded(", "within(", "poison("):
        assert call in guarded and call not in plain
