"""Springs in a periodic box, rest lengths from positions, and jammed packings."""

import hashlib

import numpy as np
import pytest
import yaml
from networks import SPECS, normal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import clengine
from clengine_builtin import jamming

SIDES = np.array([4, 2 * 3**0.5])
SITES = np.array([[x + y % 2 / 2, y * 0.75**0.5] for y in range(4) for x in range(4)])


def nearest(apart, sides):
    return (apart + sides / 2) % sides - sides / 2


def distances(positions, sides):
    """Of all pairs, by the nearest of nine images."""
    shifts = (np.indices((3, 3)).reshape(2, -1).T - 1) * sides
    return np.min([cdist(positions, positions + shift) for shift in shifts], axis=0)


BONDS = np.argwhere(np.triu(np.isclose(distances(SITES, SIDES), 1)))


def lattice(**stretch):
    """A periodic triangular lattice."""
    box = {"period": SIDES.tolist(), "strain": ["ex", "ey"], "shear": "slant"}
    return {
        "groups": {
            "nodes": {"size": 16, "components": 2, "initial": SITES},
            **{name: {"size": 1} for name in ("ex", "ey", "slant")},
        },
        "fields": {"bond": {"type": "stretch", "of": "nodes", "edges": BONDS} | box | stretch},
        "energy": {"springs": {"type": "harmonic", "group": "bond"}},
        "dynamics": {"integrator": "newton"},
    }


def test_forces_on_nodes_and_box_are_those_of_an_independent_energy():
    k, length = 1 + normal(48), 1 + normal(48, std=0.1, seed=1)

    def energy(z):
        x, (ex, ey, slant) = z[:32].reshape(16, 2), z[32:]
        strained = np.array([[1, slant], [0, 1]]) @ np.diag([1 + ex, 1 + ey])
        bonds = nearest(x[BONDS[:, 0]] - x[BONDS[:, 1]], SIDES) @ strained.T
        return k @ (np.linalg.norm(bonds, axis=1) - length) ** 2 / 2

    net = clengine.Network(lattice(length=length), set={"energy.springs.k": k}, backend="numpy")
    x = SITES + normal(16, 2, std=0.1) + SIDES * normal(16, 2, std=2).round()
    held = {"nodes": x, "ex": [0.1], "ey": [-0.2], "slant": [0.15]}
    state, z = net.relax(held, duration=0), np.concatenate([np.ravel(v) for v in held.values()])
    slopes = [(energy(z + h) - energy(z - h)) / 2e-6 for h in 1e-6 * np.eye(35)]
    assert state.energy == pytest.approx(energy(z), rel=1e-12)
    forces = np.concatenate([state.force[name].ravel() for name in held])
    np.testing.assert_allclose(-forces, slopes, atol=1e-7)


def test_an_unpinned_triangular_lattice_has_its_elastic_constants():
    net, strain = clengine.Network(lattice(), backend="numpy"), 1e-5
    np.testing.assert_allclose(net.parameters["bond_length"], 1)
    pulled, sheared = net.relax({"ex": [strain]}), net.relax({"slant": [strain]})
    assert -pulled.v["ey"] / strain == pytest.approx(1 / 3, rel=1e-4)
    assert -pulled.force["ex"] / SIDES.prod() / strain == pytest.approx(2 / 3**0.5, rel=1e-4)
    assert -sheared.force["slant"] / SIDES.prod() / strain == pytest.approx(3**0.5 / 4, rel=1e-4)
    np.testing.assert_allclose(pulled.v["nodes"], SITES, atol=1e-9)


def test_rest_lengths_creep_toward_those_of_a_strained_box():
    spec = lattice(strain="ex", shear=None, length={"learn": True, "update": "free(v)"})
    spec["groups"] |= {"ey": None, "slant": None}
    spec["data"] = {"inputs": {"ex": 0.1}}
    spec["learning"] = {"rule": "local", "optimizer": {"rate": 0.5}, "epochs": 3}
    lengths = clengine.run(spec, backend="numpy")["bond_length"].isel(snapshot=-1)
    np.testing.assert_allclose(lengths, 1.1 - 0.1 * 0.5**3)


def drawn_sheet(**spring):
    edges = {"type": "random", "count": 7}
    return {
        "groups": {
            "nodes": {"size": 8, "components": 3, "initial": {"type": "normal"}},
            "some": {"of": "nodes", "units": [7, 2, 4, 0, 5]},
        },
        "energy": {
            "springs": {"type": "spring", "groups": ["some", "some"], "edges": edges}
            | {"length": "initial_distance"}
            | spring
        },
        "dynamics": {"integrator": "euler", "duration": 0.1, "tolerance": 0},
    }


def test_rest_lengths_follow_the_positions_and_edges_of_each_seed_and_stay_in_a_result(tmp_path):
    path, spec = tmp_path / "sheet.nc", drawn_sheet() | {"sweep": {"seed": {"count": 3}}}
    result = clengine.run(spec, backend="numpy", output=path)
    for seed in range(3):
        own = result.sel(seed=seed)
        x = own["nodes_v"].isel(time=0).values.reshape(8, 3)[[7, 2, 4, 0, 5]]
        apart = x[own["springs_i"].values.astype(int)] - x[own["springs_j"].values.astype(int)]
        lengths = own["springs_length"].values.ravel()
        np.testing.assert_allclose(lengths, np.linalg.norm(apart, axis=1))
    moved = {"from": {"file": path, "at": {"seed": 2}}, "seed": 9}
    again = clengine.Network(moved, backend="numpy").parameters["springs_length"]
    np.testing.assert_array_equal(again, lengths)


def test_rest_lengths_outlast_the_file_of_positions(tmp_path):
    np.save(file := tmp_path / "sites.npy", SITES)
    settings = {"groups.nodes.initial": {"file": file}, "dynamics.duration": 1}
    clengine.run(lattice(), set=settings, backend="numpy", output=(path := tmp_path / "rest.nc"))
    file.unlink()
    moved = {"from": path, "groups": {"nodes": {"initial": 0.9 * SITES}}}
    np.testing.assert_allclose(clengine.Network(moved).parameters["bond_length"], 1)


@pytest.mark.parametrize(("fraction", "least", "most"), [(0.86, 4.2, 4.7), (0.95, 4.9, 5.4)])
def test_a_packing_is_a_minimum_whose_discs_all_bear_load(fraction, least, most):
    discs, contacts = jamming.jammed(128, fraction, 1.4, seed=1)
    count, reach = len(discs.radii), discs.radii[:, None] + discs.radii

    def overlaps(x):
        return np.triu(np.maximum(reach - distances(x.reshape(-1, 2), discs.side), 0), 1)

    assert np.pi * 64 * (0.5**2 + 0.7**2) / discs.side**2 == pytest.approx(fraction)
    assert 115 < count <= 128
    np.testing.assert_array_equal(np.argwhere(overlaps(discs.positions)), contacts)
    assert np.bincount(contacts.ravel()).min() >= 3
    # Above jamming there are about 4 + 3.5 sqrt(fraction - 0.84) contacts for each disc.
    assert least < 2 * len(contacts) / count < most

    def energy(x):
        pushes, x = overlaps(x), x.reshape(-1, 2)
        apart = nearest(x[:, None] - x, discs.side)
        each = (pushes / (np.linalg.norm(apart, axis=2) + np.eye(count)))[..., None] * apart
        return (pushes**2).sum() / 2, (each.sum(axis=0) - each.sum(axis=1)).ravel()

    least_energy, slopes = energy(discs.positions)
    assert abs(slopes).max() < 1e-10
    shaken = (discs.positions + normal(count, 2, std=1e-4)).ravel()
    found = minimize(energy, shaken, jac=True, method="L-BFGS-B", tol=1e-13)
    assert found.fun == pytest.approx(least_energy, rel=1e-6)


def test_a_seed_keeps_its_packing_to_the_last_bit():
    """Stored results rely on that, as they keep only the options."""
    discs, contacts = jamming.jammed(64, 0.86, 1.4, seed=1)
    stored = discs.positions.astype("<f8").tobytes() + contacts.astype("<i8").tobytes()
    assert hashlib.sha256(stored).hexdigest()[:16] == "2c053275daeadac9"


