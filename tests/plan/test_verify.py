"""Each rule of the verifier, with a plan that breaks it and one that barely keeps it."""

import pytest
from sympy import Integer, Symbol

from clengine.formula.functions import FloorDivide, Larger, Remainder, Smaller, Where
from clengine.plan.ir.masks import assignments, masked
from clengine.plan.ir.statements import (
    Assign,
    BandSolve,
    BreakUnless,
    Buffer,
    Counter,
    If,
    Loop,
    Scope,
    Span,
    Together,
    When,
)
from clengine.plan.ir.verify import PlanError, verify
from clengine.system.symbols import Axis

ONE = Integer(1)
i, j, long = Axis("i", 3), Axis("j", 3), Axis("long", 6)
k = Counter("k")
x, y = (Buffer(name, (3,), Scope.MEMBER, "real") for name in "xy")
number = Buffer("number", (), Scope.MEMBER, "real").at()
data = Buffer("data", (0, 3), Scope.SHARED, "real")
history = Buffer("history", (4, 3), Scope.MEMBER, "real")
table = Buffer("table", (3,), Scope.SHARED, "index")
rows = Buffer("rows", (0,), Scope.MEMBER, "index")
local = Buffer("local", (), Scope.LOCAL, "real").at()
temporary = Buffer("temporary", (), Scope.TEMPORARY, "real").at()
band, sides = (Buffer(name, (3, 3), Scope.LOCAL, "real") for name in ("band", "sides"))
span = Span(table, table, table, table, i)


def loop(*body, count=3, patterns=0):
    return Loop(k, Integer(count) if isinstance(count, int) else count, patterns, body=list(body))


def copy(index, axis=i):
    return Assign(Buffer("out", (axis.size,), Scope.MEMBER, "real").at(axis), y.at(index))


BROKEN = {
    "y has 1 dimensions, and y[i, i] has 2": [Assign(x.at(i), y.at(i, i))],
    "x has 1 dimensions, and x[] has 0": [Assign(x.at(), ONE)],
    "long runs from 0 to 5, outside 0 to 2": [Assign(x.at(long), ONE)],
    "i + 1 runs from 1 to 3": [copy(i + 1)],
    "1 - i runs from -1 to 1": [copy(1 - i)],
    "runs from 0 to 3, outside": [copy(Remainder(long, 4), long)],
    "runs from 0 to 5, outside": [copy(Smaller(long, 9), long)],
    "runs from 3 to 3": [copy(Larger(i, 3))],
    "runs from 2 to 3": [copy(FloorDivide(i + 4, 2))],
    "k runs from 0 to 3": [loop(Assign(x.at(k), ONE), count=4)],
    "-1 runs from -1 to -1": [Assign(x.at(i), data.at(-1, i))],
    "x holds real numbers, so it cannot be an index of y": [copy(x.at(i))],
    "the axis j is neither": [Assign(x.at(i), y.at(j))],
    "the axis i is neither": [loop(BreakUnless(x.at(i)))],
    "the axis i is both reduced and kept": [Assign(x.at(i), y.at(i), over=(i,))],
    "exactly one axis": [Assign(x.at(i), y.at(i), span=span)],
    "a is a symbol of the system": [Assign(number, Symbol("a"))],
    "the counter k is used outside its loop": [loop(), Assign(x.at(k), ONE)],
    "the counter k is that of an enclosing loop": [loop(loop())],
    "the temporary temporary is assigned twice": [Assign(temporary, ONE), Assign(temporary, ONE)],
    "temporary is read before it is written": [Assign(number, temporary), Assign(temporary, ONE)],
    "is read outside the block that assigns it": [
        If(number, body=[Assign(temporary, ONE)]),
        Assign(number, temporary),
    ],
    "local is read before it is written": [loop(Assign(local, local + 1))],
    "band is read before it is written": [BandSolve(band, sides)],
    "data is shared by all members": [Assign(data.at(0, i), ONE)],
    "rows holds indices": [Assign(rows.at(0), ONE)],
    "x[2 - i] may be overwritten": [Assign(x.at(i), x.at(2 - i))],
    "history[i, j] may be overwritten": [Assign(history.at(i + 1, j), history.at(i, j))],
    "x[i] may be overwritten": [Assign(x.at(table.at(i)), x.at(i), adds=True)],
    "two different buffers are called x": [
        Assign(x.at(i), Buffer("x", (4,), Scope.MEMBER, "real").at(i))
    ],
    "a break must stand directly in a loop": [BreakUnless(number)],
    "must stand directly": [loop(If(number, body=[BreakUnless(number)]))],
    "a pattern cannot end the loop": [loop(BreakUnless(number), patterns=3)],
    "rows is not an index that is the same for all members": [loop(count=rows.at(0))],
    "number is not an index": [When(number)],
}
SOUND = [
    [copy(2 - i), copy(Remainder(i + 1, 3)), copy(table.at(i))],
    [copy(Smaller(long, 2), long), copy(FloorDivide(long, 2), long)],
    [copy(Smaller(i + 1, 2) - i)],
    [loop(Assign(history.at(k + 1, i), history.at(k, 2 - i)))],
    [loop(Assign(x.at(k), x.at(0)), BreakUnless(number))],
    [loop(Assign(x.at(i), data.at(rows.at(k), i)), count=table.at(0), patterns=3)],
    [Assign(x.at(i), x.at(i) + y.at(j), over=(j,), span=span)],
    [Assign(x.at(table.at(i)), y.at(i), adds=True)],
    [Together(body=[Assign(temporary, ONE)]), loop(Assign(number, temporary))],
    [When(table.at(0), body=[Assign(local, ONE)]), Assign(local, local + 1)],
]


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_rule(message):
    with pytest.raises(PlanError) as caught:
        verify(BROKEN[message], "here")
    assert message in str(caught.value)


def test_only_a_mask_may_keep_what_was_never_written():
    kept = [Assign(local, Where(number, 2, local))]
    verify(kept, "here", is_masked=True)
    with pytest.raises(PlanError, match="local is read before"):
        verify(kept, "here")
    with pytest.raises(PlanError, match="local is read before"):
        verify([Assign(local, Where(number, local + 1, local))], "here", is_masked=True)


def test_a_masked_addition_adds_nothing_for_those_that_have_stopped():
    plan = [loop(Assign(x.at(table.at(i)), y.at(i), adds=True), BreakUnless(number))]
    _, inside = masked(plan, assignments(plan))
    assert inside.body[0].value.args[1:] == (y.at(i), 0)


def test_sound_plans_pass_until_a_fault_is_added():
    for plan in SOUND:
        with pytest.raises(PlanError, match=r"^here: .* The statement is: break unless number$"):
            verify([*plan, BreakUnless(number)], "here")
