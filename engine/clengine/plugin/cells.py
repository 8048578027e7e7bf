"""What the text in one cell of a table stands for."""

import math
import re

from clengine.plugin.numeric import open_bound_hint

GAP = re.compile(r"[-+−]?\.?(nan|inf(inity)?)|n/?a|<na>|null|none|#.*[!?]|#n/a|[-?~]", re.I)
"""Text that stands in the place of a number. Unlike a word, it is no sign of a header."""
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,234, whose mark may set off decimals or thousands."""
THOUSANDS = re.compile(r"[-+−]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
INFINITY = re.compile(r"([-+−]?)\.?inf(inity)?", re.I)


class NotANumber(ValueError):
    """A cell has text. Where names are allowed too, it may be one."""


def number(cell: str) -> float | None:
    """The finite number in it. A comma is taken as a decimal mark."""
    if "_" in cell:  # float would read the label 1_2 as 12
        return None
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def is_open_bound(cell: str, null: float) -> bool:
    """Whether it says null, or the infinity that `null` stands for."""
    if infinity := INFINITY.fullmatch(cell):
        is_negative = infinity[1] in ("-", "−")
        return is_negative == (null < 0)
    return cell.lower() in ("null", "none", "~")


def is_numeral(cell: str) -> bool:
    """Whether it is meant as a number, even if it is not written as one may be."""
    if number(cell) is not None or cell == "null":
        return True
    return bool(THOUSANDS.fullmatch(cell) or INFINITY.fullmatch(cell))


def is_word(cell: str) -> bool:
    return bool(cell) and not is_numeral(cell) and not GAP.fullmatch(cell)


def why_no_number(cell: str, null: float | None = None) -> str:
    if THOUSANDS.fullmatch(cell):
        return f"write {cell!r} without its thousands separator."
    reason = f"{cell!r} is not a number." if cell else "the cell is blank."
    return reason + open_bound_hint(null)
