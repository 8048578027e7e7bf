"""Regenerate the pictures of the docs, and print the numbers that docs/plots.md quotes.

python docs/figures/make.py [--mnist FOLDER] [--results FOLDER] [NAME...]
"""

import argparse
import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import gallery
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import ellipk, expit

import clengine
from clengine.spec import yaml_text

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SPECS = ROOT / "specs"


def readme(_: argparse.Namespace) -> Figure:
    text = re.findall(r"```yaml.*?\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    spec = yaml_text.plain(yaml_text.read(text, lambda line: f"README.md:{line}", ROOT))
    return clengine.plot(clengine.run({"name": "xor"} | spec))


def tutorial(_: argparse.Namespace) -> Figure:
    page, names = (HERE.parent / "tutorial.md").read_text("utf-8"), {}
    with TemporaryDirectory() as folder, chdir(folder):
        for name, text in re.findall(r'```yaml title="(.+?)"\n(.*?)```', page, re.S):
            Path(name).write_text(text, "utf-8")
        clengine.run(name, output="results/binary.nc")
        exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], names)
    return names["figure"]


def pieces(_: argparse.Namespace) -> Figure:
    oscillators, springs, xor, bound, delayed = (
        clengine.run(SPECS / f"{name}.yaml")
        for name in ("oscillators", "springs", "basins", "winner_take_all_bound", "delayed_xor")
    )
    figure = Figure((14, 15), layout="constrained")
    grid = iter(figure.subplots(4, 3).flat)
    early = oscillators.sel(trace=0)
    xor.cl.learning(ax=next(grid))
    bound.cl.sweep(ax=next(grid))
    xor.cl.weights(ax=next(grid))
    early.cl.trajectories("hidden", ax=next(grid))
    early.cl.energy(ax=next(grid))
    delayed.cl.images("lateral_w", ax=next(grid))
    early.cl.oscillators(ax=next(grid))
    early.cl.order(ax=next(grid))
    springs.cl.graph(ax=next(grid))
    xor.cl.basins(ax=next(grid))
    xor.cl.landscape(x=571, step=567, pattern=3, ax=next(grid))
    xor.cl.landscape(x=571, y="random", step=567, pattern=3, ax=next(grid))
    return figure


