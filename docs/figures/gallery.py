"""The small pictures of docs/gallery.md. Each is drawn from the run that the page gives for it."""

import re
import shlex
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import clengine

HERE = Path(__file__).resolve().parent
ACCURACIES = ["train_accuracy", "test_accuracy"]


def panels(name: str, result: xr.Dataset) -> list[tuple]:
    """For each panel: the selection, the method of `cl`, and that method's arguments."""
    loss, weights, graph = (result, "learning"), (result, "weights"), (result, "graph")
    match name:
        case "xor":
            return [loss, (result.isel(trace=0), "trajectories"), graph]
        case "boltzmann":
            return [loss, (result.isel(trace=0), "trajectories", "hidden")]
        case "oscillating":
            return [(result, "learning", "train_loss"), (result, "trajectories")]
        case "delayed_circle":
            return [loss, (result, "trajectories")]
        case "oscillators":
            return [loss, (result, "oscillators"), (result.isel(trace=0), "order")]
        case "lagrange":
            return [loss, (result.isel(trace=0), "trajectories"), (result, "trajectories")]
        case "winner_take_all":
            return [(result, "trajectories"), (result, "energy")]
        case "associative_memory":
            return [(result, "patterns")]
        case "iris" | "mnist_hopfield":
            return [loss, (result, "learning", ACCURACIES)]
        case "mnist_convolution":
            return [(result, "kernels"), (result, "maps"), (result, "learning", "test_accuracy")]
        case "mnist_autoencoder":
            return [(result, "patterns"), loss]
        case "directed":
            return [loss, (result, "learning", "test_accuracy")]
        case "allostery" | "transistors_xor":
            return [loss, weights, graph]
        case "auxetic":
            return [(result, "observed"), weights, graph]
    raise ValueError(f"no panels are chosen for {name}.")


def settings_by_name() -> dict[str, list[str]]:
    """The `--set` texts of each spec that the page has a small picture of."""
    page = (HERE.parent / "gallery.md").read_text("utf-8")
    commands = dict(re.findall(r"^clengine run specs/(\w+)\.yaml(.*)", page, re.M))
    names = re.findall(r"figures/gallery/(\w+)\.png", page)
    return {name: shlex.split(commands[name])[1::2] for name in names}


def save_all(specs: Path, results: Path, mnist: str | None) -> None:
    """A run that is in `results` already is not repeated."""
    for name, settings in settings_by_name().items():
        if mnist and name.startswith("mnist"):
            settings.append(f"data.path={mnist}")
        output = results / f"{name}.nc"
        spec = specs / f"{name}.yaml"
        with clengine.run(spec, set=settings, output=output, resume=output.exists()) as result:
            _save(panels(name, result), HERE / "gallery" / f"{name}.png")


def _save(chosen: list[tuple], file: Path) -> None:
    figure = Figure((12, 3.7), dpi=75, layout="constrained")
    for place, (result, method, *arguments) in enumerate(chosen, 1):
        getattr(result.cl, method)(*arguments, ax=figure.add_subplot(1, len(chosen), place))
    figure.savefig(file)
    with Image.open(file) as picture:
        small = picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(file, optimize=True)
