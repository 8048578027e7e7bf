"""The cases of `width.py`. Each has a name, a function from a size to a `Contest`, and its sizes.

A unit of work is one epoch where a case learns, and else one relaxation or one call. The scripts
leave out the metrics that clengine reports with each step.
"""

from cases import flows, integrators, layers, live, paths, populations, rules, springs, terms

CASES = {
    name: case
    for family in (integrators, rules, terms, layers, paths, populations, flows, springs, live)
    for name, case in family.CASES.items()
}
