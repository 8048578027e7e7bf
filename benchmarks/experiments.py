"""Run the shipped specs over many seeds, and print how many learn and how soon.

    python benchmarks/experiments.py [NAME ...] [--seeds 50] [--basins]

A seed has learned once every pattern is answered well enough, with the weights frozen, at the end
of an epoch. The time is the number of steps until then, and the spec's epochs are the budget.
"""

import argparse
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import clengine

SPECS = Path(__file__).parents[1] / "specs"
BUDGET_SHARES = (1 / 8, 1)
"""Most seeds learn early, so only those that have not are run again with the whole budget."""


@dataclass(frozen=True)
class Criterion:
    """Met while the mean over the patterns of `loss` is below `limit`."""

    loss: str
    limit: float = 1e-9


def every_error_below(size: float) -> Criterion:
    return Criterion(f"abs(target - v) >= {size}")


@dataclass(frozen=True)
class Experiment:
    spec: str
    settings: dict[str, Any] = field(default_factory=dict)
    criterion: Criterion = field(default_factory=lambda: every_error_below(0.2))


CLOSE = every_error_below(0.1)
IN_PHASE = Criterion("cos(target - v) <= cos(0.2)")
ON_THE_CURVE = Criterion("(target - v)**2 / 4", 0.02**2)  # the mean square, on a path of length 4
RULE, GAMMA, LEARNS = "learning.rule", "energy.teacher.gamma", "energy.drive.w.learn"

EXPERIMENTS = {
    "xor": Experiment("xor"),
    "oscillators": Experiment("oscillators", {"learning.epochs": 500}, IN_PHASE),
    "lotka_volterra": Experiment("lotka_volterra", criterion=CLOSE),
    "hard_clamp": Experiment("boltzmann", {"energy.teacher.mode": "hard"}),
    "relaxing_clamp": Experiment("boltzmann", {"energy.teacher.mode": "relaxing"}),
    "soft_clamp": Experiment("boltzmann_soft"),
    "sigma_pi": Experiment("sigma_pi"),
    "terminal_attractor": Experiment("terminal_attractor"),
    "error_correction": Experiment("error_correction"),
    "gains": Experiment("gains"),
    "annealing": Experiment("annealing"),
    **{f"gamma_{gamma}": Experiment("figure3", {GAMMA: gamma}) for gamma in (0.1, 0.5, 2)},
    "adaptive_inputs": Experiment("frozen_inputs", {LEARNS: True}),
    "frozen_inputs": Experiment("frozen_inputs", {LEARNS: False}),
    "alternating": Experiment("alternating"),
    "oscillating": Experiment("oscillating"),
    "oscillating_window": Experiment("oscillating_window"),
    "oscillating_duty": Experiment("oscillating", {f"{RULE}.duty": 0.25}),
    "oscillating_cyclic": Experiment("oscillating", {"learning.order": "cyclic"}),
    "oscillating_sine": Experiment("oscillating", {f"{RULE}.wave": "sine"}),
    "delayed_circle": Experiment("delayed_circle", criterion=CLOSE),
    "delayed_xor": Experiment("delayed_xor", criterion=CLOSE),
    **{
        f"lagrange_{ends}": Experiment("lagrange", {"path.ends": ends}, ON_THE_CURVE)
        for ends in ("fixed", "free", "fixed_start")
    },
    "lagrange_periodic": Experiment("lagrange_periodic", criterion=ON_THE_CURVE),
    "lagrange_echo": Experiment("lagrange_echo", criterion=ON_THE_CURVE),
}


def steps_to_learn(experiment: Experiment, seeds: int) -> np.ndarray:
    """For each seed, or NaN if it does not learn within the budget."""
    spec = SPECS / f"{experiment.spec}.yaml"
    settings = experiment.settings | {
        "metrics.loss": experiment.criterion.loss,
        "record": {"metrics": 1000, "weights": "ends", "trajectories": "none", "evaluate": "train"},
    }
    counts = clengine.check(spec, set=settings | {"sweep": None}).job.cohorts[0].counts
    steps = np.full(seeds, np.nan)
    for share in BUDGET_SHARES:
        if not len(waiting := np.flatnonzero(np.isnan(steps))):
            break
        stage = {"sweep": {"seed": {"values": waiting}}}
        try:
            epochs = {"learning.epochs": round(share * counts.epochs)}
            result = clengine.run(spec, set=settings | stage | epochs)
        except clengine.RunError as error:  # a seed may well learn before it diverges
            result = error.result
        met = result["train_loss"] < experiment.criterion.limit
        steps[waiting] = met.idxmax("epoch").where(met.any("epoch")) * counts.steps_per_epoch
    return steps


def basins(seeds: int) -> str:
    """How often a spike comes with several attractors near the initial state."""
    result = clengine.run(SPECS / "basins.yaml", set={"sweep.seed.count": seeds})
    probes = [clengine.probe(result, at={"seed": seed}) for seed in range(seeds)]
    spiking = [probed for probed in probes if "spike_step" in probed.attrs]
    several = sum(probed.sizes["attractor"] > 1 for probed in spiking)
    return f"{len(spiking)}/{seeds} seeds spike, {several} of them with several attractors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument(
        "--basins", action="store_true", help="probe each seed's first spike instead"
    )
    arguments = parser.parse_args()
    if arguments.basins:
        print(basins(arguments.seeds))
        return
    for name in set(arguments.names) - EXPERIMENTS.keys():
        parser.error(f"unknown experiment {name!r}. See --help.")
    print(f"{'experiment':<22}{'learned':>9}{'median':>8}{'95% interval':>18}{'seconds':>9}")
    for name in arguments.names or EXPERIMENTS:
        begun = time.perf_counter()
        steps = steps_to_learn(EXPERIMENTS[name], arguments.seeds)
        learned = np.sort(steps[np.isfinite(steps)])
        count, median, interval = len(learned), "", ""
        if count:
            # The ranks between which the median lies, whatever the distribution.
            outer = max(0, round(count / 2 - 0.98 * count**0.5) - 1)
            median = f"{np.median(learned):,.0f}"
            interval = f"{learned[outer]:,.0f} to {learned[-1 - outer]:,.0f}"
        share, seconds = f"{count}/{len(steps)}", time.perf_counter() - begun
        print(f"{name:<22}{share:>9}{median:>8}{interval:>18}{seconds:>9.0f}", flush=True)


if __name__ == "__main__":
    main()
