"""The progress bar of a run, in a terminal or in a cell of a notebook."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from clengine.running.activity import Activity

Progress = Callable[[float, float], None]
"""Is told the fraction of the run that is done, and the latest loss."""
REDRAW_SECONDS = 0.25


def is_notebook() -> bool:
    """Whether this is a Jupyter kernel. A script or a console is not, even under IPython."""
    if "IPython" not in sys.modules:
        return False
    return hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def progress_bar(name: str) -> Iterator[tuple[Progress, Activity]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TextColumn("{task.fields[activity]}"),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True))
    task = bar.add_task(name, total=1, note="", activity="starting")

    def advance(done: float, loss: float) -> None:
        bar.update(task, completed=done, note="" if math.isnan(loss) else f"mean loss {loss:.3g}")

    with _drawn_in_cell(bar) if is_notebook() else bar:
        yield advance, lambda words: bar.update(task, activity=words)
        bar.update(task, completed=1, activity="")


@contextmanager
def _drawn_in_cell(bar: Any) -> Iterator[None]:
    """rich itself would need ipywidgets, and its bar would be gone from a saved notebook."""
    from IPython.display import display

    cell = display(bar.make_tasks_table(bar.tasks), display_id=True)
    has_ended = threading.Event()

    def keep_drawing() -> None:
        is_last = False
        while not is_last:
            is_last = has_ended.wait(REDRAW_SECONDS)
            cell.update(bar.make_tasks_table(bar.tasks))

    drawing = threading.Thread(target=keep_drawing, daemon=True)
    drawing.start()
    try:
        yield
    finally:
        has_ended.set()
        drawing.join()
