"""What `explain` prints, against equations written by hand, and in each format."""

import re
from pathlib import Path

import pytest
from reader import equations, section, table

import clengine
import tiny
from clengine.analysis.explain import explain

SPECS = Path(__file__).parents[3] / "specs"
PLUGIN = """
from clengine.plugin import *


class Well(SiteTerm):
    energy = "depth * (v**2 - a**2)**2 / 4"
    depth: float = 2.5
    a: Parameter = Parameter(init=1.0, learn=True)


class Slowed(Flow):
    drag: float = 3.0

    def velocity(self, unit):
        return -unit.slope / (self.drag + unit.v**2)


class Midpoint(FixedStep):
    def step(self, velocity, x):
        return x + velocity(x + velocity(x) * self.dt / 2) * self.dt


class Backward(Solver):
    def sweep(self, landscape):
        for group in reversed(landscape.groups):
            landscape.minimise(group, None)


class Extrapolated(Rule):
    h: float = 0.2

    def phases(self):
        return [
            Phase("free", weight=-3 / (2 * self.h)),
            Phase("once", self.h, 2 / self.h, start="free"),
            Phase("and again", 2 * self.h, -1 / (2 * self.h), start="once"),
        ]


class Bounded(Optimizer):
    def update(self, entry):
        return -entry.rate * entry.gradient / (1 + absolute(entry.gradient)), {}


@hookimpl
def clengine_terms():
    return {"well": Well}


@hookimpl
def clengine_flows():
    return {"slowed": Slowed}


@hookimpl
def clengine_integrators():
    return {"midpoint": Midpoint, "backward": Backward}


@hookimpl
def clengine_rules():
    return {"extrapolated": Extrapolated}


@hookimpl
def clengine_optimizers():
    return {"bounded": Bounded}
"""


def shown(*settings, spec=None, **options):
    return str(explain(spec or tiny.write(), set=settings, **options))


def printed(text):
    return {f"{left} = {right}" for left, right, _ in equations(text)}


def words(text):
    return " ".join(text.split())


BY_HAND = {
    "xor": [
        "E = −Σ_{i∈I, j∈H} w1_ij v_i v_j − Σ_{i<j∈H} w2_ij v_i v_j − Σ_{i∈H, j∈O} w3_ij v_i v_j"
        " − Σ_{i∈H} b1_i v_i − Σ_{i∈O} b2_i v_i + Σ_{i∈H} ∫_{0}^{v_i} dz atanh(z)"
        " + Σ_{i∈O} ∫_{0}^{v_i} dz atanh(z) + (β/2) Σ_{i∈O} (T_i − v_i)²",
        "du_i/dt = F_i = Σ_{j∈H} w3_ji v_j + b2_i − u_i + β (T_i − v_i)",
        "D[X] = X_forced − X_free",
        "Δw2_ij = η D[v_i v_j]",
    ],
    "gains": ["Δτ1_i = η4 D[(1/(λ1_i τ1_i²)) ∫_{0}^{v_i} dz atanh(z)]"],
    "lotka_volterra": ["du_i/dt = u_i F_i"],
    "oscillators": ["Δw1_ij = η D[cos(v_i − v_j)]"],
    "sigma_pi": ["Δw2_ijk = η D[v_i v_j v_k]"],
    "alternating": ["D[X] = −X_free", "D[X] = X_forced"],
    "annealing": ["m' = momentum m + D[∂E/∂θ]", "Δθ = −η m'"],
    "delayed_xor": ["Δw3_ij(d) = η D[Σ_{t} v_i(t) v_j(t − d − 1)]"],
    "lagrange": ["Δw1_ij = η D[∫dt v_i(t) v_j(t)]", "Δc1_i = η D[∫dt v_i(t) cos(π t/2)]"],
    "allostery": ["F_i = −Σ_{j:{i,j}∈P} g_ij (v_i − v_j)", "D[X] = (X_positive − X_free)/nudge"],
    "springs": ["E = (1/2) Σ_{(i,j)∈S} k_ij (‖v_i − v_j‖ − length_ij)²"],
    "winner_take_all": ["dv_i/dt = max(f_i, 0) − v_i", "f_i = w Σ_{j∈A} v_j + α v_i + b_i"],
    "oscillating": [
        "β = [period (1 − duty) < t]",
        "ds/dt = −s/τ_s − σ ∂E/∂θ",
        "dθ/dt = s/(τ_s τ_w)",
    ],
}


