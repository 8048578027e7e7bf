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
POTENTIAL = ["", " - a * f(v)", " + a * v * sin(t)", " + a * v_dot * f(v)"]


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
