import logging
import signal
import sys
from typing import NamedTuple

import pytest

from foveal import cli


class CommandResult(NamedTuple):
    #: The argument of SystemExit: an exit status, or the error message of a failed command.
    exit_code: int | str
    stdout: str
    stderr: str


@pytest.fixture
def command_runner(tmp_path, monkeypatch, capsys):
    """A function that runs `foveal` in this process and in `tmp_path`, so that patches apply."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    logger = logging.getLogger("foveal")
    original_level = logger.level
    monkeypatch.setattr(logger, "propagate", logger.propagate)
    monkeypatch.setattr(logging.getLogger("distributed.client"), "disabled", False)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["foveal", *map(str, arguments)])
        monkeypatch.setattr(logger, "handlers", [])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    yield run_command
    logger.setLevel(original_level)
