"""Formulas that name whole arrays: groups, fields and parameters.

Each array that a formula names becomes a leg, on the entry at hand or, if it has size 1, on its
only one. A reduction becomes a hidden field of size 1, and so does a parameter, at its own size:

    -v * mean(code_w**2)      ->     -v0 * v1      where v1 is   Σ_k v0**2 / n   over code_w

So forces and learning signals need no rule beyond that for terms and fields.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr, Symbol

from clengine.errors import SpecError, unknown
from clengine.formula.parse import parse_with_vectors
from clengine.formula.reductions import LogSumExp, Mean, Reduction, Sum
from clengine.formula.vectors import Dot, Entry, Norm
from clengine.plugin.terms import Access
from clengine.spec.findings import Findings
from clengine.system.definition import Field, Term
from clengine.system.meanings import bind, in_components
from clengine.system.parts import Activation, Group, Quantity
from clengine.system.setup import ENTRIES, Bindings
from clengine.system.symbols import (
    INTEGRAL,
    TARGET,
    TIME,
    Array,
    Axis,
    V,
    X,
    is_work,
    leg,
    shape_of,
)

IDENTITY = Activation(X, V, V**2 / 2, (None, None))


class LeftOut(Exception):
    """A part that is needed is at fault, and that has been noted."""


@dataclass
class Arrays:
    """The groups and fields of a system, while it is built."""

    bindings: Bindings
    findings: Findings
    groups: dict[str, Group] = field(default_factory=dict)
    builders: dict[str, Callable[[], object]] = field(default_factory=dict)
    """For each field and parameter of the spec: what builds it, when it is first needed."""
    field_names: list[str] = field(default_factory=list)

    def parsed(self, text: str, local: Iterable[str]) -> Expr:
        """A formula in some `local` names, and in any group, field or parameter.

        `t` is the time, unless one of those has that name.
        """
        built_later = (name for name in self.builders if "." not in name)
        known = {*local, *self._own_groups, *built_later, *self.bindings.parameters}
        for name in set(names_in(parse_with_vectors(text))) - known:
            owners = [name, *(name[:k] for k, letter in enumerate(name) if letter == "_")]
            places = itertools.product(("groups", "fields", "energy"), owners)
            if any(map(self.findings.is_left_out, places)):
                raise LeftOut
        time = {} if TIME.name in known else {TIME.name: TIME}
        return bind(parse_with_vectors(text, known.union(time)), time)

    @property
    def _own_groups(self) -> list[str]:
        return [name for name, group in self.groups.items() if not group.field] + self.field_names

    def group(self, name: str) -> Group:
        """A group or a field of the spec."""
        if name not in self._own_groups:
            if not self.findings.has(("groups",), ("fields",)):  # it may be any that is left out
                raise LeftOut
            kind = "group or field" if self.field_names else "group"
            raise SpecError(unknown(kind, name, self._own_groups))
        if name not in self.groups:
            self.builders[name]()
        return self.groups[name]

    def named(self, name: str) -> Group:
        """What a name in a formula stands for."""
        if name in self.groups or name in self.field_names:
            return self.groups.get(name) or self.group(name)
        if name not in self.bindings.symbols:
            self.builders[name]()
        if tie := self.bindings.ties.get(name):
            raise SpecError(f"{name!r} is the same as {tie.target!r}. Name that one.")
        return self._of_parameter(name)

    def add(self, name: str, axis: Axis, definition: Field, layout: tuple[int, ...] = ()) -> Group:
        width, one = len(definition.formulas), sympy.S.One
        self.groups[name] = Group(
            name,
            axis,
            IDENTITY,
            gain=one,
            initial=sympy.S.Zero,
            mobility=one,
            bounds=(None, None),
            component=Axis("component", width) if width > 1 else None,
            layout=layout,
            field=definition,
        )
        return self.groups[name]

    def _of_parameter(self, parameter: str) -> Group:
        name, bindings = parameter + ENTRIES, self.bindings
        if name in self.groups:
            return self.groups[name]
        given = (bindings.parameters.get(parameter) or bindings.quantities[parameter]).axes
        axis = Axis(name, math.prod(shape_of(given)))
        axes = tuple(Axis(f"{name}{k}", each.size) for k, each in enumerate(given))
        axes = axes if len(axes) > 1 else (axis,)
        renamed = tuple(zip(given, axes, strict=False))
        bindings.quantities[name] = Quantity(
            name, axes[: len(given)], same_as=bindings.symbols[parameter], renamed=renamed
        )
        term = Term(name, (), axes, (None,) * len(axes))
        return self.add(name, axis, Field(term, axes, (Array(name),)), shape_of(axes))

    def _of_target(self, group: Group) -> Group:
        name = f"{group.name}.target"
        axis = Axis(name, group.axis.size)
        formulas = (sympy.S.Zero,) * group.width
        definition = Field(
            Term(name, (), (axis,), (None,)), (axis,), formulas, target_of=group.name
        )
        return self.groups.get(name) or self.add(name, axis, definition, group.layout)

    def widest(self, names: Iterable[str]) -> Group | None:
        """The first of these arrays that has several entries. All such must have one size."""
        several = [each for each in map(self.named, names) if each.axis.size > 1]
        for other in several[1:]:
            _check_sizes(several[0], other)
        return max(several, key=lambda each: len(each.shape), default=None)

    def on_site(
        self, shell: Term, formula: Expr, variables: dict[str, Expr], own: dict[str, Expr]
    ) -> tuple[Term, Expr]:
        """A site term with a leg for each array that it names, and its formula in those legs."""
        group, (axis,) = self.groups[shell.groups[0]], shell.axes
        if group.name not in variables:
            formula = formula.xreplace({Symbol(group.name): Symbol("v")})

        def meaning(name: str) -> Expr | Group:
            if name in own:
                return self.option(shell.name, name, own[name])
            if variables[name] == INTEGRAL:
                raise SpecError("'integral' cannot stand inside a sum, a mean or a softmax.")
            if variables[name] == TARGET:
                return self._of_target(group)
            if name == "gain" and not group.field:
                return self._of_parameter(f"{group.root or group.name}_gain")
            return group if name == "v" else variables[name]

        formula = self.without_reductions(shell.name, formula, variables.keys(), meaning)
        others = [name for name in names_in(formula) if name not in variables]
        for name in others:
            if self.named(name).axis.size > 1:
                _check_sizes(group, self.named(name))
        is_by_unit = {"v", "target", "integral"} & {*names_in(formula)} - own.keys()
        if others and axis.size > 1 and not (is_by_unit or is_work(formula) or self.widest(others)):
            raise SpecError(
                f"this is one number, and would count once for each of the {axis.size} units of "
                f"{group.name!r}. Make it a field, and put the term on that."
            )
        legs, formula = self.with_legs(formula, others, axis, shell.legs)
        return replace(shell, legs=legs), formula

    def option(self, owner: str, option: str, symbol: Expr) -> Expr | Group:
        """A parameter or a `float` option of a term or field, as a reduction sees it."""
        name = f"{owner}_{option}"
        source = self.bindings.parameters.get(name)
        if name in self.bindings.ties or (source and source.axes):
            return self._of_parameter(name)
        return symbol

    def without_reductions(
        self,
        owner: str,
        formula: Expr,
        local: Iterable[str],
        meaning: Callable[[str], Expr | Group],
    ) -> Expr:
        """With the name of a hidden field for each. `meaning` is asked for the `local` names."""
        for reduction in sorted(formula.atoms(Reduction), key=sympy.default_sort_key):
            if not reduction.args[0].has(Reduction):
                hidden = self._reduced(owner, reduction, set(local), meaning)
                rest = formula.xreplace({reduction: Symbol(hidden.name)})
                return self.without_reductions(owner, rest, local, meaning)
        return formula

    def _reduced(
        self,
        owner: str,
        reduction: Reduction,
        local: set[str],
        meaning: Callable[[str], Expr | Group],
    ) -> Group:
        (formula,), numbers = reduction.args, {}
        for name in local.intersection(names_in(formula)):
            if isinstance(found := meaning(name), Group):
                formula = formula.xreplace({Symbol(name): Symbol(found.name)})
            else:
                numbers[name] = found
        operands = [name for name in names_in(formula) if name not in numbers]
        widest = self.widest(operands)
        name = f"{owner}.{sum(each.startswith(f'{owner}.') for each in self.groups) + 1}"
        axis, entry = Axis(name, 1), Axis(f"{name}.entry", widest.axis.size if widest else 1)
        legs, formula = self.with_legs(formula, operands, entry)
        formulas = self.by_component(bind(formula, numbers), legs)
        if len(formulas) > 1 and not isinstance(reduction, Sum):
            raise SpecError(
                f"{type(reduction).__name__.lower()} takes one number for each unit, and this has "
                f"{len(formulas)} components. Use x[0], norm(x) or dot(x, y)."
            )
        is_mean = isinstance(reduction, Mean)
        summand = sympy.Add(*formulas) / (entry.size if is_mean else 1)
        term = Term(name, legs, (axis, entry), (None, None))
        if isinstance(reduction, LogSumExp):
            return self.add(name, axis, Field(term, (axis,), (summand,), "logsumexp"))
        return self.add(name, axis, Field(term, (axis,), (summand,), is_mean=is_mean))

    def with_legs(
        self, formula: Expr, names: list[str], axis: Axis, legs: tuple[Access, ...] = ()
    ) -> tuple[tuple[Access, ...], Expr]:
        """`legs` and one more for each of the named arrays, and the formula in their variables."""
        variables = {name: leg(k) for k, name in enumerate(names, len(legs))}
        for array in map(self.named, names):
            index = axis if array.axis.size == axis.size else sympy.S.Zero
            legs += (Access(array.name, (index,), (array.axis.size,)),)
        return legs, bind(formula, variables)

    def by_component(self, formula: Expr, legs: tuple[Access, ...]) -> tuple[Expr, ...]:
        """Just one, unless the formula is still a vector once its norms and entries are taken."""
        groups = [self.groups[access.group] for access in legs]
        if not groups:
            return (formula,)
        outside = formula.xreplace({p: sympy.Dummy() for p in formula.atoms(Norm, Dot, Entry)})
        width = max(g.width if outside.has(leg(k)) else 1 for k, g in enumerate(groups))
        return tuple(in_components(Entry(formula, k), groups) for k in range(width))


def names_in(formula: Expr) -> list[str]:
    return sorted(symbol.name for symbol in formula.free_symbols if type(symbol) is Symbol)


def names_outside_reductions(formula: Expr) -> list[str]:
    return names_in(formula.xreplace({each: sympy.Dummy() for each in formula.atoms(Reduction)}))


def _check_sizes(one: Group, other: Group) -> None:
    if one.axis.size != other.axis.size:
        first, second = (each.name.removesuffix(ENTRIES) for each in (one, other))
        raise SpecError(
            f"{first!r} has the shape {list(one.shape)}, and {second!r} has {list(other.shape)}. "
            "A formula joins arrays of one size, or of size 1."
        )
