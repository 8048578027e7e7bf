"""A routine that is a small part of a run is outlined, as that compiles faster."""

import clengine
from clengine.backend import base
from clengine.backend.compiled.techniques import Technique
from clengine.running.preview import kernel_listing, uses
from tiny import write


def outlined(*settings):
    (cohort,) = clengine.check(write(), set=settings).job.cohorts
    listings = {
        u.routine.name: kernel_listing(u, "float64") for u in uses(cohort, base.load("numba"))
    }
    return {name: Technique.OUTLINED.value in text for name, text in listings.items()}


def test_replays_are_outlined_only_beside_training():
    assert outlined() == {"train": False, "replay": True}
    assert outlined("learning=null") == {"replay": False}
