"""Specs that name a `model`."""

import math

from drawing import ACTIVATIONS, Drawing, Units


class Models(Drawing):
    def model(self):
        kinds = ["layered", "hopfield", "resistive", "predictive_coding", "xy"]
        kinds += ["convolutional"] * (self.rule != "coupled_learning")  # which would hold a field
        kind = self.pick(
            kinds + ["winner_take_all"] * (not (self.rule or self.beta or self.is_thermal))
        )
        if kind == "winner_take_all":
            options = self.some(0.5, alpha=self.number(0.2, 0.9), beta=self.number(0.5, 1))
            return {"type": kind, "size": 3, "b": self.parameter(0.1, 1, (3,)), **options}
        if kind == "convolutional":
            return self.convolutional()
        sizes = [self.pick([1, 2, 3]) for _ in range(self.pick([2, 3, 3, 4]))]
        self.units = [Units("input", "input", list(range(sizes[0])), 1, is_input=True)]
        self.targets = [Units("output", "output", list(range(sizes[-1])), 1)]
        self.has_random_start = kind == "xy"
        model = {"type": kind, "sizes": sizes}
        weight = {"init": {"type": "uniform", "low": 0.1, "high": 0.4}}
        if kind in ("layered", "hopfield"):
            activations = {
                key: self.pick(ACTIVATIONS) for key in ("activation", "output_activation")
            }
            model |= self.some(0.5, w=weight, **activations)
        if kind == "resistive":
            model |= self.some(0.5, g=weight)
        if kind == "predictive_coding":
            model["prediction"] = "max(drive + b, 0)" if self.is_rough else "tanh(drive + b)"
        if kind in ("layered", "hopfield", "predictive_coding"):
            model["teacher"] = self.pick(["teacher_forcing", "cosine_teacher"])
        return model

    def convolutional(self):
        shape, outputs = self.pick([[3, 3], [2, 3, 4]]), self.pick([2, 3])
        pixels = list(range(math.prod(shape)))
        self.units = [Units("input", "input", pixels, 1, is_input=True, layout=tuple(shape))]
        self.targets = [Units("output", "output", list(range(outputs)), 1)]
        model = {"type": "convolutional", "shape": shape, "outputs": outputs, "kernel": 2}
        # The first layer pools only what the input gives, so no force meets a kink.
        layers = [
            {"channels": [2], "pool": self.pick([1, 2])},
            {"channels": [2, 1], "padding": [0, 1], "pool": [2, 1 + self.is_rough]},
        ]
        model |= self.pick(layers)
        return model | self.some(0.5, activation=self.pick(ACTIVATIONS), teacher="teacher_forcing")

    def packing(self):
        """The keys of a whole spec, as this model brings its own integrator."""
        options = {"fraction": 0.95, "ratio": 1.3, "seed": self.pick([1, 2]), "prestress": True}
        model = {"type": "packing", "size": 16} | self.some(0.5, **options)
        data = {"inputs": {"strain_x": self.array(-0.01, 0.01, (self.rows, 1)).tolist()}}
        data["targets"] = {"strain_y": self.array(-0.01, 0.01, (self.rows, 1)).tolist()}
        rule = self.pick(["coupled_learning", "recurrent_backprop"])
        return {
            "model": model,
            "energy": {"springs": {"k": {"init": self.value(0.8, 1.2, None), "learn": True}}},
            "dynamics": {"integrator": {"type": "newton"}, "duration": 15},
            "data": data,
            "learning": {"rule": {"type": rule}, "epochs": 1, "batch": 1, "order": "cyclic"},
            "record": {},
        }
