"""The direction that a stated `update` gives, and the exact gradient of `recurrent_backprop`."""

import numpy as np
from reference import State
from reference_formulas import by_element, summed, with_phases_as_names

# The velocity is itself a difference, good to 1e-9, so a longer step keeps its own slope to 1e-5.
STEP = 1e-4


def stated_direction(network, name, ends, stored, clock, gradient):
    """For one pattern. `ends` has the last state and the parameters of each phase, by name."""
    formula, read = with_phases_as_names(network.parameters[name]["update"], ends)
    (value,), (owner, key) = stored[name], network.owners[name]
    term = next((term for term in network.terms if term.name == owner), None)
    entries = _entries(network, term, owner, key, value.shape, {word for _, word in read})
    names = clock | {"gradient": by_element(np.ravel(gradient)[entries][None])}
    for phase, word in read:
        state, values = ends[phase]
        seen = network.with_fields(state, values)
        own = {} if term is None else network.own(term, values)
        variables = network.arrays(seen)
        if key == "gain":
            variables["v"] = seen.v[owner]
        elif word in ("v", "vi", "vj", "drive", "v_source"):
            variables |= network.variables(term, seen, own, values)
        if term and term.kind == "projection" and word in ("v", "drive", "v_source"):
            variables = _by_pair(variables, network.of(term.groups[0], seen.v))
        names[f"{phase}_{word}"] = variables.get(word)
    for prefix in ("", *(f"{phase}_" for phase in ends)):
        names[prefix + key] = by_element(value.ravel()[entries][None])
    each = np.broadcast_to(summed(formula, names), (1, network.points, len(entries)))
    each = np.average(each[0], axis=0, weights=network.weights)
    totals, counts = (np.bincount(entries, by, value.size) for by in (each, np.ones(each.size)))
    return (totals / np.maximum(counts, 1))[network.mirrors(name, value.shape)]


def _entries(network, term, owner, key, shape, words):
    """For each element, the entry of the parameter that it uses."""
    if term and term.elements is not None:
        if not shape:
            return np.zeros(len(term.elements), int)
        if term.is_listed:
            return np.arange(len(term.elements))
        return np.ravel_multi_index(term.elements.T, shape)
    if not shape and "v" in words:
        return np.zeros(len(network.units(term.groups[-1] if term else owner)), int)
    return np.arange(np.prod(shape, dtype=int))


def _by_pair(variables, source):
    """The variables of a projection, for each entry of its matrix."""
    sources, driven = source.shape[-2], variables["v"].shape[-2]
    found = {key: variables[key][..., np.tile(range(driven), sources), :] for key in ("v", "drive")}
    return found | {"v_source": source.repeat(driven, axis=-2)}


def exact_gradients(phase, names, cost):
    """Of `cost(state, values)`, as the state at rest moves with each parameter.

    They are None unless the forces are smooth there.
    """
    rest, values = phase.state(phase.times[-1]), phase.values
    rates, _ = phase.velocity(rest)
    moves = {root: ~(phase.is_pinned(root) | phase.is_blocked(root, rest, rates)) for root in rest}
    multipliers, doubts = phase.multipliers, [0]

    def balance(state, changed, pull=0):
        """The velocity of each unit that can move, each held field, and last the cost."""
        phase.values = values | changed
        phase.multipliers = {name: each + pull for name, each in multipliers.items()}
        rates, doubt = phase.velocity(state)
        seen = phase.seen(phase.times[-1])
        v = seen.v | {root: phase.own(root, u)[0] for root, u in state.items()}
        seen = phase.network.with_fields(State(v, seen.targets, 0, seen.t), phase.values)
        parts = [rates[root][moves[root]] for root in rest] + [seen.v[n] for n in multipliers]
        parts.append(cost(seen, phase.values))
        phase.values, phase.multipliers = values, multipliers
        doubts.append(doubt)
        return np.concatenate(parts, axis=None)

    here = balance(rest, {})

    def slope(at):
        ahead, behind = at(STEP), at(-STEP)
        doubts.append(np.abs(ahead + behind - 2 * here).max() > 10 * STEP**2)
        return (ahead - behind) / (2 * STEP)

    def by_unit(root, place):
        unit = np.eye(rest[root].size)[place].reshape(rest[root].shape)
        return slope(lambda h: balance(rest | {root: rest[root] + h * unit}, {}))

    def by_entry(name, entry):
        return slope(lambda h: balance(rest, {name: values[name] + h * entry}))

    rows = [by_unit(root, place) for root in rest for place in np.flatnonzero(moves[root])]
    rows += [slope(lambda h: balance(rest, {}, h)) for _ in multipliers]
    rows = np.reshape(rows, (len(here) - 1, len(here)))
    weights = np.append(-np.linalg.solve(rows[:, :-1], rows[:, -1]), 1)
    gradients = {}
    for name in names:
        mirrors = phase.network.mirrors(name, values[name].shape[1:])
        found = {k: by_entry(name, mirrors == k) @ weights for k in np.unique(mirrors)}
        gradients[name] = np.vectorize(found.get)(mirrors)
    return None if max(doubts) else gradients
