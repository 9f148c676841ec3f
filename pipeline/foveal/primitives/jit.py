"""Decorators that compile a function with Numba.

Numba invalidates a cached kernel only when the file that defines it changes. A kernel must
therefore call only kernels of the same file.
"""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and cache the machine code on disk.

    The kernel releases the GIL. The compiler may reorder floating-point sums, but infinities and
    NaNs keep their IEEE semantics.
    """
    return _compile_function(function, {"contract", "reassoc", "nsz", "arcp"})


def ordered_kernel(function: Function) -> Function:
    """Compile `function` as `kernel` does, but preserve the order of floating-point operations.

    Use it where reordering could cause an overflow or break an exact tie.
    """
    return _compile_function(function, {"contract"})


def _compile_function(function: Function, fastmath_flags: set[str]) -> Function:
    njit = partial(numba.njit, nogil=True, error_model="numpy", fastmath=fastmath_flags)
    try:
        return cast(Function, njit(cache=True)(function))
    except RuntimeError:  # Neither the installation nor the user's cache directory is writable.
        return cast(Function, njit(cache=False)(function))


class _CompilationListener(event.Listener):
    """Logs a notice when Numba first compiles a Foveal kernel, to explain the delay."""

    def on_start(self, event: event.Event) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("foveal."):
            _log_notice_once()

    def on_end(self, event: event.Event) -> None:
        pass


@cache
def _log_notice_once() -> None:
    logging.getLogger("foveal").warning("Compiling kernels; this happens once per installation.")


event.register("numba:compile", _CompilationListener())
