"""The ports of a routine, and what the driver refuses before a kernel could read out of bounds."""

import numpy as np
import pytest

import clengine
from clengine.backend import host
from clengine.plan.ir.ports import Role
from clengine.running.driver import Driver, PortError, load_backend
from linear import SPEC

WEIGHTS = np.array([[[0.5], [-2.0]]])


def cohort_of(**settings):
    return clengine.check(SPEC, set=settings).job.cohorts[0]


@pytest.fixture
def scorer(backend):
    """With all that it needs for the two training rows."""
    cohort = cohort_of()
    driver = Driver(cohort, load_backend(backend), cohort.family.routine("score"))
    driver.bind_data(cohort.setup.data.train)
    driver.bind_parameters({"link_w": WEIGHTS})
    driver.bind("count:patterns", np.array(2))
    driver.bind("rows", np.array([[1, 0]]))
    return driver


def test_outputs_are_as_long_as_the_call(scorer):
    scorer.run()
    assert scorer.read("out:answer:y").tolist() == [[[-4], [-0.5]]]
    scorer.bind("count:patterns", np.array(3))
    scorer.bind("rows", np.array([[0, 0, 1]]))
    scorer.run()
    assert scorer.read("out:answer:y").tolist() == [[[-0.5], [-0.5], [-4]]]


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("row", np.array([[0, 1]]), "unknown port 'row'. Did you mean 'rows'"),
        ("rows", np.array([[0.0, 1.0]]), "of the kind index, not float64"),
        ("rows", np.array([[0, -1]]), "selects rows, and has the value -1"),
        ("rows", np.array([[0]]), "'rows' has 1 rows, and this call needs 2"),
        ("rows", np.array([[0, 2]]), "'inputs:x' has 2 rows, and this call needs 3"),
        ("rows", np.array([[0, 1], [0, 1]]), "is for 1 members, not 2"),
        ("count:patterns", np.array(3), "has 2 rows, and this call needs 3"),
        ("array:link_w", np.ones((1, 1, 2)), r"has the shape \(2, 1\), not \(1, 2\)"),
        ("inputs:x", np.ones((2, 1)), r"has the shape \(2, 2\), not \(2, 1\)"),
        ("out:loss", np.ones((1, 2)), "is an output"),
    ],
)
def test_a_wrong_array_never_reaches_the_kernel(scorer, name, array, message):
    scorer.run()
    with pytest.raises(PortError, match=message):
        scorer.bind(name, array)
        scorer.run()


def test_a_misspelt_offer_leaves_its_port_unbound():
    cohort = cohort_of()
    driver = Driver(cohort, load_backend("numpy"), cohort.family.routine("score"))
    driver.bind_data(cohort.setup.data.train)
    driver.offer({"array:lnk_w": WEIGHTS, "count:patterns": np.array(1), "rows": np.array([[0]])})
    with pytest.raises(PortError, match="'array:link_w' is not bound"):
        driver.run()


def test_the_state_is_what_a_routine_both_reads_and_writes():
    cohort = cohort_of(**{"learning.optimizer.type": "adam", "learning.reset": "pattern"})
    ports = cohort.family.routine("train").ports
    memory = {f"memory {name}:link_w" for name in cohort.system.learning.optimizer.memory}
    state = {name for name, port in ports.items() if port.role is Role.STATE}
    assert state == {"array:link_w", "carried", "carried:y", *memory} and len(memory) == 2
    assert cohort.family.routine("score").ports["array:link_w"].role is Role.INPUT


def test_a_guarded_output_has_rows_only_where_it_is_written():
    snapshots = cohort_of().family.routine("train").ports["out:snapshot:link_w"]
    assert snapshots.rows_needed({"snapshot": 4}) == 5
    assert snapshots.rows_needed({"snapshot": -1}) == 0


def test_ctrl_c_during_a_callback_is_not_lost(monkeypatch):
    """Newton's method leaves this hilltop by way of SciPy."""
    well = {"type": "site", "group": "x", "formula": "(v**2 - 1)**2"}
    spec = {"groups": {"x": {"size": 1}}, "energy": {"well": well}}
    net = clengine.Network(spec, set={"dynamics.integrator": "newton"})

    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(host.Host, "solve", interrupted)
        net.relax({})
    assert abs(net.relax({}).v["x"]) == pytest.approx(1)
