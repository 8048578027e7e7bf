"""The cases of `width.py`. Each has a name, a function from a size to a `Contest`, and its sizes.

A unit of work is one epoch where a case learns, and else one relaxation or one call. The scripts
leave out the metrics that clengine reports with each step.
"""

from cases import (
    circuits,
    fields,
    flows,
    forces,
    integrators,
    layers,
    live,
    paths,
    populations,
    rules,
    spins,
    springs,
    terms,
)

FAMILIES = (integrators, rules, terms, layers, fields, forces, paths, populations, spins)
FAMILIES += (flows, circuits, springs, live)
CASES = {name: case for family in FAMILIES for name, case in family.CASES.items()}
