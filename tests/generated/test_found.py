"""The faults that random specs have found, each cut down to its cause."""

import numpy as np
import pytest
import yaml

import clengine


def run(text, backend="numpy", **settings):
    return clengine.run(yaml.safe_load(text), set=settings, backend=backend)


def test_a_cosine_teacher_has_no_energy_at_its_target_with_components():
    result = run("""
        groups: {n: {size: 1, components: 3, initial: 0.5}}
        energy: {teacher: {type: cosine_teacher, group: n}}
        dynamics: {integrator: euler, duration: 0.1, beta: 1}
        data: {targets: {n: [[[0.5, 0.5, 1.5]]]}}
    """)
    assert result["trajectory_energy"].values.flat[0] == pytest.approx(1 - np.cos(1))


def test_a_group_shows_its_subset_where_a_nudge_holds_it(backend):
    result = run(
        """
        groups: {n: {size: 2, activation: relu}, s: {of: n, units: [0]}}
        energy: {leak: {type: integral_leak, group: n}, bias: {type: bias, group: n}}
        dynamics: {integrator: euler, duration: 0.1}
        data: {targets: {s: [[1]]}}
        learning: {rule: {type: coupled_learning, variant: negative}, optimizer: {rate: 1}}
        """,
        backend,
    )
    np.testing.assert_allclose(result["n_v"][0, 0, -1, -1], [-0.1, 0])
    np.testing.assert_allclose(result["bias_b"][-1], [1, 0])


@pytest.mark.parametrize(("activation", "low"), [("sigmoid", 0), ("tanh", -1), ("hard_sigmoid", 0)])
def test_a_forward_pass_beyond_the_activation_starts_at_its_limit(activation, low, backend):
    result = run(
        """
        groups: {x: {size: 1}, n: {size: 3, initial: forward}}
        energy:
          layer: {type: projection, groups: [x, n], w: [[-2, 0.5, 2]], formula: (v - drive)**2}
        dynamics: {integrator: euler, duration: 0.1}
        data: {inputs: {x: [[1]]}}
        """,
        backend,
        **{"groups.n.activation": activation},
    )
    np.testing.assert_allclose(result["n_v"][0, 0, 0, 0], [low, 0.5, 1], atol=1e-8)


@pytest.mark.parametrize("tolerance", [0, 1e-8])
def test_newton_goes_on_after_a_step_that_only_switches_units_off(tolerance, backend):
    result = run(
        """
        groups: {n: {size: 2, activation: relu}}
        energy:
          leak: {type: integral_leak, group: n}
          bias: {type: bias, group: n, b: [0.1, -1]}
          coupling: {type: quadratic_coupling, groups: [n, n], w: 0.5}
        dynamics: {integrator: newton, duration: 10}
        """,
        backend,
        **{"dynamics.tolerance": tolerance},
    )
    np.testing.assert_allclose(result["n_u"][0, 0, 0, -1], [0.1, -0.95])


def test_a_motion_from_rest_refuses_a_soft_clamp():
    with pytest.raises(clengine.SpecError, match="cannot have a soft clamp"):
        run("""
            groups: {n: {size: 1}}
            energy:
              mass: {type: action, group: n, lagrangian: v_dot**2 / 2}
              clamp: {type: clamp, group: n, mode: soft}
            path: {points: 3, ends: initial}
            dynamics: {beta: 1}
            data: {targets: {n: [[[0], [1], [2]]]}}
        """)


def test_a_motion_from_rest_refuses_a_clamp_on_a_subset():
    with pytest.raises(clengine.SpecError, match="no held subsets"):
        run("""
            groups: {n: {size: 2}, s: {of: n, units: [0]}}
            energy:
              mass: {type: action, group: n, lagrangian: v_dot**2 / 2}
              clamp: {type: clamp, group: s}
            path: {points: 3, ends: initial}
            dynamics: {beta: 1}
            data: {targets: {s: [[[0], [1], [2]]]}}
        """)


