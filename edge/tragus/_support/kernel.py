"""Declares the functions that hatch_build.py compiles with Numba, and checks every call into the compiled code.

A kernel is called only by other kernels, and an entry point is called from Python. Neither allocates on the heap:
results go into arrays that the caller passes, and temporaries come from `allocate_scratch`.
"""

import platform
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from operator import is_
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from tragus._support.kernel_manifest import find_stale_file
from tragus.errors import InstallationError

Function = TypeVar("Function", bound=Callable[..., Any])
Record: TypeAlias = Any  # one element of a structured array, whose fields are attributes inside a kernel

_X86_64_V3_NAMES = {"X86_V3", "AVX2"}  # NumPy's name for that instruction set, from version 2.4 on and before it
_RECORD_ALIGNMENT_BYTES = 8
_REBUILD_ADVICE = "run `make` in the checkout, or install Tragus again"


class Dimension(NamedTuple):
    """An axis of variable length. It has the same length in every argument of one call."""

    name: str
    min_length: int
    max_length: int


class ArraySpec:
    """The dtype and shape of an entry point's argument, which must also be aligned, writable and C-contiguous."""

    def __init__(self, dtype: DTypeLike, *shape: int | Dimension) -> None:
        self.dtype = np.dtype(dtype)
        self.shape = shape

    def check_array(self, name: str, array: object, lengths: dict[Dimension, int]) -> None:
        """Raise unless `array` matches. `lengths` collects the variable lengths of the call's arguments."""
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError(f"{name} must be an array of {self.dtype}, not {getattr(array, 'dtype', type(array))}")
        if array.ndim != len(self.shape):
            raise ValueError(f"{name} must have {len(self.shape)} axes, not the shape {array.shape}")
        for length, axis in zip(array.shape, self.shape, strict=True):
            expected = axis
            if isinstance(axis, Dimension):
                expected = lengths.setdefault(axis, min(max(length, axis.min_length), axis.max_length))
            if length != expected:
                raise ValueError(f"{name} has the shape {array.shape}, which does not match {self.shape}")
        # NumPy calls a packed record aligned at any address.
        is_record_unaligned = self.dtype.names and array.ctypes.data % _RECORD_ALIGNMENT_BYTES
        if is_record_unaligned or not array.flags.carray:
            raise ValueError(f"{name} must be aligned, writable and C-contiguous")


def kernel(function: Function) -> Function:
    """Mark `function` as callable from compiled code. Python still calls it uncompiled."""
    return function


def entry_point(**specs: ArraySpec) -> Callable[[Function], Function]:
    """Replace a function by its compiled version, behind a check of its arguments.

    `specs` describes the leading parameters, which are arrays. The rest are annotated `bool`, `int` or `float`.
    """
    array_count = len(specs)

    def decorate(function: Function) -> Function:
        compiled: Any = None
        checked: tuple[object, ...] = (object(),) * array_count

        @wraps(function)
        def call_compiled(*arguments: Any) -> Any:
            nonlocal compiled, checked
            # A streaming stage passes the same arrays at every block, and comparing identities is 10 times cheaper.
            if not (compiled and all(map(is_, arguments, checked))):
                lengths: dict[Dimension, int] = {}
                for (name, spec), argument in zip(specs.items(), arguments[:array_count], strict=True):
                    spec.check_array(name, argument, lengths)
                compiled = getattr(load_extension(), get_symbol_name(function))
                checked = arguments[:array_count]
            return compiled(*arguments)

        vars(call_compiled)["specs"] = specs
        return cast(Function, call_compiled)

    return decorate


def copy_entry_point(function: Function) -> Function:
    """Return a copy that remembers its own checked arrays, for a stage whose instances are called in turn."""
    attributes = vars(function)
    return entry_point(**attributes["specs"])(attributes["__wrapped__"])


def allocate_scratch(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate an uninitialized array on the kernel's stack. Never return it, nor call this in a loop."""
    return np.empty(shape, dtype)


def get_bit_length(value: Any) -> int:
    """Return the position of the highest set bit of a non-negative int64, counting from 1."""
    return int(value).bit_length()


def get_symbol_name(function: Callable[..., Any]) -> str:
    """Return the name under which the extension exports an entry point."""
    return f"{function.__module__}.{function.__name__}".replace(".", "_")


@cache
def load_extension() -> ModuleType:
    """Import the compiled kernels, or raise `InstallationError` if they cannot be used."""
    if stale_path := find_stale_file():
        raise InstallationError(f"{stale_path} is missing or newer than the compiled kernels; {_REBUILD_ADVICE}")
    if platform.machine() == "x86_64" and _X86_64_V3_NAMES.isdisjoint(_list_simd_extensions()):
        raise InstallationError("this CPU lacks AVX2; on x86-64, Tragus needs the x86-64-v3 instruction set")
    try:
        return import_module("tragus._support._kernels")
    except ImportError as error:
        raise InstallationError(f"the compiled kernels do not load ({error}); {_REBUILD_ADVICE}") from error


def _list_simd_extensions() -> list[str]:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", ()), *extensions.get("found", ())]
