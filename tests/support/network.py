"""A network namespace for a test. It needs root."""

import ctypes
import os
from contextlib import contextmanager

_CLONE_NEWNET = 0x40000000


@contextmanager
def own_network():
    """For this thread, and the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:  # noqa: PTH123
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            libc.setns(home.fileno(), _CLONE_NEWNET)
