"""Checks for a plugin's own tests. Each raises `AssertionError`, which names what is off."""

from clengine.testing.activation import check_activation
from clengine.testing.backends import check_backends
from clengine.testing.field import check_field
from clengine.testing.order import check_order
from clengine.testing.term import check_term

__all__ = ["check_activation", "check_backends", "check_field", "check_order", "check_term"]