def test_a_prestressed_packing_is_balanced_and_pushes_on_its_box():
    model = {"type": "packing", "size": 32, "prestress": True}
    net = clengine.Network({"model": model}, backend="numpy")
    state = net.relax({"strain_x": [0], "strain_y": [0]}, duration=0)
    assert abs(state.force["nodes"]).max() < 1e-10
    assert (state.v["stretch"] < 0).all()
    assert min(state.force["strain_x"], state.force["strain_y"]) > 0.1


def test_each_member_of_a_sweep_restores_with_its_own_packing(tmp_path):
    sweep = {"packing": {"set": "model.seed", "values": [1, 2]}, "seed": {"count": 2}}
    spec = {"model": {"type": "packing", "size": 32}, "dynamics": {"duration": 1}, "sweep": sweep}
    clengine.run(spec, backend="numpy", output=(path := tmp_path / "packed.nc"))
    discs, contacts = jamming.jammed(32, 0.88, 1.4, seed=2)
    at = {"packing": 2, "seed": 1}
    for net in (
        clengine.Network(path, at=at, backend="numpy"),
        clengine.Network({"from": {"file": path, "at": at}, "seed": 5}, backend="numpy"),
    ):
        state = net.relax({}, duration=0)
        assert state.energy < 1e-25
        np.testing.assert_array_equal(state.v["nodes"], discs.positions)
        np.testing.assert_array_equal(net.result()["stretch_j"], contacts[:, 1])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (lattice(period=[4, 4, 4]), r"fields\.bond.*period.*each of 2 components"),
        (lattice(period=-1), r"fields\.bond\.period.*greater than 0"),
        (lattice(strain=["ex", "ey", 0]), r"fields\.bond\.strain.*each of 2 components"),
        (lattice(strain="exx"), r"fields\.bond.*'exx'.*'ex'"),
        (lattice(strain="nodes"), "'nodes' has 16 entries"),
        (lattice(strain="bond"), "cannot read itself"),
        (lattice(length="initial_distances"), "Did you mean 'initial_distance'"),
        (lattice(length={"shared": True}), r"bond\.length.*an entry for each of the 'edges'"),
        (drawn_sheet(edges=None), r"springs\.length.*an entry for each of the 'edges'"),
        (
            drawn_sheet() | {"groups": {"some": {"size": 5, "components": 2}}},
            r"springs\.length.*'initial' states of 'some'",
        ),
        ({"model": {"type": "packing", "size": 32, "fraction": 0.7}}, "model.fraction.*not jam"),
        ({"model": {"type": "packing", "size": 10**6}}, "model.size.*4096"),
    ],
)
def test_what_has_no_meaning_is_refused(spec, message):
    with pytest.raises(clengine.SpecError, match=message):
        clengine.check(spec)


def poisson_ratio(result, k):
    """By linear response, from the result's edges and first positions alone."""
    x = result["nodes_v"].isel(trace=0, pattern=0, phase=0, time=0).values
    i, j = (result[f"stretch_{end}"].values for end in "ij")
    bonds = nearest(x[i] - x[j], yaml.safe_load(result.spec)["fields"]["stretch"]["period"][0])
    normals, ends = bonds / np.linalg.norm(bonds, axis=1)[:, None], np.eye(len(x))
    by_nodes = ((ends[i] - ends[j])[..., None] * normals[:, None]).reshape(len(i), -1)
    by_x, by_y = (bonds * normals).T
    free = np.sqrt(k)[:, None] * np.column_stack([by_nodes, by_y])
    return -np.linalg.lstsq(free, -np.sqrt(k) * by_x)[0][-1]


@pytest.mark.parametrize(("name", "epochs"), [("auxetic", 60), ("ageing", 60)])
@pytest.mark.thorough
def test_the_shipped_packings_come_to_a_negative_poisson_ratio(name, epochs):
    result = clengine.run(SPECS / f"{name}.yaml", set={"learning.epochs": epochs})
    first, last = result["springs_k"].values[[0, -1]]
    assert poisson_ratio(result, first) > 0.6
    assert poisson_ratio(result, last) < -0.3


def test_coupled_learning_stops_where_the_pressures_are_too_slow():
    settings = {"sweep.relaxation.values": [1e-3, 1e-6], "learning.epochs": 60000}
    result = clengine.run(SPECS / "allostery_out_of_equilibrium.yaml", set=settings)
    fast, slow = result["loss"].values[:, -1]
    assert fast < 1e-4
    assert slow > 1e-2
