"""Process setup for long numerical jobs."""

import ctypes
import os
import sys

from tragus._support.quiet import suppress_stderr

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def configure_allocator() -> None:
    """Stop glibc from returning freed arrays to the kernel, since the page faults take a third of training time."""
    if sys.platform == "linux":
        for option, value in ((_M_TRIM_THRESHOLD, 2**31 - 1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def get_scratch_directory() -> str:
    """Return the directory for large temporary files. The default is /var/tmp, because /tmp is often a tmpfs."""
    return os.environ.get("TMPDIR") or "/var/tmp"


def initialize_keras() -> None:
    """Import Keras and start its backend, suppressing TensorFlow's startup log."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with suppress_stderr():
        import keras

        keras.ops.zeros(1)
