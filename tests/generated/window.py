"""A plugin whose term has indices of every kind, for the generator to draw."""

from typing import Literal

from clengine.plugin import Axis, Definition, IndexedTerm, Parameter, hookimpl, lookup, wrap


class Window(IndexedTerm):
    """Each unit `j` of the second group reads `width` units of the first.

    The `k`-th is `stride * j + k + offset`, on a line or a ring, or else it is `table[k]`.
    """

    formula: str
    """In `vi`, `vj`, `w` and `a`; or with a `summand`, in `v`, `drive` and `a`."""
    summand: str | None = None
    """Of the drive, in `vi` and `w`."""
    reading: Literal["line", "ring", "table"] = "line"
    width: int = 1
    stride: int = 1
    offset: int = 0
    table: list[int] = []
    w: Parameter
    a: Parameter

    def energy_formula(self):
        return self.formula

    def definition(self, groups):
        first, second = groups
        j, k = second.axis, Axis("place", self.width)
        index = self.stride * j + k + self.offset
        if self.reading == "ring":
            index = wrap(index, first.size)
        elif self.reading == "table":
            index = lookup(self.table, k)
        parameters = {"w": [k], "a": [j]}
        if self.summand is None:
            return Definition({"vi": first.at(index), "vj": second.at(j)}, parameters)
        activities = {"vi": first.at(index), "v": second.at(j)}
        return Definition(activities, parameters, drive=self.summand, summed=[k])


@hookimpl
def clengine_terms():
    return {"window": Window}
