"""Sampling and learning beside scikit-learn's BernoulliRBM, dwave-samplers and thrml.

    pip install scikit-learn dwave-samplers thrml
    taskset -c 0 python benchmarks/sampling.py

Each figure is the least processor time of three calls, after one that may compile. A peer that is
not installed is left out.
"""

import time

import numpy as np

import clengine

TEMPERATURE = 2.5
LATTICES = [(64, 1, 1000), (32, 64, 200)]  # side, chains, sweeps
MACHINES = [16, 500]  # hidden units
ROWS, BATCH = 6000, 100


def seconds(call):
    times = []
    for _ in range(4):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times[1:])


def bonds(side):
    grid = np.arange(side * side).reshape(side, side)
    ahead = [np.roll(grid, -1, axis).ravel() for axis in (0, 1)]
    return np.column_stack([np.tile(grid.ravel(), 2), np.concatenate(ahead)])


def couplings(side):
    return np.random.default_rng(0).normal(size=2 * side * side)


def lattice_in_clengine(side, chains, sweeps):
    link = {"groups": ["s", "s"], "edges": bonds(side), "w": couplings(side)}
    network = clengine.Network(
        {
            "dtype": "float32",
            "groups": {"s": {"size": side * side, "values": [-1, 1]}},
            "energy": {"link": {"type": "quadratic_coupling"} | link},
            "dynamics": {"integrator": "gibbs", "duration": sweeps, "temperature": TEMPERATURE},
        }
    )
    return lambda: network.relax({}, start={"s": np.ones((chains, side * side))}, forces=False)


def lattice_in_dwave(side, chains, sweeps):
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    pairs = dict(zip(map(tuple, bonds(side).tolist()), -couplings(side), strict=True))
    model = dimod.BinaryQuadraticModel.from_ising({}, pairs)
    return lambda: SimulatedAnnealingSampler().sample(
        model,
        num_reads=chains,
        beta_schedule_type="custom",
        beta_schedule=np.full(sweeps, 1 / TEMPERATURE),
        proposal_acceptance_criteria="Gibbs",
    )


def lattice_in_thrml(side, chains, sweeps):
    import jax
    import jax.numpy as jnp
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [SpinNode() for _ in range(side * side)]
    edges = [(nodes[i], nodes[j]) for i, j in bonds(side)]
    weights, beta = jnp.array(couplings(side), "float32"), jnp.array(1 / TEMPERATURE)
    model = IsingEBM(nodes, edges, jnp.zeros(len(nodes)), weights, beta)
    colours = np.indices((side, side)).sum(axis=0).ravel() % 2
    blocks = [Block([nodes[i] for i in np.flatnonzero(colours == c)]) for c in (0, 1)]
    program = IsingSamplingProgram(model, blocks, clamped_blocks=[])
    schedule, first = SamplingSchedule(sweeps, 1, 1), [jnp.ones(len(b), bool) for b in blocks]
    run = jax.jit(jax.vmap(lambda key: sample_states(key, program, schedule, first, [], blocks)))
    return lambda: jax.block_until_ready(run(jax.random.split(jax.random.key(0), chains)))


def images():
    """About as many pixels are lit as in MNIST."""
    return (np.random.default_rng(0).random((ROWS, 784)) < 0.13).astype(np.float32)


def machine_in_clengine(hidden):
    groups, weights = ["visible", "hidden"], {"type": "normal", "std": 0.01}
    network = clengine.Network(
        {
            "dtype": "float32",
            "groups": {
                "visible": {"size": 784, "values": [0, 1]},
                "hidden": {"size": hidden, "values": [0, 1]},
            },
            "energy": {
                "link": {"type": "quadratic_coupling", "groups": groups, "w": weights},
                "bias": {"type": "bias", "group": groups},
                "data": {"type": "clamp", "group": "visible"},
            },
            "dynamics": {"integrator": "gibbs", "duration": 1},
            "data": {"targets": {"visible": images()}},
            "learning": {
                "rule": {"type": "contrastive_divergence", "persistent": True},
                "batch": BATCH,
            },
        }
    )
    return lambda: network.train(1)


def machine_in_sklearn(hidden):
    from sklearn.neural_network import BernoulliRBM

    rows = images()
    return lambda: BernoulliRBM(hidden, learning_rate=0.01, batch_size=BATCH, n_iter=1).fit(rows)


def compare(title, count, ours, peers, *sizes):
    own = seconds(ours(*sizes))
    print(f"{title}: clengine {1e9 * own / count:,.1f}", end="")
    for name, peer in peers.items():
        try:
            other = seconds(peer(*sizes))
        except ImportError:
            continue
        print(f"; {name} {1e9 * other / count:,.1f}, or {other / own:.2f} times that", end="")
    print(flush=True)


if __name__ == "__main__":
    for side, chains, sweeps in LATTICES:
        peers = {"dwave-samplers": lattice_in_dwave, "thrml": lattice_in_thrml}
        title = f"{chains} lattices of side {side}, ns per draw"
        compare(title, side**2 * chains * sweeps, lattice_in_clengine, peers, side, chains, sweeps)
    for hidden in MACHINES:
        title = f"784 by {hidden}, ns per image"
        compare(title, ROWS, machine_in_clengine, {"scikit-learn": machine_in_sklearn}, hidden)
