"""The Hessian through fields, as two lists. `expanded.py` or `backend/chain.py` multiplies them.

Each entry of a field that moves is numbered as one more unknown. With `y = f(z)`,

    links[y, z]    = df/dz
    entries[z, z'] = d²E/dz dz'  +  Σ_y  adjoint of y · d²f/dz dz'

where the terms see fields as if they were groups. Both run over the summands of the definitions.
Under `max` only the winner counts. Under `logsumexp`, with the softmax `p` of the summands `s`,

    d²f = Σ p (d²s + ds ds) - df df

and the last part is one entry on the diagonal of `y`. An entry that is held gets a row of its own,
with a link to its field. The numbers go to the units first, then to these rows, then to the fields.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sympy
from sympy import Expr
from sympy.core.symbol import Str

from clengine.formula.functions import Where
from clengine.formula.indices import flat_index
from clengine.plan.calculus.energy import Fixed, adjoints_of
from clengine.plan.calculus.fields import Summands
from clengine.plan.calculus.frames import elements
from clengine.plan.calculus.hessian import Entries, Hessian, counted_over
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.subsets import gathered
from clengine.plan.ir.statements import Ref
from clengine.system import derive
from clengine.system.parts import Group
from clengine.system.symbols import BETA, leg

NO_LINKS: list[Entries] = [(sympy.S.Zero, sympy.S.Zero, sympy.S.Zero)]
"""No buffer can be empty."""


def hessian_of(
    lowering: Lowering, view: View, own: dict[str, Activity], held: Mapping[str, Expr]
) -> Hessian:
    """A `Chain` if a field moves that the energy reads, or if one is `held`.

    Stated forces within bounds get one too, as the host may have to keep those.
    """
    system = lowering.system
    acting = (term for term in system.terms if term.formula.xreplace({BETA: view.beta}) != 0)
    read = system.upstream([*held, *(name for term in acting for name in term.groups)])
    fields = [name for name in system.downstream(own) if name in read and system.moves(name)]
    is_bounded = any(system.groups[name].bounds != (None, None) for name in own)
    if not (fields or held or (system.has_forces and is_bounded)):
        return Hessian(lowering, view, own)
    return Chain(lowering, view, own, fields, held)


class FieldEntry(sympy.Function):
    """The row or column of an entry of a field, which still tells what it stands for."""

    nargs = 4

    @property
    def field(self) -> str:
        return self.args[0].name

    @property
    def unit(self) -> Expr:
        return self.args[1]

    @property
    def component(self) -> Expr:
        return self.args[2]

    @property
    def number(self) -> Expr:
        return self.args[3]


@dataclass(frozen=True)
class _Input:
    """One component of one leg of a field's summand."""

    variable: Expr
    position: Expr
    scale: Expr


