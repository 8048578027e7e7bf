import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, **options)


def test_a_wheel_works_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    python(
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--wheel-dir",
        "dist",
        CHECKOUT,
    )
    (wheel,) = Path("dist").glob("clengine-*.whl")
    python("-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel)
    installed = {"env": os.environ | {"PYTHONPATH": str(site)}}
    home = python("-c", "import clengine; print(clengine.__file__)", **installed)
    assert Path(home.strip()).is_relative_to(site)
    python(site / "bin" / "clengine", "init", **installed)
    shipped = {path.name for path in (CHECKOUT / "specs").glob("*.yaml")}
    assert {path.name for path in Path("specs").glob("*.yaml")} == shipped
    checked = python(site / "bin" / "clengine", "check", "specs/oscillators.yaml", **installed)
    assert "is fine" in checked
