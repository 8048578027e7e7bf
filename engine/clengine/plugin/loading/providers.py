"""Where a plugin comes from: loading it, and naming it when its code fails."""

import importlib.metadata
import sys
import traceback
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

from clengine.errors import RunError, SpecError
from clengine.plugin.files import Files


class Breach(Exception):
    """A plugin declares or returns something that the engine cannot use."""


@dataclass(frozen=True)
class Provider:
    """A module or file with hooks, or a class that is given by itself."""

    name: str
    module: str
    version: str = "unknown"
    distribution: str | None = None
    file: Path | None = None
    """Of one that is given as a file, and so cannot be imported."""

    @property
    def is_builtin(self) -> bool:
        return self.distribution == "clengine"

    @property
    def origin(self) -> str:
        return f"{self.distribution} {self.version}" if self.distribution else self.name

    def error(self, message: str, file: str | None = None, line: int | None = None) -> SpecError:
        place = f"{'' if file == self.name else f' at {file}'}:{line}" if file else ""
        return SpecError(message, origin=f"plugin {self.name}{place}")

    @contextmanager
    def blaming(
        self, code: object = None, hint: str = "", unless: type[Exception] = SpecError
    ) -> Iterator[None]:
        """Report a failure at the plugin's last line in the traceback, or else at its `code`."""
        try:
            yield
        except (SpecError, RunError, MemoryError, unless):
            raise
        except (Exception, SystemExit) as error:
            packages = {self.module.split(".")[0], getattr(code, "__module__", "").split(".")[0]}
            start = getattr(code, "__code__", None)
            place: tuple = (start.co_filename, start.co_firstlineno) if start else ()
            for frame, line in traceback.walk_tb(error.__traceback__):
                if frame.f_globals.get("__name__", "").split(".")[0] in packages - {"clengine"}:
                    place = (frame.f_code.co_filename, line)
            text = str(error)
            if isinstance(error, SyntaxError) and error.filename:
                place, text = (error.filename, error.lineno), error.msg
            if isinstance(error, SystemExit):
                text = "a plugin must not exit."
            if not isinstance(error, Breach):
                text = f"{type(error).__name__}: {text}".strip().removesuffix(":")
                text = f"{text.rstrip('.')}.\n{hint}" if hint else text
            raise self.error(text, *place) from error


def load(extra: Iterable[object]) -> dict[Provider, object]:
    """The installed plugins, clengine's own first, and then the `extra` ones, each once.

    A file with the module name of an installed one takes its place.
    """
    entries = {entry.value: entry for entry in importlib.metadata.entry_points(group="clengine")}
    given: dict[object, tuple[Provider, object]] = {}
    if isinstance(extra, str | Path | ModuleType | type):
        extra = [extra]
    for plugin in extra:
        if not isinstance(plugin, str | Path):
            if not (isinstance(plugin, ModuleType) and plugin.__name__ in entries):
                given[id(plugin)] = _from_object(plugin)
        elif (file := Path(plugin).resolve()) not in given:
            dotted = ".".join((*file.parent.parts, file.stem)).removesuffix(".__init__")
            twin = next((name for name in entries if dotted.endswith(f".{name}")), "")
            entries.pop(twin, None)
            given[file] = _from_file(Path(plugin), twin)
    installed = sorted(map(_from_entry, entries.values()), key=lambda each: not each[0].is_builtin)
    return dict([*installed, *given.values()])


def _from_entry(entry: importlib.metadata.EntryPoint) -> tuple[Provider, object]:
    assert entry.dist
    about = entry.dist.metadata
    provider = Provider(entry.value, entry.value.split(":")[0], about["Version"], about["Name"])
    with provider.blaming(hint=f"Repair or uninstall {provider.origin}."):
        return provider, entry.load()


def _from_object(plugin: object) -> tuple[Provider, object]:
    name = getattr(plugin, "__name__", type(plugin).__name__)
    version = str(getattr(plugin, "__version__", "unknown"))
    return Provider(name, getattr(plugin, "__module__", name), version), plugin


def _from_file(path: Path, twin: str) -> tuple[Provider, object]:
    module = ModuleType(f"clengine_plugin_{uuid.uuid4().hex}")
    module.__file__ = str(path.resolve())
    if twin:  # so that its relative imports work
        module.__package__ = twin if path.stem == "__init__" else twin.rpartition(".")[0]
    provider = Provider(str(path), module.__name__)
    if path.suffix != ".py":
        raise provider.error("expected a file that ends in .py. A package must be installed.")
    try:
        source = Files().read(path)
    except SpecError as error:
        raise provider.error(str(error)) from None
    # It is compiled here, as cached bytecode misses an edit of equal size within one second. It is
    # in sys.modules only meanwhile, so that cloudpickle sends its classes whole, and not by name.
    sys.modules[module.__name__] = module
    try:
        with provider.blaming():
            exec(compile(source, provider.name, "exec"), vars(module))
            for member in list(vars(module).values()):
                is_own = isinstance(member, type) and member.__module__ == module.__name__
                if is_own and issubclass(member, BaseModel):
                    member.model_rebuild()  # annotations in quotes are looked up in the module
    finally:
        del sys.modules[module.__name__]
    version = str(getattr(module, "__version__", "unknown"))
    return Provider(provider.name, module.__name__, version, file=path.resolve()), module