class Chain(Hessian):
    def __init__(
        self,
        lowering: Lowering,
        view: View,
        own: dict[str, Activity],
        fields: list[str],
        held: Mapping[str, Expr],
    ) -> None:
        """`held` says which entries of each held field are."""
        super().__init__(lowering, view, own)
        self.fields, self.held = fields, held
        self.adjoints = adjoints_of(lowering, view)
        self.held_rows, self.first_entry, count = {}, {}, self.size
        for name in held:
            self.held_rows[name] = count + flat_index(self.system.state_axes(name))
            count += self._count(name)
        self.held_count = count - self.size
        for name in fields:
            self.first_entry[name] = count
            count += self._count(name)

    def _count(self, name: str) -> int:
        return math.prod(axis.size for axis in self.system.state_axes(name))

    def position(self, group: Group, at: Fixed) -> Expr:
        if not group.field:
            return super().position(group, at)
        number = self.first_entry[group.name] + flat_index(self.system.state_axes(group.name))
        return FieldEntry(Str(group.name), group.axis, group.component or 0, number).xreplace(at)

    def listed(self, entries: list[Entries]) -> Ref:
        def numbered(place: Expr) -> Expr:
            return place.number if isinstance(place, FieldEntry) else place

        return super().listed([(numbered(i), numbered(j), value) for i, j, value in entries])

    def _is_seen(self, name: str) -> bool:
        return name in self.fields or super()._is_seen(name)

    def scales_of(self, movable: dict[str, Expr]) -> dict[str, Expr]:
        return super().scales_of(movable) | dict.fromkeys(self.fields, sympy.S.One)

    def couplings(self, movable: dict[str, Expr]) -> list[Entries]:
        """All but what the terms add to the diagonal of the units."""
        found, scales = super().couplings(movable), self.scales_of(movable)
        for name in self.fields:
            group = self.system.groups[name]
            place = self.position(group, {})
            parts = (self.around(name, each) for each in (derive.leak, derive.curvature))
            found.append((place, place, sympy.Add(*parts)))
            found += self._curvatures(group, scales)
        return [entries for entries in found if entries[2] != 0]

    def links(self, movable: dict[str, Expr]) -> list[Entries]:
        return self.links_of_fields(movable) + self.links_of_held() or NO_LINKS

    def links_of_fields(self, movable: dict[str, Expr]) -> list[Entries]:
        scales = self.scales_of(movable)
        found = (each for n in self.fields for each in self._links(self.system.groups[n], scales))
        return [entries for entries in found if entries[2] != 0]

    def links_of_held(self) -> list[Entries]:
        return [
            (row, self.position(self.system.groups[name], {}), self.held[name])
            for name, row in self.held_rows.items()
            if name in self.fields and self.held[name] != 0
        ]

    def _links(self, group: Group, scales: dict[str, Expr]) -> Iterator[Entries]:
        assert group.field
        summands, inputs = (
            Summands(self.lowering, self.view, group.field),
            self._inputs(group, scales),
        )
        for place, formula in enumerate(group.field.formulas):
            for each in inputs:
                slope = self._share(group, summands, formula, formula.diff(each.variable))
                row = self._output(group, place)
                yield self._entries(group, row, each.position, each.scale, slope)

    def _curvatures(self, group: Group, scales: dict[str, Expr]) -> Iterator[Entries]:
        field = group.field
        assert field
        summands, inputs = Summands(self.lowering, self.view, field), self._inputs(group, scales)
        for one, other in itertools.product(inputs, repeat=2):
            total = sympy.S.Zero
            for place, formula in enumerate(field.formulas):
                second = formula.diff(one.variable).diff(other.variable)
                if field.reduce == "logsumexp":
                    second += formula.diff(one.variable) * formula.diff(other.variable)
                if second != 0:
                    total += self._adjoint(group, place) * self._share(
                        group, summands, formula, second
                    )
            yield self._entries(group, one.position, other.position, one.scale * other.scale, total)
        for place in range(group.width) if field.reduce == "logsumexp" else ():
            output = self._output(group, place)
            yield output, output, -self._adjoint(group, place)

    def _inputs(self, group: Group, scales: dict[str, Expr]) -> list[_Input]:
        assert group.field
        term, found = group.field.term, []
        units = elements(self.lowering, term).units
        for k, source in enumerate(self.system.groups[name] for name in term.groups):
            if not self._is_seen(source.root or source.name):
                continue
            scale = gathered(self.lowering, source, scales[source.root or source.name])
            for place, variable in enumerate(source.components_of(leg(k))):
                at = {source.axis: units[k]} | _component(source, place)
                found.append(_Input(variable, self.position(source, at), scale.xreplace(at)))
        return found

    def _output(self, group: Group, place: int) -> Expr:
        assert group.field
        at = {group.axis: flat_index(group.field.axes)} | _component(group, place)
        return self.position(group, at)

    def _adjoint(self, group: Group, place: int) -> Expr:
        return self.adjoints.of_field(group.name).xreplace(_component(group, place))

    def _share(self, group: Group, summands: Summands, formula: Expr, derivative: Expr) -> Expr:
        if derivative == 0:
            return derivative
        # Its own mask would let the padding of an image pass, where there is no unit.
        value, mask = (
            summands.placed(derivative)[0],
            elements(self.lowering, summands.field.term).mask,
        )
        return Where(mask, self.adjoints.share(group.name, summands, formula, value), 0)

    def _entries(self, group: Group, row: Expr, column: Expr, scale: Expr, value: Expr) -> Entries:
        assert group.field
        return counted_over(group.field.term.axes, (row, column, Where(scale, scale * value, 0)))


def _component(group: Group, place: int) -> dict[Expr, Expr]:
    return {group.component: sympy.Integer(place)} if group.component else {}