def figure3(_: argparse.Namespace) -> Figure:
    result = clengine.run(SPECS / "figure3.yaml", set={"record.metrics": 1}).sel(seed=0)
    figure = Figure((14, 6), layout="constrained")
    grid = figure.subplots(2, result.sizes["gamma"], sharex=True)
    for column, gamma in zip(grid.T, result["gamma"].values, strict=True):
        for ax, name in zip(column, ("contrast", "loss"), strict=True):
            result.sel(gamma=gamma).cl.learning(name, ax=ax).set_title("")
            if legend := ax.get_legend():
                legend.remove()
        column[0].set(title=f"γ = {gamma:g}", xlabel="")
        column[1].set(xlabel="presentations", yscale="linear", ylim=(-0.05, 2.1))
    for row in grid:
        lows, highs = zip(*(ax.get_ylim() for ax in row), strict=True)
        for ax in row:
            ax.set_ylim(min(lows), max(highs))
            ax.label_outer()
    grid[1, 0].set_ylabel("squared error / 2")
    keys = [ax.lines[0], ax.collections[0], ax.lines[-1]]
    labels = ["mean of neighbouring presentations", "their range", "spike in the error"]
    figure.legend(keys, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def backpropagation(first: xr.Dataset, data, epochs: int) -> tuple[np.ndarray, np.ndarray]:
    """From the same weights and at the same rates, one image at a time, down the cross-entropy.

    Gives the first layer's weights, and by epoch the training loss and the test accuracy.
    """
    names = ("layer1_w", "bias_hidden_b", "layer2_w", "bias_output_b")
    w1, b1, w2, b2 = (first[name].values.copy() for name in names)
    train, test = (
        (np.asarray(s.inputs["input"], w1.dtype), np.asarray(s.targets["output"], w1.dtype))
        for s in (data.train, data.test)
    )

    def scores() -> tuple[float, float]:
        seen, unseen = (expit(expit(x @ w1 + b1) @ w2 + b2) for x, _ in (train, test))
        right = unseen.argmax(1) == test[1].argmax(1)
        return ((seen - train[1]) ** 2).sum(1).mean() / 2, right.mean()

    history, random = [scores()], np.random.default_rng(0)
    for epoch in range(epochs):
        rate = 0.05 * 0.8**epoch
        for row in random.permutation(len(train[0])):
            x, target = train[0][row], train[1][row]
            hidden = expit(x @ w1 + b1)
            error = rate * (target - expit(hidden @ w2 + b2))
            back = w2 @ error * hidden * (1 - hidden)
            w2 += np.outer(hidden, error)
            b2 += error
            w1 += np.outer(x, back)
            b1 += back
        history.append(scores())
    return w1, np.array(history)


def mnist(options: argparse.Namespace) -> Figure:
    settings = {"data.path": options.mnist} if options.mnist else {}
    checked = clengine.check(
        SPECS / "mnist.yaml", set=settings | {"record.evaluate": ["train", "test"]}
    )
    result = clengine.run(checked)
    updates = clengine.run(SPECS / "mnist_updates.yaml", set=settings)
    data, epochs = checked.job.cohorts[0].setup.data, result["epoch"].values
    weights, history = backpropagation(result.isel(snapshot=0), data, len(epochs) - 1)
    last = result.isel(snapshot=-1)
    rival = last.assign(layer1_w=last["layer1_w"].copy(data=weights))

    figure = Figure((12, 9), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=[1, 1.4])
    cost, loss, error = above.subplots(1, 3)
    runs = {
        "contrastive, falling rate": result,
        "contrastive, fixed rate": updates.sel(update="combined"),
        "two updates per image": updates.sel(update="sequential"),
    }
    for label, run in runs.items():
        later = run.isel(epoch=slice(1, None))
        cost.plot(later["epoch"], later["train_contrast"], "o-", ms=3)
        loss.plot(later["epoch"], later["train_loss"], "o-", ms=3)
        error.plot(later["epoch"], 100 * (1 - later["test_accuracy"]), "o-", ms=3, label=label)
    loss.plot(epochs[1:], history[1:, 0], "ks--", ms=3)
    error.plot(epochs[1:], 100 * (1 - history[1:, 1]), "ks--", ms=3, label="backpropagation")
    cost.set(title="Cost on the training set", ylabel="contrast")
    loss.set(title="Error on the training set", ylabel="squared error / 2")
    error.set(title="Test images in the wrong class", ylabel="%")
    for ax in (cost, loss, error):
        ax.set(xlabel="epoch", xticks=[1, 5, 10, 15])
        ax.axhline(0, color="0.7", lw=0.8, zorder=0)
    above.legend(loc="outside lower center", ncols=4, frameon=False)
    left, right = below.subplots(1, 2)
    last.cl.images("layer1_w", ax=left).set_title("First layer: contrastive, falling rate")
    rival.cl.images("layer1_w", ax=right).set_title("First layer: backpropagation")

    for name in ("train_contrast", "train_loss", "test_accuracy"):
        print(name, result[name].values[[0, 1, -1]])
    print("backpropagation: train_loss", history[-1, 0], "test_accuracy", history[-1, 1])
    ours, start = last["layer1_w"].values, result["layer1_w"].isel(snapshot=0).values
    print("root mean square of the weights", [np.sqrt((w**2).mean()) for w in (ours, weights)])
    changes = zip((ours - start).T, (weights - start).T, strict=True)
    print(
        "median correlation of a unit's changes",
        np.median([np.corrcoef(*c)[0, 1] for c in changes]),
    )
    return figure


def ising(_: argparse.Namespace) -> Figure:
    result = clengine.run(SPECS / "ising.yaml").squeeze().sel(time=slice(500, None))
    figure = Figure((13, 6), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=[2, 1])

    def exact(temperature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k = 2 / temperature
        integral = ellipk((2 * np.sinh(k) / np.cosh(k) ** 2) ** 2)
        energy = -(1 + 2 / np.pi * (2 * np.tanh(k) ** 2 - 1) * integral) / np.tanh(k)
        return energy, np.maximum(0, 1 - np.sinh(k) ** -4) ** (1 / 8)

    fine, temperatures = np.linspace(1.4, 3.6, 1000), result["temperature"].values
    found = result["trajectory_energy"] / result.sizes["spins"], result["magnetisation_v"]
    names = "energy per spin", "magnetisation"
    for k, ax in enumerate(above.subplots(1, 2)):
        ax.plot(fine, exact(fine)[k], color="0.5", label="Onsager")
        ax.plot(temperatures, found[k].mean("time"), "o", label="64 by 64")
        ax.set(xlabel="temperature", ylabel=names[k])
        print(
            names[k], "is off by", (found[k].mean("time").values - exact(temperatures)[k]).round(4)
        )
    ax.legend(frameon=False)
    for ax, temperature in zip(below.subplots(1, len(temperatures)), temperatures, strict=True):
        last = result["spins_v"].sel(temperature=temperature).isel(time=-1)
        ax.imshow(last.values.reshape(64, 64), cmap="gray", vmin=-1, vmax=1)
        ax.set(title=f"{temperature:g}", xticks=[], yticks=[])
    return figure


def digits(options: argparse.Namespace) -> Figure:
    wide = {"groups.hidden.size": 500, "energy.link.w": {"type": "normal", "std": 0.01}}
    wide |= {"learning.optimizer.rate": 0.1, "learning.epochs": 12}
    wide |= {"data.path": options.mnist} if options.mnist else {}
    network = clengine.Network(SPECS / "mnist_boltzmann.yaml", set=wide)
    network.train()
    noise = np.random.default_rng(0).integers(0, 2, (48, 500))
    drawn = network.relax({}, start={"hidden": noise}, duration=3000)
    figure = Figure((12, 4.2), layout="constrained")
    for ax, force in zip(figure.subplots(4, 12).flat, drawn.force["visible"], strict=True):
        ax.imshow(expit(force).reshape(28, 28), cmap="gray_r", vmin=0, vmax=1)
        ax.set_axis_off()
    return figure


if __name__ == "__main__":
    makers = {
        make.__name__: make for make in (readme, tutorial, pieces, figure3, mnist, ising, digits)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = [*makers, "gallery"]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    parser.add_argument("--mnist", metavar="FOLDER", help="its four files; else it is downloaded")
    parser.add_argument(
        "--results", metavar="FOLDER", help="keeps the gallery's runs for next time"
    )
    options = parser.parse_args()
    for name in set(options.names).difference(known):
        parser.error(f"there is no picture {name!r}.")
    for name in options.names or known:
        if name == "gallery":
            with TemporaryDirectory() as scratch:
                gallery.save_all(SPECS, Path(options.results or scratch), options.mnist)
        else:
            figure = makers[name](options)
            figure.savefig(HERE / f"{name}.png", dpi=90, pil_kwargs={"optimize": True})
