"""`clengine.testing` on fields and tied parameters."""

import pytest

from clengine.plugin import FormulaField, Parameter
from clengine.plugin.loading.registry import discover
from clengine.testing import check_field, check_term

BUILTIN = discover().catalogue["field"]
OPTIONS = {
    "linear": {"size": 2, "of": "b"},
    "convolution": {"channels": 2, "kernel": 3, "stride": 2, "padding": 1},
    "pool": {"kernel": 2},
    "difference": {"period": 0.7},
    "formula": {"formula": "k * softmax(b) * mean(c)", "parameters": {"k": 0.7}},
}


@pytest.mark.parametrize("name", sorted(BUILTIN))
def test_the_builtin_fields(name):
    check_field(BUILTIN[name], **OPTIONS[name])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("k * floor(1e6 * b) / 1e6", r"Hiding: the force on b\[\d\]"),
        ("b * floor(1e6 * k) / 1e6", r"Hiding: the learning signal of under_test_k\[\d\]"),
        ("k * log(b)", r"states=\(low, high\)"),
    ],
)
def test_a_hidden_or_missing_derivative_fails(formula, words):
    class Hiding(FormulaField):
        k: Parameter = Parameter(init=0.5)

        def field_formula(self):
            return formula

    with pytest.raises(AssertionError, match=words):
        check_field(Hiding)


def test_terms_that_read_fields_or_share_parameters_are_checked_together():
    pair = {"type": "quadratic_coupling"}
    spec = {
        "groups": {"a": {"size": 2}, "b": {"size": 3}, "c": {"size": 2}},
        "fields": {"level": "mean(b) + mean(up_w**2)"},
        "energy": {
            "up": pair | {"groups": ["a", "b"]},
            "down": pair | {"groups": ["b", "c"], "w": {"same_as": "up_w", "transpose": True}},
            "push": {"type": "site", "group": "b", "force": "sin(v)"},
            "gate": {"type": "site", "group": "c", "formula": "v**2 * level * logsumexp(v)"},
        },
    }
    check_field(spec)
    del spec["energy"]["push"]
    check_term(spec)
    spec["fields"]["level"] = "mean(floor(1e6 * b) / 1e6)"
    with pytest.raises(AssertionError, match=r"the energy: the force on b\["):
        check_term(spec)
