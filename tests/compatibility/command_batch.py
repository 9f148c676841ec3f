"""Run many `foveal` commands in one child process, so that the interpreter starts only once."""

import contextlib
import io
import json
import runpy
import shlex
import subprocess
import sys


def run_commands(commands, working_directory):
    """Run `commands` in order, assert that each exits with status 0, and return their stdouts.

    A command is a string of the arguments that follow `foveal`, in shell syntax.
    """
    process = subprocess.run(
        # The -P option keeps this file's directory off `sys.path`.
        [sys.executable, "-P", __file__, *commands],
        cwd=working_directory,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def _run_command(command):
    """Run `python -m foveal COMMAND` in this process and return its stdout."""
    sys.argv = ["foveal", *shlex.split(command)]
    stdout = io.StringIO()
    try:
        with contextlib.redirect_stdout(stdout):
            runpy.run_module("foveal", run_name="__main__")
    except SystemExit as system_exit:
        if system_exit.code:
            sys.exit(f"`foveal {command}` exited with {system_exit.code!r}\n{stdout.getvalue()}")
    return stdout.getvalue()


if __name__ == "__main__":
    print(json.dumps([_run_command(command) for command in sys.argv[1:]]))
