"""Everything that ships with clengine. It uses the public plugin API and nothing else."""

from clengine.plugin import hookimpl
from clengine_builtin import (
    activations,
    arrays,
    cifar,
    digits,
    fields,
    flows,
    graphs,
    integrators,
    mechanics,
    mnist,
    models,
    optimizers,
    oscillating,
    rules,
    samplers,
    solvers,
    teachers,
    terms,
)


@hookimpl
def clengine_models() -> dict[str, type]:
    return {
        "layered": models.Layered,
        "hopfield": models.Hopfield,
        "convolutional": models.Convolutional,
        "resistive": models.Resistive,
        "predictive_coding": models.PredictiveCoding,
        "xy": models.XY,
        "winner_take_all": models.WinnerTakeAll,
        "packing": mechanics.Packing,
    }


@hookimpl
def clengine_terms() -> dict[str, type]:
    return {
        "quadratic_coupling": terms.QuadraticCoupling,
        "directed_coupling": terms.DirectedCoupling,
        "bias": terms.Bias,
        "integral_leak": terms.IntegralLeak,
        "higher_order": terms.HigherOrder,
        "cosine_oscillator": terms.CosineOscillator,
        "resistor": terms.Resistor,
        "transistor": terms.Transistor,
        "delayed_cyclic": terms.DelayedCyclic,
        "spring": terms.Spring,
        "harmonic": mechanics.Harmonic,
        "projection": terms.Projection,
        "site": terms.Site,
        "pair": terms.Pair,
        "action": terms.Action,
        "teacher_forcing": teachers.TeacherForcing,
        "cosine_teacher": teachers.CosineTeacher,
        "cross_entropy": teachers.CrossEntropy,
        "clamp": teachers.Clamp,
    }


@hookimpl
def clengine_fields() -> dict[str, type]:
    return {
        "linear": fields.Linear,
        "convolution": fields.Convolution,
        "pool": fields.Pool,
        "difference": fields.Difference,
        "stretch": mechanics.Stretch,
        "formula": fields.UserField,
    }


@hookimpl
def clengine_graphs() -> dict[str, type]:
    return {"random": graphs.RandomGraph, "ring": graphs.Ring, "lattice": graphs.Lattice}


@hookimpl
def clengine_activations() -> dict[str, type]:
    return {
        "identity": activations.Identity,
        "tanh": activations.Tanh,
        "sigmoid": activations.Sigmoid,
        "relu": activations.Relu,
        "hard_sigmoid": activations.HardSigmoid,
    }


@hookimpl
def clengine_flows() -> dict[str, type]:
    return {"gradient": flows.Gradient, "rate": flows.Rate}


@hookimpl
def clengine_integrators() -> dict[str, type]:
    return {
        "auto": integrators.Auto,
        "euler": integrators.Euler,
        "heun": integrators.Heun,
        "rk4": integrators.RungeKutta4,
        "tsit5": integrators.Tsitouras5,
        "scipy": integrators.SciPy,
        "block_descent": solvers.BlockDescent,
        "gibbs": samplers.Gibbs,
        "newton": solvers.Newton,
        "verlet": solvers.Verlet,
    }


@hookimpl
def clengine_rules() -> dict[str, type]:
    return {
        "contrastive": rules.Contrastive,
        "alternating": rules.Alternating,
        "echo": rules.Echo,
        "equilibrium_propagation": rules.EquilibriumPropagation,
        "continual_propagation": rules.ContinualPropagation,
        "coupled_learning": rules.CoupledLearning,
        "contrastive_divergence": rules.ContrastiveDivergence,
        "local": rules.Local,
        "recurrent_backprop": rules.RecurrentBackprop,
        "oscillating": oscillating.Oscillating,
    }


@hookimpl
def clengine_optimizers() -> dict[str, type]:
    return {"sgd": optimizers.Sgd, "adam": optimizers.Adam}


@hookimpl
def clengine_data_sources() -> dict[str, type]:
    return {
        "arrays": arrays.Arrays,
        "mnist": mnist.Mnist,
        "fashion_mnist": mnist.FashionMnist,
        "cifar10": cifar.Cifar10,
        "digits": digits.Digits,
    }
