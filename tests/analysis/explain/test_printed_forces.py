"""What `explain` prints of stated forces and updates, against equations written by hand."""

from pathlib import Path

from reader import equations, section

from clengine.analysis.explain import explain

SPECS = Path(__file__).parents[3] / "specs"
DIRECTED = {
    "groups": {"input": {"size": 2}, "hidden": {"size": 3}},
    "fields": {"power": "mean(hidden**2)"},
    "energy": {
        "drive": {
            "type": "quadratic_coupling",
            "groups": ["input", "hidden"],
            "w": {"update": "random() - gradient / (1 + step)"},
        },
        "lateral": {
            "type": "directed_coupling",
            "groups": ["hidden", "hidden"],
            "w": {"update": "free(vi * power) * forced(vj)"},
        },
        "bias": {"type": "bias", "group": "hidden"},
        "leak": {"type": "integral_leak", "group": "hidden"},
        "teacher": {"type": "teacher_forcing", "group": "hidden"},
    },
    "data": {"inputs": {"input": [[1, 0]]}, "targets": {"hidden": [[0, 1, 0]]}},
    "learning": {"rule": "contrastive"},
}


def sides(text, title):
    return {left: right for left, right, _ in equations(section(text, title))}


def test_a_directed_network_has_no_energy_and_states_its_updates():
    explanation = explain(DIRECTED)
    text = str(explanation)
    assert "no energy, as the forces of lateral are stated" in section(text, "Energy")
    assert "w2" not in sides(text, "Energy")["E"]
    assert "+ Σ_{j∈H, j≠i} w2_ji v_j" in section(text, "Motion")
    assert "0 on its diagonal" in section(text, "Symbols")
    learning = sides(text, "Learning")
    assert learning["U[w1_ij]"] == "ξ − (1/(step + 1)) D[∂E/∂w1_ij]"
    assert learning["U[w2_ij]"] == "forced(v_j) free(power) free(v_i)"
    assert [left for left in learning if left[0] in "∂Δ"] == ["∂E/∂w1_ij", "∂E/∂b_i", "Δb_i"]
    assert r"\mathrm{forced}\!\left(v_{j}\right)" in explanation.latex


def test_a_local_rule_has_no_contrast_and_no_signal():
    settings = {"learning.rule": "local", "energy.lateral": None, "energy.bias": None}
    text = str(explain(DIRECTED, set=settings | {"energy.drive.w.update": "free(vi * vj) - w"}))
    assert "no energy" not in text and "contrast" not in section(text, "Phases")
    assert sides(text, "Learning") == {"U[w_ij]": "free(v_i) free(v_j) − w_ij"}
    assert "changes each parameter θ by η U[θ]" in text


def test_a_driven_ring_with_inertia():
    text = str(explain(SPECS / "locking.yaml"))
    motion = sides(text, "Motion")
    assert motion["mass d²u_i/dt²"] == "F_i − du_i/dt"
    assert motion["F_i"] == "−w Σ_{j:{i,j}∈A} sin(v_i + lag − v_j) + 1 + h sin(frequency t − v_i)"
    assert "The recorded E is 0" in text and "lasts its whole duration" in text
