"""Runs the `foveal` command in a subprocess."""

import json
import subprocess
import sys

FOVEAL_COMMAND = [sys.executable, "-m", "foveal"]


def run_foveal(*arguments, status=0, **options):
    """Run the command, and assert that it exits with `status` and prints no traceback."""
    process = subprocess.run(
        [*FOVEAL_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process


def run_foveal_json(*arguments, **options):
    return json.loads(run_foveal(*arguments, "--json", **options).stdout)
