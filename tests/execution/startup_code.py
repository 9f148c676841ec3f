"""Injection of code into the Python processes that a test starts."""

import os

from tests.support.collections import write_files


def make_startup_environment(directory, code):
    """Return the environment variables with which every Python process first runs `code`."""
    write_files(directory / "startup", {"sitecustomize.py": code.encode()})
    paths = str(directory / "startup"), os.environ.get("PYTHONPATH")
    # Cached bytecode could hide a second version of `code` that has the same size.
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONDONTWRITEBYTECODE": "1"}
