"""Measures the wall time of a command, and the CPU time and memory of all of its processes.

Run as a script, this module is the supervisor process that `measure_command` starts.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

FOVEAL_COMMAND = sys.executable, "-m", "foveal"
_PR_SET_CHILD_SUBREAPER = 36
_MAX_ERROR_CHARACTERS = 3000
# `ru_maxrss` is in KiB on Linux and in bytes on macOS.
_RSS_UNITS_PER_MIB = 1024 if sys.platform == "linux" else 1024**2


class Measurement(NamedTuple):
    #: The seconds until the command's main process exited.
    wall_seconds: float
    #: The user and system CPU seconds of all processes.
    cpu_seconds: float
    #: The peak resident memory of the largest single process.
    peak_mib: float
    #: The command's standard output.
    output: str


def measure_command(*command, env=None):
    """Run `command` with the additional environment variables `env`, and return a Measurement.

    The command runs under a new supervisor process, which adopts its orphaned descendants so that
    their resource usage is counted too. A nonzero exit status raises RuntimeError.
    """
    with tempfile.TemporaryFile("w+") as output_file:
        supervisor = subprocess.run(
            [sys.executable, "-I", "-S", __file__, str(output_file.fileno()), *map(str, command)],
            pass_fds=[output_file.fileno()],
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )
        if supervisor.returncode:
            raise RuntimeError(f"{command} failed:\n{supervisor.stderr[-_MAX_ERROR_CHARACTERS:]}")
        output_file.seek(0)
        return Measurement(*map(float, supervisor.stdout.split()), output_file.read())


def measure_foveal(*arguments, env=None):
    """Measure the `foveal` command with `arguments`; see `measure_command`."""
    return measure_command(*FOVEAL_COMMAND, *arguments, env=env)


def _supervise_command(output_descriptor, command):
    """Run `command`, print its wall seconds, CPU seconds and peak MiB, and exit."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=output_descriptor)
    _, wait_status, main_usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - start_time
    usages = [main_usage]
    with suppress(ChildProcessError):  # It is raised when no orphan remains.
        while True:
            usages.append(os.wait3(0)[2])
    cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    peak_mib = max(usage.ru_maxrss for usage in usages) / _RSS_UNITS_PER_MIB
    print(wall_seconds, cpu_seconds, peak_mib, flush=True)
    os._exit(1 if wait_status else 0)


if __name__ == "__main__":
    _supervise_command(int(sys.argv[1]), sys.argv[2:])