@pytest.mark.parametrize("name", BY_HAND)
def test_the_equations_are_those_of_the_literature(name):
    text = shown(spec=SPECS / f"{name}.yaml")
    assert set(BY_HAND[name]) <= printed(text)
    assert not re.search(r"Power|Where|Below|AtMost|Larger|Smaller|Drive|Over\b|Log1p", text)
    assert not re.search(r"[a-z]\.[a-z]", " ".join(printed(text)))


def test_a_plugin_is_explained_as_a_built_in_is():
    plugins = [tiny.write(PLUGIN, "mine.py")]
    settings = ["energy.leak={type: well, group: output}", "learning.rule=extrapolated"]
    settings += ["learning.optimizer={type: bounded, rate: 0.1}"]
    text = shown(*settings, "dynamics.flow=slowed", "dynamics.integrator=midpoint", plugins=plugins)
    assert {
        "du_i/dt = F_i/(drag + v_i²)",
        "F_i = Σ_{j∈H} w3_ji v_j − depth v_i (v_i² − a_i²) + β (T_i − v_i)",
        "K2 = Φ(x + Δt K1/2)",
        "D[X] = (4 X_once − X_1 − 3 X_free)/(2 h)",
        "∂E/∂a_i = −depth a_i (v_i² − a_i²)",
        "Δw1_ij = (η/(|D[v_i v_j]| + 1)) D[v_i v_j]",
    } <= printed(text)
    assert ["depth", "energy.leak.depth", "2.5"] in table(section(text, "Symbols"))
    assert ["and again (1)", "2 h", "the end of once", "10 steps", "I"] in table(
        section(text, "Phases")
    )
    sweep = words(shown("dynamics.integrator=backward", plugins=plugins))
    assert re.search(r"O moves to the nearest minimum[^;]*; then H moves[^;]*unit by unit", sweep)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["energy.teacher={type: clamp, group: output}"], "2 steps I; O at T_i A subscript"),
        (["energy.teacher={type: clamp, group: output, mode: soft}"], "state, seen by the rule"),
        (
            ["energy.teacher={type: clamp, group: output, mode: relaxing}"],
            "du_i/dt = atanh(T_i) − u_i",
        ),
        (["energy.teacher.alpha=0.5"], "β |T_i − v_i|^α sgn(T_i − v_i)"),
        (
            ["learning.rule={type: contrastive, duration: 3}"],
            "2 steps I forced 1 the starting state 6 steps",
        ),
        (["learning.reset=pattern"], "free 0 this pattern's last free state"),
        (
            ["learning.rule={type: equilibrium_propagation, variant: random_sign}"],
            "D[X] = (X_pushed − X_free)/(β0 σ)",
        ),
        (["learning.rule=continual_propagation"], "A step relaxes free. Then it follows positive"),
        (["learning.rule=continual_propagation"], "D[X] = (X_after − X_before)/β0"),
        (["dynamics.temperature=0.2"], "du_i/dt = F_i + √(2 Θ) ξ_i"),
        (["learning.measurement_noise=0.3"], "normal noise of std 0.3"),
        (["groups.hidden.bounds=[-1, null]"], "in H, u_i is clipped below at −1"),
        (["energy.drive.w.schedule=0.5 * 0.9**epoch"], "a energy.drive.w.schedule 0.5 · 0.9^epoch"),
        (["energy.drive.w.schedule=0.5 * 0.9**epoch"], "Δw1_ij = η a D[v_i v_j]"),
        (["energy.drive.w.quantum=0.25"], "have quantum floor(w1_ij/quantum + 0.5) in its place"),
        (["energy.drive.w.update_quantum=0.25"], "A change of w1_ij is rounded"),
    ],
)
def test_each_convention_is_stated(settings, expected):
    assert expected in words(shown(*settings))


def test_a_sweep_shows_its_first_member_and_keeps_what_varies_as_a_letter():
    gamma = "sweep.gamma={set: energy.teacher.gamma, values: [1, 2]}"
    text = shown(gamma, "sweep.seed={count: 20}", "seed=5")
    assert "first of 40 members in a sweep. All share its equations" in text
    assert "gamma 1 1, 2 (sets energy.teacher.gamma) seed 5 5, 6," in words(text)
    assert "β γ (T_i − v_i)" in text
    assert "other equations" in words(shown("sweep.n={set: groups.hidden.size, values: [2, 3]}"))


