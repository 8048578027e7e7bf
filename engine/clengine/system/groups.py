"""From the entries of `groups` to groups and their subsets."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sympy import Expr

from clengine.errors import Place, SpecError, within
from clengine.formula.functions import exact
from clengine.formula.parse import parse_with_vectors
from clengine.formula.vectors import Dot, Entry, Norm
from clengine.plugin.sources import Patterns
from clengine.plugin.values import Distribution, File, Normal, Uniform, contents, fixed_array
from clengine.spec.group import Group as GroupEntry
from clengine.spec.schema import Spec
from clengine.system.augmentation import Augmentation
from clengine.system.meanings import bind, formula_in, in_components
from clengine.system.parts import Activation, Group, TimePath, TwoValues
from clengine.system.setup import Bindings
from clengine.system.symbols import NORMAL_DRAW, TARGET, UNIFORM_DRAW, Axis, Number, U, V, X


def group_of(name: str, spec: Spec, path: TimePath | None, bindings: Bindings) -> Group:
    given, place = spec.groups[name], ("groups", name)
    axis = Axis(name, given.count)
    component = Axis("component", given.components) if given.components > 1 else None
    with within("activation"):
        declared = bindings.symbolic(given.activation, *place, "activation")
        options = {key: value for key, value in declared if isinstance(value, Number)}
        activation = Activation(
            formula_in(declared.function, x=X, **options),
            formula_in(declared.inverse, v=V, **options),
            formula_in(declared.integral, x=X, v=V, **options),
            declared.limits,
        )
    with within("gain"):
        if given.gain.same_as is not None:
            raise SpecError("a gain must be stored. Let the other one name it.", "same_as")
        gain = bindings.parameter(f"{name}_gain", (*place, "gain"), given.gain, (axis,))
        if np.any(bindings.parameters[f"{name}_gain"].draw(np.array([spec.seed])) <= 0):
            raise SpecError("a gain must be above 0.")
    with within("initial"):
        value: Any = 0.0 if isinstance(given.initial, str) else given.initial
        count = axis.size * given.components
        if isinstance(value, File):
            sizes = [count, count * path.axis.size] if path else [count]
            value = contents(value, sizes, bindings.files)
        axes: tuple[Axis, ...] = (axis, component) if component else (axis,)
        is_steady = math.prod(getattr(value, "shape", [0])) == count
        axes = (path.axis, *axes) if path and not is_steady else axes
        source = bindings.source((*place, "initial"), axes, value)
        initial, values = bindings.constant(source), None
    if given.values:
        low, high = sorted(given.values)
        is_halfway = source.draw(np.array([spec.seed])) == (low + high) / 2
        values = TwoValues(exact(low), exact(high), bool(is_halfway.any()))
    with within("mobility"):
        mobility = formula_in(given.mobility, u=U)
        if component and parse_with_vectors(given.mobility).has(Norm, Dot, Entry):
            raise SpecError("a mobility is a formula in each component alone.")
    with within("mass"):
        mass = _mass(given.mass, (*place, "mass"), axis, spec.seed, bindings)
    fresh = None
    if spec.learning and spec.learning.reset == "fresh" and isinstance(value, Distribution):
        fresh = _drawn(bindings.symbolic(value, *place, "initial"))
    return Group(
        name,
        axis,
        activation,
        gain,
        initial,
        mobility,
        bindings.bounds(place, (axis,), _bounds(name, spec, bindings))[1],
        mass=mass,
        values=values,
        component=component,
        fresh=fresh,
        starts_forward=isinstance(given.initial, str),
        layout=tuple(given.shape or ()),
    )


def _mass(given: Any, place: Place, axis: Axis, seed: int, bindings: Bindings) -> Expr | None:
    if given is None or (isinstance(given, float) and given == 0):
        return None
    source = bindings.source(place, (axis,), given)
    if np.any(source.draw(np.array([seed])) <= 0):
        raise SpecError("each mass must be above 0. For no inertia at all, write 'mass: 0'.")
    return bindings.constant(source)


def subset_of(name: str, given: GroupEntry, root: Group) -> Group:
    """It has the activation, gain and bounds of its root, whose state it is a part of."""
    units = tuple(given.indices().tolist())
    axis, layout = Axis(name, len(units)), tuple(given.shape or ())
    return replace(root, name=name, axis=axis, root=root.name, units=units, layout=layout)


def with_data(group: Group, train: Patterns, augmentation: Augmentation | None) -> Group:
    rows = train.inputs.get(group.name)
    if rows is None and group.values:  # it learns to draw states like its targets
        rows = train.targets.get(group.name)
    has_rows = rows is not None and rows.size > 0
    is_wide = has_rows and group.axis.size >= 64 and not (group.root or group.component)
    return replace(
        group,
        is_input=group.name in train.inputs,
        is_sparse=rows is not None and is_wide and bool(np.mean(rows[:256] == 0) > 0.4),
        is_augmented=augmentation is not None and group.name in augmentation.images,
        starts_from_data=group.name in train.initial,
        has_target=group.name in train.targets,
    )


def with_metrics(group: Group, loss: str | None, score: str | None) -> Group:
    """The group with those of its loss and score replaced that are given."""
    with within("loss"):
        if loss:
            names = {"v": V, "target": TARGET}
            formula = in_components(bind(parse_with_vectors(loss, names), names), [group])
            group = replace(group, loss=formula, loss_terms=())
    with within("score"):
        return replace(group, score=formula_in(score, v=V)) if score else group


def _drawn(distribution: Any) -> Any:
    if isinstance(distribution, Normal):
        return distribution.mean + distribution.std * NORMAL_DRAW
    assert isinstance(distribution, Uniform)
    return distribution.low + (distribution.high - distribution.low) * UNIFORM_DRAW


def _bounds(name: str, spec: Spec, bindings: Bindings) -> list[Any] | None:
    """Those of a group, narrowed by those of its subsets."""
    given = spec.groups[name]
    subsets = [each for each in spec.groups.values() if each.of == name and each.bounds]
    if not subsets:
        return given.bounds
    sides: list[Any] = []
    for side, (narrow, end) in enumerate([(np.maximum, -np.inf), (np.minimum, np.inf)]):
        merged = np.full(given.count, end)
        for each in (given, *subsets):
            if (value := each.bounds[side] if each.bounds else None) is None:
                continue
            if isinstance(value, Distribution):
                raise SpecError("where subsets have bounds, no bound can be random.", "bounds")
            units = each.indices()
            merged[units] = narrow(merged[units], fixed_array(value, (each.count,), bindings.files))
        sides.append(merged if np.isfinite(merged).any() else None)
    return sides