def test_newton_steps_straight_to_a_corner_of_the_activation():
    # Among many units, rounding leaves some just beyond the corner, where the energy is above 0.
    result = run("""
        groups: {n: {size: 40, activation: relu, initial: {type: uniform, low: -1, high: -0.1}}}
        energy:
          leak: {type: integral_leak, group: n, tau: {type: uniform, low: 0.5, high: 1}}
        dynamics: {integrator: newton, duration: 5}
    """)
    np.testing.assert_allclose(result["n_u"][0, 0, 0, -1], 0, atol=1e-12)
    assert not result["trajectory_unconverged"].any()


@pytest.mark.parametrize(
    ("term", "mirror"),
    [
        ({"type": "higher_order", "groups": ["n"] * 3}, lambda w: w.transpose(1, 2, 0)),
        ({"type": "higher_order", "groups": ["n", "m", "n"]}, lambda w: w.transpose(2, 1, 0)),
        ({"type": "delayed_cyclic", "groups": ["n"] * 2}, lambda w: w[::-1].transpose(0, 2, 1)),
    ],
)
def test_entries_that_are_one_number_are_rounded_as_one(term, mirror, backend):
    text = """
        groups: {n: {size: 4}, m: {size: 5, initial: 1}}
        energy: {leak: {type: integral_leak, group: m}, clamp: {type: clamp, group: n}}
        path: {points: 4}
        dynamics: {integrator: euler, duration: 0.1}
        learning: {rule: contrastive, optimizer: {rate: 1}}
        record: {trajectories: none}
    """
    targets = np.random.default_rng(0).uniform(size=(1, 4, 4))
    settings = {"data": {"targets": {"n": targets}}, "energy.c": term | {"w": {"init": 0}}}
    exact = run(text, **settings)["c_w"].values[-1]
    rounded = run(text, backend, **settings, **{"energy.c.w.update_quantum": 0.1})["c_w"].values[-1]
    np.testing.assert_array_equal(rounded, mirror(rounded))
    np.testing.assert_allclose(rounded, rounded.round(1), atol=1e-12)
    assert np.abs(rounded - exact).max() < 0.1 < np.abs(exact).max()


def test_newton_settles_where_only_saturated_units_still_move(backend):
    """Rounding made the energy seem to rise, so each step in their `u` was halved."""
    spec = """
        groups:
          x: {size: 1}
          n: {size: 1, activation: hard_sigmoid}
          y: {size: 4, activation: relu, gain: {init: {type: uniform, low: 0.7, high: 1.4}}}
        energy:
          leak: {type: integral_leak, group: [n, y], tau: 0.581}
          drive: {type: quadratic_coupling, groups: [x, n], w: {init: -0.12, learn: true}}
          layer:
            type: projection
            groups: [n, y]
            w: {init: {type: uniform, low: -0.4, high: 0.4}, learn: false}
            formula: (v - (drive + 0.2)**2 / 2)**2 / 2
          teacher: {type: clamp, group: n}
        dynamics: {integrator: newton, duration: 8}
        data: {inputs: {x: [[0.879]]}, targets: {n: [[0.81]]}}
        learning: {rule: contrastive, optimizer: {rate: 0.026}, epochs: 4, reset: pattern}
        record: {trajectories: none}
        sweep: {seed: {count: 200}}
    """
    assert not run(spec, backend)["unconverged"].any()


@pytest.mark.parametrize(("shared", "expected"), [(False, [1.01, 1.02]), (True, 1.03)])
def test_a_tied_parameter_may_stand_in_a_sum(shared, expected):
    result = run(
        """
        groups: {x: {size: 2}, n: {size: 1}}
        fields:
          kept: {type: formula, formula: a * x, parameters: {a: {init: 1, learn: true}}}
          drive: {type: formula, formula: sum(a * x), parameters: {a: {same_as: kept_a}}}
        energy:
          link: {type: site, group: n, formula: v**2 / 2 - v * drive}
          teacher: {type: clamp, group: n}
        dynamics: {integrator: block_descent}
        data: {inputs: {x: [[1, 2]]}, targets: {n: [[4]]}}
        learning: {rule: contrastive, optimizer: {rate: 0.01}}
        """,
        **{"fields.kept.parameters.a.shared": shared},
    )
    np.testing.assert_allclose(result["kept_a"][-1], expected)


