"""The value of each type of field as the manual defines it, on the axes of `reference.py`.

Each function takes the field's entry, its source `x` with that one's layout, and `names`: its own
parameters, each with a first axis for a batch. It gives the value and its layout.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from reference_formulas import by_element, entrywise


def linear(entry, x, layout, names):
    shape = tuple(entry.get("shape") or [entry["size"]])
    w = _spread(names["w"], (x.shape[-2], np.prod(shape)))
    return w.swapaxes(-1, -2)[:, None] @ x + by_element(names["b"]), shape


def convolution(entry, x, layout, names):
    kernel, stride, margin = entry["kernel"], entry["stride"], (entry["padding"],) * 2
    image = _image(x, layout)
    image = np.pad(image, [(0, 0)] * (image.ndim - 2) + [margin, margin])
    w = _spread(names["w"], (entry["channels"], image.shape[-3], kernel, kernel))
    value = np.einsum("...syxrc,...osrc->...oyx", _windows(image, kernel, stride), w[:, None])
    return _flat(value + by_element(names["b"])[..., None]), value.shape[-3:]


def pool(entry, x, layout, names):
    windows = _windows(_image(x, layout), entry["kernel"], entry["kernel"])
    value = {"max": np.max, "mean": np.mean}[entry["kind"]](windows, axis=(-1, -2))
    return _flat(value), value.shape[-len(layout) :]


def difference(entry, x, layout, names):
    apart = x[..., names["i"], :] - x[..., names["j"], :]
    if period := entry.get("period"):
        apart = apart - period * np.round(apart / period)
    return apart, apart.shape[-2:-1]


def stretch(entry, x, layout, names):
    apart, layout = difference(entry, x, layout, names)
    strains = entry["strain"] * (x.shape[-1] if len(entry["strain"]) == 1 else 1)
    bond = [(1 + entrywise(text, names)) * apart[..., [k]] for k, text in enumerate(strains)]
    if "shear" in entry:
        bond[0] = bond[0] + entrywise(entry["shear"], names) * bond[1]
    return np.sqrt(sum(part**2 for part in bond)) - by_element(names["length"]), layout


OF_ONE_SOURCE = {each.__name__: each for each in (linear, convolution, pool, difference, stretch)}


def _spread(parameter, shape):
    """A `shared` one is the same for every entry."""
    if parameter.ndim > 1:
        return parameter
    return parameter.reshape(-1, *(1 for _ in shape)) * np.ones(shape)


def _image(x, layout):
    return x.reshape(*x.shape[:-2], *(1, *layout)[-3:])


def _flat(image):
    return image.reshape(*image.shape[:-3], -1, 1)


def _windows(image, kernel, stride):
    return sliding_window_view(image, (kernel, kernel), axis=(-2, -1))[
        ..., ::stride, ::stride, :, :
    ]
