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
