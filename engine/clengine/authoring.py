"""What a user starts from when writing specs."""

import importlib.resources
from pathlib import Path


def init(folder: str | Path = "specs") -> dict[Path, bool]:
    """Write the shipped specs. Returns each path, and False if it was there already and is kept."""
    checkout = Path(__file__).parents[2]
    is_editable = (checkout / "engine" / "clengine").is_dir() and (checkout / "specs").is_dir()
    shipped = checkout / "specs" if is_editable else importlib.resources.files("clengine_specs")
    Path(folder).mkdir(parents=True, exist_ok=True)
    written = {}
    for source in sorted((each for each in shipped.iterdir() if each.is_file()), key=str):
        path = Path(folder) / source.name
        written[path] = not path.exists()
        if written[path]:
            path.write_bytes(source.read_bytes())
    return written
