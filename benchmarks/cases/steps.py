"""Fixed steps, for the scripts. A phase has 20 of them, unless a case says otherwise."""

DT, STEPS = 0.1, 20


def euler(velocity, u, steps=STEPS):
    for _ in range(steps):
        u = u + DT * velocity(u)
    return u


def heun(velocity, u, steps=STEPS):
    for _ in range(steps):
        a = velocity(u)
        u = u + DT / 2 * (a + velocity(u + DT * a))
    return u


def rk4(velocity, u, steps=STEPS):
    for _ in range(steps):
        a = velocity(u)
        b = velocity(u + DT / 2 * a)
        c = velocity(u + DT / 2 * b)
        u = u + DT / 6 * (a + 2 * (b + c) + velocity(u + DT * c))
    return u