THROUGH_ONE_NUMBER = """
    groups: {x: {size: 2}, n: {size: 3}}
    fields:
      code: {type: linear, of: x, size: 1}
      drive: {type: linear, of: code, size: 3, w: [[1, 2, 3]]}
      level: mean(n)
    energy:
      link: {type: site, group: n, formula: (v - drive)**2 / 2}
      both: {type: quadratic_coupling, groups: [level, code], w: 0.1}
      own: {type: quadratic_coupling, groups: [level, level], diagonal: true, w: 0.2}
      teacher: {type: clamp, group: n}
    dynamics: {integrator: euler, duration: 0.2}
    data: {inputs: {x: [[1, 2]]}, targets: {n: [[1, 0, 0]]}}
    learning: {rule: contrastive}
    record: {observe: [code, level]}
"""


def test_observing_a_field_of_size_1_changes_no_matrix_on_it():
    observed, plain = run(THROUGH_ONE_NUMBER), run(THROUGH_ONE_NUMBER, **{"record.observe": []})
    for name in ("code_w", "drive_w", "both_w", "own_w"):
        np.testing.assert_array_equal(observed[name].values.ravel(), plain[name].values.ravel())


def test_a_run_goes_on_from_the_weights_of_an_observed_field_of_size_1(tmp_path):
    file = tmp_path / "first.nc"
    first = clengine.run(yaml.safe_load(THROUGH_ONE_NUMBER), output=file, backend="numpy")
    second = clengine.run({"from": {"file": str(file)}}, backend="numpy")
    for name in ("code_w", "code_b", "drive_w", "both_w"):
        np.testing.assert_array_equal(second[name][0], first[name][-1])


def test_a_field_cannot_be_a_metric_in_only_some_members():
    sweep = {"shown": {"set": "record.observe", "values": {"yes": ["code"], "no": []}}}
    with pytest.raises(clengine.SpecError, match=r"record\.observe: 'code' is an observed field"):
        run(THROUGH_ONE_NUMBER, sweep=sweep)


def test_a_spec_with_a_sum_can_be_explained():
    spec = {"groups": {"n": {"size": 2}}, "fields": {"total": "sum(n**2)"}}
    spec["energy"] = {"cost": {"type": "site", "group": "total", "formula": "v"}}
    assert "total" in str(clengine.explain(spec))


def test_a_run_goes_on_from_a_fixed_parameter_that_was_drawn_once_for_all(tmp_path):
    spec = yaml.safe_load("""
        groups: {n: {size: 2}}
        energy: {bias: {type: bias, group: n, b: {init: {type: normal}, shared: true}}}
        dynamics: {integrator: euler, duration: 0.1}
    """)
    first = clengine.run(spec, output=tmp_path / "first.nc", backend="numpy")
    second = run(f"{{from: {{file: {tmp_path / 'first.nc'}}}, seed: 1}}")
    assert second["bias_b"] == first["bias_b"]


@pytest.mark.parametrize(
    "push",
    ["{type: site, group: n, force: -0.1 - v / 4}", "{type: bias, group: copy, b: -0.1}"],
)
def test_newton_does_not_take_a_saturated_unit_to_be_at_its_bounds(push):
    result = run(f"""
        groups: {{n: {{size: 1, activation: relu, initial: -0.25, bounds: [-0.3, 0.4]}}}}
        fields: {{copy: n}}
        energy: {{leak: {{type: integral_leak, group: n}}, push: {push}}}
        dynamics: {{integrator: newton}}
    """)
    assert result["n_u"].values.flat[-1] == pytest.approx(-0.1)


def test_newton_goes_on_after_a_cut_step_that_moves_only_saturated_units():
    """The full step would overshoot, and half of it leaves `v` at 0."""
    result = run("""
        groups: {n: {size: 1, activation: relu, initial: -1}}
        energy:
          leak: {type: integral_leak, group: n}
          well: {type: site, group: n, formula: 50 * v**2 - v / 10}
        dynamics: {integrator: newton, duration: 30, tolerance: 0}
    """)
    assert result["n_v"].values.flat[-1] == pytest.approx(0.1 / 101)
