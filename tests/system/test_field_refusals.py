"""Mistakes in fields and tied parameters are refused, with their place and their cause."""

import pytest
import yaml

import clengine

SPEC = yaml.safe_load("""
    groups: {x: {shape: [1, 6, 6]}, h: {shape: [2, 2, 2]}, flat: {size: 3}}
    fields:
      c: {type: convolution, of: x, channels: 2, kernel: 3}
      p: {type: pool, of: c, kernel: 2}
      out: {type: linear, of: h, size: 3}
      level: mean(h)
    energy:
      link: {type: site, group: h, formula: -v * p}
      leak: {type: integral_leak, group: [h, flat]}
      cost: {type: cross_entropy, group: out}
    data: {inputs: {x: 0.5}, targets: {out: [[0, 1, 0]]}}
    dynamics: {integrator: block_descent, duration: 3}
    learning: {rule: equilibrium_propagation}
    """)
DIFFERENCE = "fields.d={type: difference, of: flat, edges: %s}"
BACK = "fields.back={type: linear, of: out, size: 8, w: {same_as: out_w}}"
WITHIN = "energy.z={type: quadratic_coupling, groups: [flat, flat], w: {same_as: again_w}}"
AGAIN = "fields.again={type: linear, of: flat, size: 3}"
CIRCLE = "energy.z={type: bias, group: level}|fields.level=sum(z_b)"
MISTAKES = [
    ("fields.c.channels=3", "energy.link.formula", "[2, 2, 2], and 'p' has [3, 2, 2]"),
    ("fields.c.kernel=7", "fields.c.kernel", "[7, 7] does not fit 'x' which has the shape [1, 6,"),
    ("fields.p.kernel=5", "fields.p.kernel", "[5, 5] does not fit 'c' which has the shape [2, 4,"),
    ("fields.c.of=flat", "fields.c.of", "'flat' has the shape [3], and an image"),
    ("fields.level=h + flat", "fields.level.formula", "[3], and 'h' has [2, 2, 2]"),
    ("fields.out.shape=[2, 2]", "fields.out", "[2, 2] does not hold 3"),
    ("fields.c.w=[[1, 2]]", "fields.c.w.init", "(2, 1, 3, 3), not (1, 2)"),
    ("data.targets.out=[[1, 0]]", "data.targets.out", "(patterns, 3), not (1, 2)"),
    ("fields.c.of=c", "fields.c.of", "cannot read itself"),
    ("fields.level=mean(level)", "fields.level.formula", "cannot read itself"),
    ("fields.c.of=out", "fields.c.of", "'out' comes later"),
    ("fields.c.of=hh", "fields.c.of", "Did you mean 'h'?"),
    ("fields.level=sum(out_ww)", "fields.level.formula", "Did you mean 'out_w'?"),
    ("fields.h=2 * x", "fields.h", "a group is called 'h' too"),
    (CIRCLE, "energy.z.group", "each need the size of the other"),
    ("fields.out.w={same_as: c_w}", "fields.out.w.same_as", "(2, 1, 3, 3), and this needs (8, 3)"),
    (BACK, "fields.back.w.same_as", "(8, 3), and this needs (3, 8). Write 'transpose: true'"),
    ("fields.out.w={same_as: c_x}", "fields.out.w.same_as", "Did you mean 'c_w'?"),
    ("fields.out.w={same_as: out_w}", "fields.out.w.same_as", "Name a stored parameter"),
    ("fields.out.w={same_as: c_b, transpose: true}", "fields.out.w.same_as", "no transpose"),
    ("fields.out.w={same_as: c_w, rate: 1}", "fields.out.w.rate", "so set it there"),
    ("fields.out.w={transpose: true}", "fields.out.w.transpose", "needs 'same_as'"),
    (f"{WITHIN}|{AGAIN}", "energy.z.w.same_as", "must be symmetric"),
    ("groups.flat.gain={same_as: out_b}", "groups.flat.gain.same_as", "a gain must be stored"),
    ("energy.link.formula=logsumexp(v)", "energy.link.formula", "once for each of the 8 units"),
    ("energy.z={type: pair, groups: [h, h], formula: sum(vi * vj)}", "energy.z.formula", "'site'"),
    ("fields.level=sum(2)", "fields.level.formula", "needs a group, a field or a parameter"),
    ("record.observe=lvel", "record.observe", "Did you mean 'level'?"),
    ("fields.loss=mean(h)|record.observe=loss", "fields.loss", "two things called 'loss'"),
    ("data.initial.p=0.1", "data.initial.p", "no state"),
    (DIFFERENCE % "{same_as: link}", "fields.d.edges.same_as", "unknown term with edges"),
    (DIFFERENCE % "[[0, 3]]", "fields.d.edges", "out of range"),
    ("fields.c.channels=1000000000000", "fields.c", "GB of memory"),
]


@pytest.mark.parametrize(("settings", "place", "cause"), MISTAKES)
def test_one_mistake_gives_one_fault(settings, place, cause):
    with pytest.raises(clengine.SpecError) as error:
        clengine.check(SPEC, set=settings.split("|"))
    (fault,) = error.value.faults
    assert ".".join(map(str, fault.place)) == place
    assert cause in fault.message


def test_the_model_says_which_layer_does_not_fit():
    model = {"type": "convolutional", "shape": [8, 8], "channels": [2, 2, 2], "outputs": 2}
    with pytest.raises(clengine.SpecError, match=r"layer 2 needs .* \[4, 4\], .* has \[3, 3\]"):
        clengine.check({"model": model})
