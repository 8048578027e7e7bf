"""The symbols of a system. Each kind has its own class, so no name in a spec can collide."""

from collections.abc import Iterable

from sympy import Expr, Function, Symbol

from clengine.formula.indices import Axis, Tagged


class Variable(Symbol):
    """What a term's formula is a function of."""


class Number(Symbol):
    """One number of the spec, by its place. It reaches a kernel as an argument."""


class Array(Symbol):
    """The entry, for the unit, pair or edge at hand, of the `Quantity` with this name."""


class Schedule(Symbol):
    """The present value of the schedule at this place."""


class Component(Tagged):
    """`Component(name, place)`: one component of the `Variable` with this name."""

    @property
    def place(self) -> int:
        return self.tag[0]


class Draw(Symbol):
    """One `random()` of an update."""


class PhaseName(Symbol):
    pass


class InPhase(Function):
    """`InPhase(x, phase)`, in an update: the value of `x` at the end of that phase."""


def twin(axis: Axis, copy: int) -> Axis:
    """A further axis over the same units: `hidden_2` is copy 1 of `hidden`."""
    return Axis(f"{axis.name}_{copy + 1}", axis.size) if copy else axis


def shape_of(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def leg(k: int) -> Variable:
    """The activity of the `k`-th unit that an element of a term joins."""
    return Variable(f"v{k}")


def shift(activity: Variable) -> Variable:
    """A virtual displacement of a leg. The force on that leg is its factor in a term's `work`."""
    return Variable(SHIFT + activity.name)


def shift_name(group: str) -> str:
    """In the dual of a system, the shifts of a group's units are a group too."""
    return f"{group}.shift"


def is_work(formula: Expr) -> bool:
    return any(symbol.name.startswith(SHIFT) for symbol in formula.atoms(Variable, Component))


SHIFT = "shift of "
V = leg(0)
X = Variable("x")  # gain * u, the argument of the activation
U = Variable("u")
INTEGRAL = Variable("integral")
TARGET = Variable("target")
TARGET_U = Variable("target_u")
BETA = Variable("beta")
GRADIENT = Variable("gradient")
NORMAL_DRAW = Variable("normal draw")
UNIFORM_DRAW = Variable("uniform draw")
TIME = Variable("t")
POINT_WEIGHT = Variable("point weight")  # in an integral over the path
PATH_DT = Number("path.dt")
TOLERANCE = Number("dynamics.tolerance")
SIMULATED_BETA = Number("dynamics.beta")
