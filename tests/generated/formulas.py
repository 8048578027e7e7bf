"""Random formulas. Each has a value everywhere, and none grows much faster than a square."""

SMOOTH = [
    "{}",
    "{}**2 / 2",
    "sin({})",
    "cos({} - pi / 5)",
    "tan(sin({}) / 2)",
    "asin(sin({}) / 2)",
    "acos(cos({}) / 2)",
    "atan({})",
    "sinh(sin({}))",
    "cosh(cos({}))",
    "tanh({})",
    "atanh(sin({}) / 2)",
    "exp(-{}**2)",
    "log(2 + {}**2)",
    "log1p(exp({}))",
    "sqrt(1 + {}**2)",
    "erf({})",
    "sigmoid(2 * {})",
    "1 / (2 + {}**2)",
    "2**sin({})",
    "softplus({})",
    "max({}, 0.13)**2 / 2",
]
# The force jumps somewhere, which only a fixed step passes at a bounded cost.
ROUGH = [
    "abs({} - 0.13)",
    "max({}, 0.13)",
    "min({}, 0.13)",
    "clip({}, -0.37, 0.41)",
    "sign({0} - 0.13) * sin({0})",
    "floor({0} + 0.37) * sin({0})",
    "({} + 0.37) % 0.71",
    "(({0} + 0.37) // 0.71) * sin({0}) / 2",
    "({0} < 0.13) * {0}",
    "({0} >= 0.13) * sin({0})",
    "where({0} > 0.13, sqrt({0} + 0.1), {0} / 2)",
    "where({0} <= 0.13, cos({0}), log({0} + 0.2) / 2)",
]

# `f(...)` and `g(...)` stand for two of the above, and `a` and `b` are parameters.
SITE = ["a * f(v)", "a * f(v - b)", "a * f(v) + b * g(v)", "a * f(v) * g(b * v)", "a * gain * f(v)"]
VECTOR_SITE = ["a * f(dot(v, v) / 2)", "a * v[0] * f(v[1])", "a * f(v) + b * norm(v + 3)"]
TEACHER = [
    "a * (v - target)**2",
    "a * f(v - target)",
    "a * f(v) * target",
    "-log(2 + cos(v - target))",
]
VECTOR_TEACHER = ["a * f(dot(v, target))"]
UNDIRECTED = [
    "a * f(vi) * f(vj)",
    "a * f(vi + vj)",
    "a * f(vi * vj)",
    "a * (f(vi) + f(vj))",
    "a * f((vi - vj)**2 / 2)",
    "a * cos(vi - vj) + b * vi * vj",
    "a * f(vi + vj - b)",
    "a * (f(vi) * g(vj) + f(vj) * g(vi)) / 2",
]
ROUGH_UNDIRECTED = ["a * max(vi, vj)", "a * abs(vi - vj)"]
VECTOR_UNDIRECTED = ["a * f(dot(vi, vj))", "a * (vi[0] * vj[1] + vi[1] * vj[0])"]
DIRECTED = ["a * f(vi) * g(vj)", "a * cos(vi - vj - b)", "a * f(vi - vj / 2)", "a * vi * f(b * vj)"]
VECTOR_DIRECTED = ["a * vi[0] * f(vj[1])"]
PREDICTION = ["(v - f(drive))**2 / 2", "(v - f(drive + a))**2 / 2", "(1 + a) * (v - drive)**2 / 2"]
PROJECTION = ["a * f(v) * g(drive)", "f(v - drive) / 4"]
VECTOR_PROJECTION = ["a * f(dot(v, drive))", "a * v[0] * f(drive[1]) + dot(drive, drive) / 4"]
WINDOW = ["w * f(vi) * g(vj - a)", "w * f(vi - vj / 2 + a)"]
DRIVEN_WINDOW = ["(v - f(drive + a))**2 / 4", "a * f(v) * g(drive)"]
POTENTIAL = ["", " - a * f(v)", " + a * v * sin(t)", " + a * v_dot * f(v) / 4"]
TIMED = ["a * f(v - sin(3 * t))", "a * f(v) * cos(2 * t + b)"]

# `z` stands for another array. `y` does too, in a field, where no formula grows faster than `y`.
NAMING = ["-a * v * z", "(v - a * z)**2 / 2", "a * f(v) * sin(z)", "a * f(v - z / 2)"]
REDUCING = ["a * f(v) * tanh(mean(z))", "a * v * softmax(v + z)", "a * f(v - logsumexp(z) / 2)"]
FIELD = ["tanh(f(y))", "sin(y + a)", "a * y + b", "y * cos(z) / 2", "(y - z) / 2", "sin(y - t)"]
FIELD += ["tanh(sum(y * y) / 4)", "sum(a * sin(y))", "y - tanh(sum(y)) / 4"]
SCALAR_FIELD = ["softmax(y)", "mean(y)", "logsumexp(a * y + z)", "y - mean(y)", "softmax(y) * z"]
VECTOR_FIELD = ["y[0]", "(y[1] - y[0]) / 2", "tanh(dot(y, y))", "y * sin(y[1]) / 2"]

FORCE = [
    "a * f(v)",
    "a * sin(v - z)",
    "a * z - v / 4",
    "a * cos(v + 2 * t)",
    "a * tanh(v + sum(v * z) / 4)",
]
TEACHING_FORCE = ["a * (target - v)", "a * sin(target - v) + b * tanh(v * z)"]
# The force on `i`, and that on `j`.
ALIKE_FORCES = ["a * f(vj); a * f(vi)", "a * sin(vj - vi + b); a * sin(vi - vj + b)"]
UNLIKE_FORCES = ["a * f(vj); -a * g(vi)", "0; a * f(vi - vj / 2)", "a * sin(vi * vj); b * vi"]

# `one(...)` and `two(...)` are phases, `own` is the parameter, and `z` an array of size 1.
UPDATE = ["0.3 - own / (2 + step)", "one(tanh(z)) - own * epoch / 4", "random() - 0.5 - own / 4"]
GRADIENT_UPDATE = ["-gradient - own / 4", "-tanh(gradient)", "-gradient * one(cos(z))"]
SITE_UPDATE = ["one(v) - two(sin(v))", "one(v * (z - own * v))", "tanh(one(v) * two(v))"]
PAIR_UPDATE = ["one((vi - vj)**2) - two(vi * vj)", "one(vi) * two(vj) + two(vi) * one(vj) - own"]
PAIR_UPDATE += ["one(cos(vi - vj) * z)", "tanh(one(vi + vj) - own)"]
DIRECTED_UPDATE = ["one(vi) * two(vj)", "one(vj * (vi - own * vj))", "sin(one(vi) - 2 * two(vj))"]
PROJECTION_UPDATE = ["one(v_source * (v - drive))", "one(v_source) * two(v) - own"]


def filled(template, f, g):
    """With each `f(...)` and `g(...)` written out."""
    for name, function in (("f", f), ("g", g)):
        start = _call(template, name)
        while start is not None:
            end = _closing(template, start + 1)
            inner = function.format(template[start + 1 : end + 1])
            template = f"{template[:start]}({inner}){template[end + 1 :]}"
            start = _call(template, name)
    return template


def _call(text, name):
    places = (k for k in range(len(text)) if text.startswith(f"{name}(", k))
    return next((k for k in places if not text[k - 1 : k].isalpha()), None)


def _closing(text, opening):
    depth = 0
    for k in range(opening, len(text)):
        depth += (text[k] == "(") - (text[k] == ")")
        if depth == 0:
            return k
    raise ValueError(f"unbalanced: {text}")
