"""Running a spec that is written as YAML text, and reading how it ends."""

from pathlib import Path

import numpy as np
import pytest

import clengine
from clengine.spec import yaml_text


def run(text, *settings, backend="numba", **options):
    spec = yaml_text.read(text, str, Path.cwd())
    return clengine.run(spec, set=settings, backend=backend, **options)


def network(text, *settings, backend="numba"):
    return clengine.Network(yaml_text.read(text, str, Path.cwd()), set=settings, backend=backend)


def slopes(function, z, h=1e-4):
    """By central differences, along the first axis."""
    changes = [function(z + step) - function(z - step) for step in h * np.eye(len(z))]
    return np.array(changes) / (2 * h)


def failure(text, *settings, **options):
    """The message and the result of a run that must fail."""
    with pytest.raises(clengine.RunError) as caught:
        run(text, *settings, **options)
    return str(caught.value), caught.value.result


def last(result, name):
    return result[name].isel(snapshot=-1, trace=-1, time=-1, missing_dims="ignore").values.ravel()


def one_unit(formula, start=1):
    return f"""
groups: {{x: {{size: 1, initial: {start}}}}}
energy: {{well: {{type: site, group: x, formula: "{formula}"}}}}
"""
