"""The jax backend: the array code of the numpy backend, traced into one XLA program per routine."""

from clengine.backend.xla.executable import Backend

__all__ = ["Backend"]
