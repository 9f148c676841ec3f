"""Helpers that write file lists and read back what an index contains."""

import foveal


def write_file_list(path, entries):
    path.write_text("".join(f"{entry}\n" for entry in entries))
    return path


def read_ids(index_location):
    return sorted(foveal.open(index_location).table(["id"])["id"].to_pylist())


def read_failure_reasons(index_location):
    """Return the reason of each failure in the latest snapshot, by id."""
    failures = foveal.open(index_location).info()["failures"]
    return {failure["id"]: failure["reason"] for failure in failures}
