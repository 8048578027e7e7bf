"""A training image, as one presentation mirrors and shifts it.

    moved[y, x] = mirrored[y - down, x - right], or 0 beyond the image

All channels and components move alike, and so do all points of a path.
"""

import numpy as np
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Ref, Scope
from clengine.system.augmentation import MOVES
from clengine.system.parts import Group


def augmented(lowering: Lowering, group: Group, plain: Ref, position: Expr) -> Expr:
    builder, unit, axes = lowering.builder, group.axis, lowering.system.state_axes(group.name)
    *_, height, width = group.shape
    down, right, flip = (
        lowering.series(f"move:{name}", Scope.MEMBER, "index").at(position) for name in MOVES
    )

    def by_unit(label: str, values: np.ndarray, kind: str = "real") -> Ref:
        name = f"{group.name}:{label} of pixel"
        return lowering.table(name, unit.size, lambda edges: values, kind).at(unit)

    *_, ys, xs = np.indices(group.shape).reshape(-1, unit.size)
    image = builder.variable("image", plain, axes)
    with builder.when(flip):
        opposite = by_unit("opposite", np.arange(unit.size) + width - 1 - 2 * xs, "index")
        builder.assign(image, plain.xreplace({unit: opposite}))
    y, x = by_unit("row", ys) - down, by_unit("column", xs) - right
    is_inside = AtMost(0, y) * Below(y, height) * AtMost(0, x) * Below(x, width)
    # All pixels move equally far along the flat image, so a kernel can read them as vectors.
    source = Smaller(Larger(unit - width * down - right, 0), unit.size - 1)
    return Where(is_inside, image.xreplace({unit: source}), 0)
