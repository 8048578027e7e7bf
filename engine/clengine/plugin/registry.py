"""Finding plugins, and collecting what they declare."""

import importlib.metadata
import importlib.util
import inspect
import sys
import typing
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pluggy

from clengine.errors import SpecError, unknown
from clengine.plugin import hooks
from clengine.plugin.base import Catalogue, Plugin


@dataclass(frozen=True)
class Registry:
    catalogue: Catalogue
    versions: dict[str, str]


def discover(extra: Iterable[object] = ()) -> Registry:
    """The installed plugins, and the `extra` ones: modules, other objects or `.py` files."""
    manager = pluggy.PluginManager("clengine")
    manager.add_hookspecs(hooks)
    versions = {}
    for entry in importlib.metadata.entry_points(group="clengine"):
        with _blaming(entry.value):
            manager.register(entry.load(), entry.value)
        versions[entry.value] = entry.dist.version if entry.dist else "unknown"
    for plugin in extra:
        is_file = isinstance(plugin, str | Path)
        name = str(plugin) if is_file else getattr(plugin, "__name__", type(plugin).__name__)
        with _blaming(name):
            loaded = _import_file(Path(name)) if is_file else plugin
            manager.register(loaded, name)
        versions[name] = str(getattr(loaded, "__version__", "unknown"))
    declared = {name: hook for name, hook in vars(manager.hook).items() if hook.spec}
    for name, hook in vars(manager.hook).items():
        if name not in declared:
            owner = hook.get_hookimpls()[0].plugin_name
            raise SpecError(f"plugin {owner}: {unknown('hook', name, declared)}")
    return Registry(dict(_collect(hook) for hook in declared.values()), versions)


def _collect(hook: pluggy.HookCaller) -> tuple[str, dict[str, type[Plugin]]]:
    assert hook.spec
    (base,) = typing.get_args(typing.get_args(hook.spec.function.__annotations__["return"])[1])
    classes: dict[str, type[Plugin]] = {}
    owners: dict[str, str] = {}
    for implementation in hook.get_hookimpls():
        with _blaming(implementation.plugin_name):
            for name, declared in typing.cast(dict, implementation.function()).items():
                if not (isinstance(declared, type) and issubclass(declared, base)):
                    raise TypeError(f"{name!r} must be a subclass of {base.__name__}.")
                if inspect.isabstract(declared):
                    missing = ", ".join(sorted(vars(declared)["__abstractmethods__"]))
                    raise TypeError(f"{name!r} must define {missing}.")
                if name in classes:
                    raise ValueError(f"the {base.kind} name {name!r} is taken by {owners[name]}.")
                classes[name], owners[name] = declared, implementation.plugin_name
    return base.kind, classes


def _import_file(path: Path) -> object:
    # A name of its own, so that it replaces no module and a second run reads the file again.
    spec = importlib.util.spec_from_file_location(f"clengine_plugin_{uuid.uuid4().hex}", path)
    if spec is None or spec.loader is None:
        raise ValueError("a plugin file must end in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _blaming(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SpecError(f"plugin {plugin}: {type(error).__name__}: {error}") from error
