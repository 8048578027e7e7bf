"""What every process that clengine starts does first."""

import os
import signal
import threading
import time
from contextlib import suppress


def follow(parent: int) -> None:
    """Leave Ctrl-C to the process `parent`, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(pid: int) -> None:
    """`os.getppid` would not tell: on Windows it never changes, and may be that of a launcher."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
