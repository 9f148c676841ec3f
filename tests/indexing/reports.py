"""Helpers that extract the counts, ids and failures of an indexing run for assertions."""

import foveal

_FILE_COUNT_KEYS = "added", "changed", "removed", "unchanged", "failed", "skipped"


def get_file_counts(report):
    """Return the nonzero file counts of an IndexReport."""
    return {key: getattr(report, key) for key in _FILE_COUNT_KEYS if getattr(report, key)}


def read_ids(index_root):
    return sorted(foveal.open(index_root).table()["id"].to_pylist())


def read_failure_reasons(index_root):
    return {
        failure["id"]: failure["reason"] for failure in foveal.open(index_root).info()["failures"]
    }
