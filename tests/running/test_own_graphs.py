"""Members of a sweep that each have a graph of their own, and share one kernel."""

import pytest
import xarray as xr

import clengine
from clengine.job import prepare

SEEDS = 5
FLOWS = {
    "groups": {
        "nodes": {"size": 14},
        "sources": {"of": "nodes", "units": [0, 1]},
        "targets": {"of": "nodes", "units": [2]},
    },
    "energy": {
        "pipes": {
            "type": "resistor",
            "groups": ["nodes", "nodes"],
            "edges": {"type": "random", "count": 30, "connected": True},
            "g": {"init": {"type": "uniform", "low": 0.5, "high": 1}, "bounds": [0.01, 10]},
        }
    },
    "dynamics": {"integrator": "newton", "duration": 3},
    "data": {"inputs": {"sources": [[0, 1]]}, "targets": {"targets": [[0.3]]}},
    "learning": {"rule": "coupled_learning", "optimizer": {"rate": 0.5}, "epochs": 6},
    "record": {"evaluate": "train"},
    "sweep": {"seed": {"count": SEEDS}},
}


@pytest.mark.parametrize(
    ("backend", "integrator"),
    [("numba", "newton"), ("numba", "block_descent"), ("numpy", "newton"), ("jax", "newton")],
)
@pytest.mark.thorough("jax")
def test_each_member_ends_as_it_does_alone(backend, integrator):
    changes = {"dynamics.integrator": integrator}
    (cohort,) = clengine.check(FLOWS, set=changes).job.cohorts
    assert len(cohort.graphs) == SEEDS
    together = clengine.run(FLOWS, set=changes, backend=backend)
    assert (together["pipes_i"].sel(seed=0) != together["pipes_i"].sel(seed=1)).any()
    for seed in (0, SEEDS - 1):
        alone = clengine.run(FLOWS, set=changes | {"sweep": {}, "seed": seed}, backend="numpy")
        xr.testing.assert_allclose(together.sel(seed=seed, drop=True), alone, rtol=1e-7, atol=1e-9)


def stop_halfway(done, loss):
    if done >= 0.5:
        raise KeyboardInterrupt


def test_a_checkpoint_with_a_cohort_for_each_graph_resumes(step_by_step, monkeypatch, caplog):
    """Version 0.1 divided a sweep so."""
    whole = clengine.run(FLOWS, backend="numpy")
    step_by_step()
    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.setattr(prepare, "LEAST_ON_ONE_GRAPH", 1)
        assert len(clengine.check(FLOWS).job.cohorts) == SEEDS
        clengine.run(FLOWS, output="a.nc", backend="numpy", progress=stop_halfway)
    with caplog.at_level("INFO"):
        result = clengine.run(FLOWS, output="a.nc", backend="numpy", resume=True)
    assert "Resuming at" in caplog.text and "Resuming at 0" not in caplog.text
    xr.testing.assert_allclose(result, whole, rtol=1e-12, atol=1e-14)
