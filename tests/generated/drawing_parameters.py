"""What can be said of a parameter only once all are drawn: its ties and its `update`."""

import re
from dataclasses import dataclass

import formulas
from drawing import Drawing

OF_LEARNING = ["rate", "schedule", "update_quantum"]
PAIRS = ["pair", "quadratic_coupling", "cosine_oscillator", "resistor", "spring", "transistor"]
PAIRS += ["directed_coupling"]
SITES = ["site", "bias", "integral_leak", "harmonic", "teacher_forcing", "cosine_teacher"]


@dataclass
class Owned:
    """A parameter with the name and the entry of its term, field or group."""

    owner: str
    entry: dict
    key: str
    given: dict

    @property
    def name(self):
        return f"{self.owner}_{self.key}"


def states_force(entry):
    is_built_in = entry.get("type") in ("directed_coupling", "transistor")
    return is_built_in or "force" in entry or "lag" in entry


class Parameters(Drawing):
    def finish_parameters(self):
        for _ in range(2):
            if self.has("same_as", 0.4):
                self.tie()
        if not self.rule:
            return
        self.state_updates()
        moving = {units.name for units in self.movable}
        if not any(
            each.given.get("learn") and moving & set(_groups(each.entry))
            for each in self.owned()
            if each.owner in self.energy
        ):
            b = {"init": 0, "learn": True}
            b |= {"update": "free(v)"} if self.rule == "local" else {}
            self.add({"type": "bias", "group": self.roots[0].name, "b": b})

    def owned(self):
        found = []
        for owner, entry in (self.groups | self.fields | self.energy).items():
            options = entry | entry.get("parameters", {}) if isinstance(entry, dict) else {}
            for key, given in options.items():
                if (
                    key != "edges"
                    and isinstance(given, dict)
                    and given.keys() & {"init", "same_as"}
                ):
                    found.append(Owned(owner, entry, key, given))
        return found

    # Ties

    def tie(self):
        names = {id(each.given): each for each in self.owned() if each.owner not in self.groups}
        taken = {each.given.get("same_as") for each in names.values()}
        drawn = [d for d in self.drawn if d.shape and id(d.given) in names and "init" in d.given]
        drawn = [d for d in drawn if not names[id(d.given)].entry.get("diagonal")]
        options = []
        for one in (d for d in drawn if names[id(d.given)].name not in taken):
            for other in (d for d in drawn if d is not one and _may_stand_for(d, one)):
                same_as = {"same_as": names[id(other.given)].name}
                if other.shape == one.shape:
                    options += [(one, same_as)] * len(one.shape) ** 2  # matrices are rarer
                if other.shape == one.shape[::-1] and len(one.shape) == 2:
                    options += [(one, same_as | {"transpose": True})] * 8
        if options:
            one, same_as = self.pick(options)
            one.given.clear()
            one.given.update(same_as)

    # Updates

    def state_updates(self):
        owned, forced = self.owned(), self.owners_in_forces()
        without_gradient = {
            each.given.get("same_as", each.name) for each in owned if each.owner in forced
        }
        for each in (each for each in owned if each.given.get("learn")):
            needs_one = self.rule == "local" or each.name in without_gradient
            needs_one &= self.rule != "recurrent_backprop"
            if self.rule != "oscillating" and self.has("update", 0.8 if needs_one else 0.15):
                has_gradient = (
                    not needs_one and each.owner in self.energy and not states_force(each.entry)
                )
                each.given["update"] = self.update(
                    each, has_gradient and self.rule != "recurrent_backprop"
                )
            elif needs_one:
                each.given["learn"] = False
                for key in OF_LEARNING:
                    each.given.pop(key, None)

    def owners_in_forces(self):
        """The terms that state a force, and the fields that they act on or name."""
        terms = {name: entry for name, entry in self.energy.items() if states_force(entry)}
        words = set(re.findall(r"\w+", str(list(terms.values()))))
        read = [units for units in self.units if units.name in words and units.reads]
        fields = {units.name for units in read}.union(*(units.reads for units in read))
        return terms.keys() | (fields & self.fields.keys())

    def update(self, each, has_gradient):
        kind, templates = each.entry.get("type"), list(formulas.UPDATE)
        templates += formulas.GRADIENT_UPDATE * has_gradient
        if kind in SITES or each.key == "gain":
            templates += 2 * formulas.SITE_UPDATE
        if kind in PAIRS:
            templates += 2 * formulas.PAIR_UPDATE
            if len(set(each.entry["groups"])) > 1 or kind == "directed_coupling":
                templates += 2 * formulas.DIRECTED_UPDATE
        if kind == "projection" and each.key == "w":
            templates += 3 * formulas.PROJECTION_UPDATE
        templates = [text for text in templates if "random" not in text or self.has("random()", 1)]
        numbers = [u.name for u in self.units if u.size == 1 and u.components == 1]
        words = {"own": each.key, "z": self.pick(numbers or [each.key])}
        words |= {"one": self.pick(self.phases()), "two": self.pick(self.phases())}
        return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), self.pick(templates))

    def phases(self):
        """Those that every step has."""
        if self.rule in ("contrastive", "alternating", "echo"):
            return ["free", "forced"]
        if self.rule == "continual_propagation":
            return ["free", "positive"]
        if self.rule not in ("equilibrium_propagation", "coupled_learning"):
            return ["free"]
        pushed = {"centred": ["positive", "negative"], "random_sign": []}
        return ["free", *pushed.get(self.variant, [self.variant])]


def _groups(entry):
    group = entry.get("group")
    return entry.get("groups") or (group if isinstance(group, list) else [group])


def _may_stand_for(other, one):
    """Whether the network stays tame, and a symmetric matrix symmetric."""
    are_weak = one.low < 0 < one.high and other.low >= -0.4 and other.high <= 0.4
    are_alike = (one.low, one.high) == (other.low, other.high)
    return (are_weak or are_alike) and one.is_symmetric == other.is_symmetric
