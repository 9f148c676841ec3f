"""Injection of another writer or of an interruption into an operation."""

from contextlib import contextmanager

import pytest

from foveal.extraction import file_decoder
from foveal.indexing import segments, synchronization

#: The function with which an indexing run starts each phase. Extraction has one call per partition.
INDEXING_PHASES = {
    "extract": (file_decoder, "run_isolated"),
    "merge": (segments, "merge_segments"),
    "commit": (synchronization, "_commit_draft"),
}


@contextmanager
def inject_before_call(owner, function_name, action, call_number=1):
    """Run `action` before call `call_number` of a function. Yield the arguments of all calls."""
    function, calls = getattr(owner, function_name), []

    def call_after_action(*arguments):
        calls.append(arguments)
        if len(calls) == call_number:
            action()
        return function(*arguments)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(owner, function_name, call_after_action)
        yield calls


def raise_interrupt():
    raise KeyboardInterrupt
