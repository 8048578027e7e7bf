"""Collecting what the plugins declare."""

import inspect
import sys
import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pluggy
from pydantic.alias_generators import to_snake

from clengine.errors import unknown
from clengine.plugin import hooks
from clengine.plugin.base import Catalogue, Plugin
from clengine.plugin.loading import providers
from clengine.plugin.loading.providers import Breach, Provider

Declaration = tuple[type[Plugin], str, type[Plugin]]
"""The base class of a kind, the name that a spec gives as `type`, and the class."""


@dataclass(frozen=True)
class Registry:
    catalogue: Catalogue
    versions: dict[str, str]
    sources: dict[tuple[str, str], Path]
    """By kind and type name: the file that defines a class that is not clengine's own."""
    providers: dict[tuple[str, str], Provider]
    """By kind and type name."""


class Listed(NamedTuple):
    kind: str
    name: str
    description: str
    origin: str
    """A distribution and its version, or a file, a module or a class."""


def plugins(extra: Iterable[object] = ()) -> list[Listed]:
    """Every type that a spec can name. `extra` are further plugins, as for `run`."""
    registry = discover(extra)
    return [
        Listed(kind, name, _description(classes[name]), registry.providers[kind, name].origin)
        for kind, classes in registry.catalogue.items()
        for name in sorted(classes)
    ]


def _description(declared: type[Plugin]) -> str:
    """The first sentence of its own docstring, or else its formula."""
    text = declared.__doc__ or getattr(declared, "energy", "") or getattr(declared, "function", "")
    sentence, stop, _ = " ".join(text.strip().split("\n\n")[0].split()).partition(". ")
    return sentence + stop.strip()


def discover(extra: Iterable[object] = ()) -> Registry:
    """The installed plugins, and the `extra` ones: classes, modules, other objects or files."""
    catalogue: dict[str, dict[str, type[Plugin]]] = {b.kind: {} for b in hooks.bases().values()}
    registry = Registry(catalogue, {}, {}, {})
    for provider, plugin in providers.load(extra).items():
        registry.versions[provider.name] = provider.version
        for base, name, declared in _declarations(provider, plugin):
            if owner := registry.providers.get((base.kind, name)):
                raise provider.error(f"the {base.kind} name {name!r} is taken by {owner.name}.")
            if not provider.is_builtin:
                from clengine.plugin.loading.guard import guarded

                # A script's class is known by its definition, so the rest of the script may change.
                is_of_script = declared is plugin and declared.__module__ == "__main__"
                if not is_of_script and (source := _source(provider, declared)):
                    registry.sources[base.kind, name] = source
                declared = guarded(declared, provider)
            catalogue[base.kind][name], registry.providers[base.kind, name] = declared, provider
    return registry


def _declarations(provider: Provider, plugin: object) -> Iterable[Declaration]:
    """A class that is given by itself is named in snake case: `DoubleWell` is `double_well`."""
    for base in hooks.bases().values():
        if isinstance(plugin, base):
            raise provider.error(
                "this is an instance. Give its class, and its options in the spec."
            )
        if isinstance(plugin, type) and issubclass(plugin, base):
            return [(base, to_snake(plugin.__name__), plugin)]
    return _from_hooks(provider, plugin)


def _from_hooks(provider: Provider, plugin: object) -> Iterator[Declaration]:
    manager, bases = pluggy.PluginManager("clengine"), hooks.bases()
    manager.add_hookspecs(hooks)
    with provider.blaming():
        manager.register(plugin, provider.name)
    found = {hook.name: hook.get_hookimpls() for hook in manager.get_hookcallers(plugin) or ()}
    for name in (name for name in dir(plugin) if name.startswith("clengine_")):
        if inspect.isroutine(function := getattr(plugin, name)) and name not in found:
            with provider.blaming(function):
                raise Breach(f"put @hookimpl, from clengine.plugin, above {name}.")
    if not found and isinstance(plugin, type):
        kinds = ", ".join(base.__name__ for base in bases.values())
        raise provider.error(f"it has no hook, and is a subclass of none of {kinds}.")
    if not found:
        raise provider.error(f"it has no hook. Define one under @hookimpl: {', '.join(bases)}.")
    for hook, function in ((hook, i.function) for hook, each in found.items() for i in each):
        with provider.blaming(function):
            if hook not in bases:
                raise Breach(unknown("hook", hook, bases))
            classes = _checked(hook, bases[hook], function())
        yield from ((bases[hook], name, declared) for name, declared in classes.items())


def _checked(hook: str, base: type[Plugin], classes: typing.Any) -> dict[str, type[Plugin]]:
    if not isinstance(classes, dict) or not all(isinstance(name, str) for name in classes):
        raise Breach(f"{hook} must return a dict of names and classes, not {classes!r:.60}.")
    for name, declared in classes.items():
        if not (isinstance(declared, type) and issubclass(declared, base)):
            raise Breach(f"{name!r} must be a subclass of {base.__name__}, not {declared!r:.80}.")
    return classes


def _source(provider: Provider, declared: type) -> Path | None:
    if provider.file and declared.__module__ == provider.module:
        return provider.file
    file = getattr(sys.modules.get(declared.__module__), "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() else None
