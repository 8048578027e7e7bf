"""Going on `from` a result, each weight stays with its edge, unit and class."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import clengine
from clengine.system.setup import Bindings
from linear import run, spec, start
from tiny import write

EDGES = [[0, 1], [1, 2], [2, 3], [0, 3]]
DRAWN = {"init": {"type": "uniform", "low": 0.1, "high": 0.2}, "learn": True}


def network(formula="k * (vi - vj)**2 + rest * vi * vj", **pipes):
    """Four nodes in a ring, and two of them as a subset that the input drives."""
    given = spec()
    given["groups"] |= {"nodes": {"size": 4}, "ports": {"of": "nodes", "units": [1, 3]}}
    parameters = {"k": DRAWN | {"bounds": [0, [1, 2, 3, 4]]}, "rest": [0.01, 0.02, 0.03, 0.04]}
    given["energy"] |= {
        "pipes": {"type": "pair", "groups": ["nodes", "nodes"], "formula": formula, "edges": EDGES}
        | {"parameters": parameters}
        | pipes,
        "drive": {"type": "quadratic_coupling", "groups": ["x", "ports"], "w": DRAWN},
        "out": {"type": "quadratic_coupling", "groups": ["ports", "y"], "w": DRAWN}
        | {"edges": [[0, 0], [1, 0]]},
        "ground": {"type": "integral_leak", "group": "nodes"},
    }
    return run({"learning.epochs": 1}, given, output="a.nc").isel(snapshot=-1)


def refusal(**laid_over):
    with pytest.raises(clengine.SpecError) as caught:
        start("a.nc", **laid_over)
    return str(caught.value)


@pytest.mark.parametrize(
    ("edges", "places"),
    [
        (EDGES[::-1], [3, 2, 1, 0]),
        ([[2, 1], [1, 0], [3, 0], [2, 3]], [1, 0, 3, 2]),
        ([[0, 3], [1, 2]], [3, 1]),
    ],
    ids=["reordered", "flipped", "fewer"],
)
def test_values_and_bounds_follow_their_edges(edges, places):
    first = network()
    np.savetxt("edges.csv", edges, delimiter=",")
    for second in (
        start("a.nc", energy={"pipes": {"edges": edges}}),
        start("a.nc", changes={"energy.pipes.edges": {"file": "edges.csv"}}),
    ):
        for name in ("pipes_k", "pipes_rest"):
            np.testing.assert_array_equal(second[name], first[name].values[places])
        again = clengine.check(write(second.attrs["spec_as_given"])).job.experiment.variants[0]
        high = again.spec.energy["pipes"].parameters["k"].bounds[1]
        assert high.tolist() == [place + 1 for place in places]


def test_values_that_are_given_anew_are_taken_in_the_new_order():
    first = network()
    pipes = {"edges": EDGES[::-1], "parameters": {"rest": [0.1, 0.2, 0.3, 0.4]}}
    second = start("a.nc", energy={"pipes": pipes})
    assert second["pipes_rest"].values.tolist() == [0.1, 0.2, 0.3, 0.4]
    np.testing.assert_array_equal(second["pipes_k"], first["pipes_k"][::-1])


def test_generated_edges_are_kept_beside_a_parameter_that_is_called_like_an_end():
    first = network(edges={"type": "random", "count": 4})
    second = start("a.nc", seed=5)
    for name in ("pipes_i", "pipes_j", "pipes_k"):
        np.testing.assert_array_equal(second[name], first[name])


def test_a_generated_graph_is_kept_if_its_only_edge_joins_the_first_units():
    given = {"energy.link.edges": {"type": "random", "count": 1}}
    seed = next(k for k in range(20) if run(given | {"seed": k})["link_i"] == 0)
    other = next(k for k in range(20) if run(given | {"seed": k})["link_i"] == 1)
    first = run(given | {"seed": seed}, output="a.nc")
    second = start("a.nc", seed=other)
    assert second["link_i"] == 0 and second["link_w"] == first["link_w"][-1]


def test_a_new_edge_has_no_weight():
    network()
    message = refusal(energy={"pipes": {"edges": [*EDGES[:3], [0, 2]]}})
    assert "energy.pipes.parameters.k" in message and "1 new edge(s), such as [0, 2]" in message
    assert "such as [1, 3]" in refusal(energy={"pipes": {"edges": [*EDGES, [1, 3]]}})
    assert "not for all pairs" in refusal(energy={"out": {"edges": None}})


def test_a_flipped_edge_with_a_direction_is_another_edge():
    network("k * (vi - vj - rest)**2")
    assert "such as [1, 0]" in refusal(energy={"pipes": {"edges": [[1, 0], *EDGES[1:]]}})


def test_weights_follow_the_units_of_a_subset():
    first = network()
    second = start("a.nc", groups={"ports": {"units": [3, 1]}})
    np.testing.assert_array_equal(second["drive_w"], first["drive_w"][:, ::-1])
    np.testing.assert_array_equal(second["out_w"], first["out_w"][::-1])
    assert "1 new unit(s), such as 2" in refusal(groups={"ports": {"units": [1, 2]}})


def test_some_of_all_pairs_keep_their_weights():
    first = network()
    second = start("a.nc", energy={"drive": {"edges": [[1, 0], [0, 1]]}})
    np.testing.assert_array_equal(second["drive_w"], first["drive_w"].values[[1, 0], [0, 1]])


def test_what_cannot_follow_is_refused():
    network(parameters={"k": DRAWN | {"mismatch": 0.1}, "rest": 0.01})
    assert "drawn by position" in refusal(energy={"pipes": {"edges": EDGES[::-1]}})
    assert "for the groups ['x', 'nodes']" in refusal(energy={"drive": {"groups": ["ports", "x"]}})
    orders = {"set": "groups.ports.units", "values": {"a": [1, 3], "b": [3, 1]}}
    assert "differ within the run" in refusal(sweep={"order": orders})


def test_columns_and_classes_stay_with_their_units():
    Path("t.csv").write_text("a,b,c,kind,other\n1,0,1,cat,dog\n0,1,1,dog,fox\n")

    def data(columns, classes):
        return {
            "inputs": {"x": {"file": "t.csv", "columns": columns}},
            "targets": {"y": {"file": "t.csv", "columns": classes, "one_hot": True}},
        }

    first = run({"groups.y.size": 2, "data": data(["a", "b"], "kind")}, output="a.nc")
    assert "learned for 'a', and it would now stand for 'b'" in refusal(
        data=data(["b", "a"], "kind")
    )
    assert "learned for 'cat'" in refusal(changes={"data": data(["a", "b"], "other")})
    assert "learned for 'cat'" in refusal(
        data={"fitted": {"targets": {"y": {"classes": ["dog", "cat"]}}}}
    )
    renamed = start("a.nc", data=data(["a", "c"], "kind"))
    np.testing.assert_array_equal(renamed["link_w"], first["link_w"][-1])


def give_names(monkeypatch, of_ledger):
    names = property(of_ledger, lambda bindings, given: None)
    monkeypatch.setattr(Bindings, "unit_names", names, raising=False)


def test_the_names_of_nodes_are_stored_and_must_stay_in_place(monkeypatch):
    names = ["a", "b c", "é", "d"]
    give_names(monkeypatch, lambda bindings: {"nodes": names} if "pipes" in bindings.edges else {})
    first = network()
    assert first["nodes_name"].dims == ("nodes",) and first["nodes_name"].values.tolist() == names
    xr.testing.assert_identical(xr.load_dataset("a.nc").isel(snapshot=-1), first)
    assert clengine.plot("a.nc").axes
    np.testing.assert_array_equal(start("a.nc")["pipes_k"], first["pipes_k"])
    names.reverse()
    assert "learned for 'a', and it would now stand for 'd'" in refusal()


def test_names_that_differ_within_a_sweep_have_its_dimension(monkeypatch):
    def unit_names(bindings):
        return {"y": list("abc")[: bindings.parameters["link_w"].shape[1]]}

    give_names(monkeypatch, unit_names)
    sweep = {"n": {"set": "groups.y.size", "values": [1, 2]}, "seed": {"count": 2}}
    run({"sweep": sweep, "data.targets.y": 1}, output="a.nc")
    names = xr.load_dataset("a.nc")["y_name"]
    assert names.dims == ("n", "y") and names.values.tolist() == [["a", ""], ["a", "b"]]


def test_bounds_that_were_drawn_stay_under_a_new_seed():
    bounds = [
        {"type": "uniform", "low": -1, "high": 0},
        {"type": "uniform", "low": 0.2, "high": 0.4},
    ]
    shift = {"type": "bias", "group": ["y"], "b": {"init": 0, "bounds": bounds}}
    changes = {"energy.link.w": {"init": 0.1, "bounds": bounds}, "energy.shift": shift}
    trained = run(changes | {"learning.optimizer.rate": 1}, output="a.nc").isel(snapshot=-1)
    source = {"from": "a.nc", "sweep": {"seed": {"count": 4}}}
    later = run({"learning.epochs": 1}, source)
    for name in ("link_w", "shift_y_b"):  # each has come to its upper bound, and stays there
        assert (later[name] == trained[name].drop_vars("snapshot")).all()


def test_a_fault_in_what_is_inherited_names_the_result():
    run(output="a.nc")
    message = refusal(groups={"x": {"size": 3}})
    assert f"{Path('a.nc').resolve()} (energy.link.w" in message
    assert "stored spec" not in message
