"""A network that is live in Python: its caller decides what is held, and when it learns.

`live.py` has the class. It keeps the weights and the rule's memory as plain arrays, and hands
them to the drivers of `running/`, which run the same kernels as a sweep does.
"""

from clengine.network.live import Network
from clengine.network.state import State

__all__ = ["Network", "State"]