def test_the_sizes_are_those_of_the_result():
    result, text = tiny.run(), shown()
    rows = table(section(text, "Sizes"))
    for name in ("lateral_w", "hidden_v", "output_target"):
        shape = " by ".join(map(str, result[name].shape))
        assert any(row[0] == shape and name in row[1] for row in rows if row[1:]), name
    assert "is 4 numbers in float64, and 12 distinct numbers can learn" in words(text)


ODD = "a_b%c$d{e}&#^~<i>|`*"


def odd_names():
    pair = {"type": "pair", "groups": [ODD, "слой"], "formula": "жесткость * vi * vj"}
    return {
        "name": "50% of $5",
        "groups": {ODD: {"size": 2}, "слой": {"size": 1}},
        "energy": {f"t{ODD}": pair | {"parameters": {"жесткость": 2}}},
        "sweep": {"s": {"set": "seed", "values": {"\\input{x}\n\nb": 1}}},
    }


def test_names_stay_text_in_latex():
    latex = explain(odd_names()).latex
    names = re.findall(r"\\texttt\{((?:\\char\d+\{\}|[^\\{}$&%#^~_\n])*)\}", latex)
    read = {re.sub(r"\\char(\d+)\{\}", lambda code: chr(int(code[1])), name) for name in names}
    assert {ODD, f"t{ODD}", "слой", "50% of $5", "\\input{x}  b"} <= read
    assert len(names) == latex.count(r"\texttt")
    assert r"\DeclareUnicodeCharacter{0441}" in latex
    assert r"p\,\sum_{i\in \mathcal{A},\,j\in \mathcal{B}} v_{i}\,v_{j}" in latex


def test_names_stay_text_in_markdown():
    markdown = explain(odd_names())._repr_markdown_()
    names = re.findall(r"<code>((?:[^\W_]|&#\d+;)*)</code>", markdown)
    read = {re.sub(r"&#(\d+);", lambda code: chr(int(code[1])), name) for name in names}
    assert {ODD, f"t{ODD}", "50% of $5"} <= read
    assert ODD not in markdown
    assert all(formula.isascii() for formula in re.findall(r"\$\$?([^$]+)\$\$?", markdown))


def test_the_exact_gradient_is_not_shown_as_a_contrast():
    text = shown(spec=SPECS / "directed.yaml")
    assert "0 = ∂C/∂v_j + Σ_{i} δ_i ∂F_i/∂v_j" in text
    assert "G = ∂C/∂θ + Σ_{i} δ_i ∂F_i/∂θ" in text
    assert "D[" not in text


def test_a_discrete_unit_has_a_gap_and_a_probability():
    text = shown(spec=SPECS / "ising.yaml")
    assert "P(v_i is high) = 1/(exp(ΔE_i/Θ) + 1)" in text
    assert "ΔE_i = −2 F_i" in text
    assert "in sets of units that are not coupled" in " ".join(text.split())
    curved = shown(
        "energy.well={type: site, group: spins, formula: exp(v)}", spec=SPECS / "ising.yaml"
    )
    assert "F_i" not in curved


def test_the_command_and_the_function_agree():
    explanation = explain(clengine.check(tiny.write(), set={"energy.teacher.gamma": 2}))
    arguments = ["explain", "tiny.yaml", "--set", "energy.teacher.gamma=2"]
    assert tiny.command(*arguments).output == f"{explanation}\n"
    assert tiny.command(*arguments, "--latex").output == f"{explanation.latex}\n"
    teacher = r"\frac{\beta\,\gamma}{2}\,\sum_{i\in \mathcal{O}} \left(T_{i} - v_{i}\right)^{2}"
    for typeset in (explanation.latex, explanation._repr_latex_(), explanation._repr_markdown_()):
        assert teacher in typeset
    refused = tiny.command("explain", "tiny.yaml", "--set", "energy.teacher.gama=2")
    assert refused.exit_code == 2
    assert "Did you mean 'gamma'" in refused.output


def test_the_manual_quotes_real_output():
    manual = (SPECS.parent / "docs" / "explain.md").read_text(encoding="utf-8")
    quoted = re.search(r"```text\n(.*?)\n```", manual, re.DOTALL)[1]
    text = shown(spec=SPECS / "xor.yaml")
    assert [part for part in quoted.split("\n\n") if part not in text] == []
