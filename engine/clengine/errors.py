"""Errors that a user can act on."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

Place = tuple[str | int, ...]


class Worded(str):
    """A text that names an option of the command line, with other words for a caller in Python.

    It can be the message or the origin of a fault, or the message of a `RunError`.
    """

    in_python: str

    @classmethod
    def of(cls, for_command: str, in_python: str) -> "Worded":
        text = cls(for_command)
        text.in_python = in_python
        return text

    def between(self, before: str, after: str = "") -> "Worded":
        """With these around it, for either caller."""
        return Worded.of(f"{before}{self}{after}", f"{before}{self.in_python}{after}")


PLUGIN_OPTION = Worded.of("--plugin", "'plugins'")


def _in_python(text: str) -> str:
    return text.in_python if isinstance(text, Worded) else text


@dataclass(frozen=True)
class Fault:
    """One thing wrong with the input: what, under which key, and in which file and line."""

    message: str
    place: Place = ()
    origin: str = ""

    @property
    def in_python(self) -> str:
        """What a caller in Python reads. `str` gives what the command line prints."""
        return str(Fault(_in_python(self.message), self.place, _in_python(self.origin)))

    def __str__(self) -> str:
        key = ".".join(map(str, self.place))
        where = f"{self.origin} ({key})" if self.origin and key else self.origin or key
        return f"{where}: {self.message}" if where else self.message


class SpecError(Exception):
    """Bad input, found before the run starts. The command line exits with status 2."""

    def __init__(self, message: str, *place: str | int, origin: str = "") -> None:
        super().__init__(message)
        self.faults = [Fault(message, place, origin)]

    @classmethod
    def of(cls, faults: Iterable[Fault]) -> "SpecError":
        error = cls("")
        error.faults = list(dict.fromkeys(faults))
        return error

    def __str__(self) -> str:
        return "\n".join(fault.in_python for fault in self.faults)


class RunError(Exception):
    """The run started and could not finish. The command line exits with status 1."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The dataset of what was done, if there is one."""

    @property
    def for_command(self) -> str:
        """What the command line prints. `str` gives what a caller in Python reads."""
        return str(self.args[0])

    def __str__(self) -> str:
        return _in_python(self.args[0])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. One without an output file leaves what it has as `result`."""

    def __init__(self, result: Any = None) -> None:
        super().__init__()
        self.result = result


@contextmanager
def within(*place: str | int) -> Iterator[None]:
    """Put `place` in front of the place of every fault raised inside."""
    try:
        yield
    except SpecError as error:
        error.faults = [replace(fault, place=place + fault.place) for fault in error.faults]
        raise


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The known name that `name` is probably a slip for."""
    lowered = {each.lower(): each for each in known}
    close = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    return lowered[close[0]] if close else None


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the way out."""
    choices = sorted(known)
    if close := nearest(name, choices):
        return f"unknown {kind} {name!r}. Did you mean {close!r}?"
    return f"unknown {kind} {name!r}. Available: {', '.join(choices) or 'none'}."
