"""The gallery covers the shipped specs. Its commands are too long to be run here."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "gallery.md").read_text("utf-8")


def test_every_shipped_spec_is_named_and_no_other():
    shipped = {path.name for path in (ROOT / "specs").glob("*.yaml")}
    assert set(re.findall(r"`(\w+\.yaml)`", PAGE)) == shipped


def test_each_family_has_a_picture_and_a_command_for_one_of_its_specs():
    _, *families = PAGE.split("\n## ")
    assert families
    for family in families:
        (picture,) = re.findall(r"^!\[.+\]\((.+)\)", family, re.M)
        (spec,) = re.findall(r"^clengine run specs/(\S+)", family, re.M)
        assert (ROOT / "docs" / picture).is_file()
        assert f"`{spec}`" in family
