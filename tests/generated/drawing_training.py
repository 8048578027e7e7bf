"""The keys `data`, `learning` and `record`."""

import numpy as np
from drawing import SCHEDULES, Drawing


class Training(Drawing):
    # Data

    def data(self):
        parts = {"inputs": [units for units in self.units if units.is_input]}
        parts["targets"] = self.targets
        starts = [units for units in self.movable if not (units.is_input or units.reads)]
        parts["initial"] = [self.pick(starts)] if starts and self.has("data.initial", 0.15) else []
        parts = {part: groups for part, groups in parts.items() if groups}
        if not parts:
            return {}
        self.has_classes = self.has("classes", 0.3)
        data = self.split(parts, self.rows)
        for label in ("test", "validation"):
            if self.rule and self.targets and self.has(label, 0.25):
                is_split = self.rows > 2 and self.has("fraction", 0.4)
                fraction = {"fraction": 0.3, "seed": self.pick([0, 1])}
                data[label] = fraction if is_split else self.split(parts, self.pick([1, 3]))
        images = [units for units in parts.get("inputs", []) if units.layout]
        if images and self.rule and self.has("augment", 0.5):
            data["augment"] = self.pick([{"shift": 1}, {"flip": True}, {"shift": 1, "flip": True}])
        if "x" in self.groups and self.has("transform", 0.15):
            data["transform"] = {
                "x": self.pick(["(x - mean) / (1 + std)", "tanh((x - mean) / std)"])
            }
        return data

    def split(self, parts, count):
        split = {part: {} for part in parts}
        along = (self.path["points"],) if self.path else ()
        is_first = True  # one number stands for all rows, so some other group must count them
        for part, groups in parts.items():
            for units in groups:
                # Every activation reaches these values.
                rows = self.array(0.1, 0.9, (count, *along, *units.shape))
                if part == "targets" and self.has_classes:
                    rows = np.where(rows == rows.max(axis=-1, keepdims=True), 0.8, 0.2)
                if units.name == "held":  # a constraint that a small motion meets
                    rows = (rows / 4).round(3)
                is_constant = not is_first and units.name != "x" and self.has("one number", 0.1)
                split[part][units.name] = self.number(0.1, 0.9) if is_constant else rows.tolist()
                is_first = False
        return split

    # Learning

    def learning(self, data):
        learning = {"rule": self.rule_options(), "epochs": self.pick([1, 2, 2, 3])}
        learning["order"] = self.pick(["cyclic", "shuffled", "random order"]).split()[0]
        if not self.drifts:
            learning["optimizer"] = self.optimizer()
        if self.rule != "oscillating":
            learning["batch"] = self.pick([1, 2, 3]) if self.has("batch", 0.8) else 1
            if self.has("reset", 0.35):
                resets = ["previous", "pattern"] + ["fresh"] * self.has_random_start
                resets += ["each_phase"] * (self.rule not in ("continual_propagation", "echo"))
                learning["reset"] = self.pick(resets)
        if self.targets and self.has("stop", 0.25):
            learning |= self.stop(data)
        return learning | self.some(0.1, measurement_noise=0.02)

    def stop(self, data):
        """The keys `stop` and `keep`."""
        sets = ["train", *(label for label in ("test", "validation") if label in data)]
        if _has_accuracy(data["targets"]) and not self.path:
            stop = {"watch": f"{self.pick(sets)}_accuracy"} | self.some(0.6, above=0.6)
        else:
            watch = self.pick(["loss", *(f"{label}_loss" for label in sets)])
            stop = {"watch": watch} | self.some(0.6, below=self.number(0.05, 0.5))
        stop |= self.some(0.5, patience=1)
        return {"stop": stop, "keep": self.pick(["best", "last"]) if len(stop) > 1 else "best"}

    def choose_variant(self):
        """Before the updates are drawn, as they name its phases."""
        self.variant = self.pick(["centred", "positive", "negative", "random_sign"])
        roots = [self.groups.get(units.root, {"activation": "sigmoid"}) for units in self.targets]
        is_bounded = any(root.get("activation") in ("tanh", "sigmoid") for root in roots)
        if self.rule == "coupled_learning" and is_bounded:
            self.variant = "positive"  # beyond the range of these, a leak has no energy

    def rule_options(self):
        rule = {"type": self.rule} | self.some(0.2, duration=round(4 * self.dt, 6))
        if self.settles:
            return {"type": self.rule}
        if self.rule in ("contrastive", "alternating"):
            rule["start"] = self.pick(["initial", "free"])
        if self.rule in ("equilibrium_propagation", "continual_propagation"):
            rule["beta"] = self.number(0.1, 0.3)
        if self.rule == "coupled_learning":
            rule["nudge"] = self.number(0.1, 0.3)
        if self.rule in ("equilibrium_propagation", "coupled_learning"):
            rule["variant"] = self.variant
        if self.rule == "oscillating":
            rule |= {"period": round(4 * self.dt, 6), "wave": self.pick(["square", "sine"])}
            rule |= self.some(0.3, periods_per_pattern=2)
            rule |= self.some(0.4 * (rule["wave"] == "square"), duty=0.25)
            rule |= {"tau_s": 0.7, "tau_w": 20} if self.drifts else {"window": 1}
        return rule

    def optimizer(self):
        optimizer = {"type": self.pick(["sgd", "sgd", "adam"]), "rate": self.number(0.005, 0.03)}
        if optimizer["type"] == "sgd":
            optimizer |= self.some(0.4, momentum=0.5)
        else:
            # With a tiny epsilon, a gradient that is only rounding error makes a full step.
            optimizer |= {"epsilon": 0.01} | self.some(0.5, beta1=0.7, beta2=0.9)
        return optimizer | self.some(0.2, schedule=self.pick(SCHEDULES), weight_decay=0.1)

    def record(self, data):
        record = self.some(0.2, patterns=self.pick([1, 2]), stride=2)
        if observed := [name for name in self.fields if self.has("observe", 0.5)]:
            record["observe"] = observed
        if not self.rule:
            return record
        record |= self.some(0.3, metrics=2, weights=self.pick(["ends", 1, 2]))
        record["trajectories"] = self.pick(["none", "none", "none", "ends", 2])
        if self.targets and self.has("evaluate", 0.25):
            others = [label for label in ("test", "validation") if label in data]
            record["evaluate"] = ["train", *others] if others else "train"
            if "validation" in data and self.has("one set", 0.5):
                record["evaluate"] = "validation"
        if self.targets and not (self.from_rest or self.rule == "oscillating"):
            record |= self.some(0.12, gradient_angle=self.pick([1, 2]))
        return record


def _has_accuracy(targets):
    """Whether they are surely classes: one-hot rows, not all alike."""
    for rows in map(np.array, targets.values()):
        is_one_hot = rows.ndim == 2 and set(rows.flat) == {0.2, 0.8}
        if not is_one_hot or len(np.unique(rows, axis=0)) < 2:
            return False
    return True
