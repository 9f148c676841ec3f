"""The messages that commands print: flags in place of parameters, and no secrets."""

import ast
import json
import re
from pathlib import Path

import pytest
import typer.main

import foveal
from foveal.cli.app import app
from foveal.cli.messages import convert_messages, replace_parameters_with_flags
from foveal.indexing import synchronization
from foveal.progress import logger
from tests.support.collections import make_jpeg, write_files

JOB_FILE = '[index]\nsource = "photos"\nto = "index"\ndry_run = true\n'


def list_message_parameters():
    """Return the parameters that the source names in string literals and in `validate_minimum`."""
    names = {"source_options", "index_options", "storage_options"}
    for path in Path(foveal.__file__).parent.rglob("*.py"):
        source = path.read_text()
        names.update(re.findall(r'validate_minimum\(\s*"(\w+)"', source))
        nodes = list(ast.walk(ast.parse(source)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                names.update(re.findall(r"`([a-z_]+)=", str(node.value)))
    return names


def list_flags_and_arguments(command):
    names = {name for option in command.params for name in (*option.opts, option.metavar)}
    for subcommand in getattr(command, "commands", {}).values():
        names |= list_flags_and_arguments(subcommand)
    return names


def test_every_parameter_in_a_message_has_a_flag_or_argument():
    valid_names = list_flags_and_arguments(typer.main.get_command(app))
    valid_names |= {"FOVEAL_TOKEN", "a Dask client"}
    flags = {replace_parameters_with_flags(f"`{name}=`") for name in list_message_parameters()}
    assert {"--allow-removals", "--keep-days", "-k"} <= flags
    assert flags - valid_names == set()


@pytest.mark.parametrize(
    ("message", "command_name", "expected"),
    [
        ("(`dry_run=True` shows it), or `k=`.", "index", "(--dry-run shows it), or -k."),
        ("pass `kernel=poly` or `weights=`", "train", "pass --kernel poly or --weight"),
        ("pass `pin_vocabulary=False`", "index", "pass --no-pin-vocabulary"),
        ("pass `store=False`", "tune", "pass --dry-run"),
        ("the scheduler's `wait=` isn't 0", "index", "the scheduler's --wait isn't 0"),
        ("id 'a `k=3` b' needs `moved=True`", "index", "id 'a `k=3` b' needs --moved"),
        ("cannot read /x/`k=3` or `k=3`.jpg", "search", "cannot read /x/`k=3` or `k=3`.jpg"),
        ("pass `moved=True`", "run", "pass `moved = true` in the job file"),
        ("omit `recipe=`; raise `wait=`", "run", "omit `recipe` in the job file; raise --wait"),
    ],
)
def test_replace_parameters_with_flags_converts_only_parameters(message, command_name, expected):
    assert replace_parameters_with_flags(message, command_name) == expected


def test_convert_messages_covers_advice_and_step_errors():
    report = {"steps": [{"advice": ["set `like=`"], "out": "`k=`"}, {"error": "raise `top=`"}]}
    expected = {"steps": [{"advice": ["set --like"], "out": "`k=`"}, {"error": "raise --top"}]}
    assert convert_messages(report) == expected


def test_failure_reasons_name_flags_and_keep_ids(command_runner, index, photos, index_root):
    file_id = "a: `k=3` b.jpg"
    write_files(photos, {file_id: make_jpeg(1, size=(200, 200))})
    index_arguments = "index", photos, "--to", index_root, "--max-pixels", 10_000
    for arguments in (index_arguments, ("info", index_root)):
        for json_flag in ([], ["--json"]):
            text = command_runner(*arguments, *json_flag).stdout
            assert file_id in text
            assert "raise --max-pixels to" in text


def test_dry_run_reports_refusal(command_runner, index, photos, index_root, tmp_path):
    arguments = "index", photos, "--to", index_root, "--dry-run", "--include", "*.png"
    text = command_runner(*arguments).stdout
    assert "The real run would be refused: this run would remove 24" in text
    refusal = json.loads(command_runner(*arguments, "--json").stdout)["refusal"]
    assert refusal.endswith("--allow-removals")

    (tmp_path / "job.toml").write_text(JOB_FILE + 'include = ["*.png"]\n')
    text = command_runner("run", "job.toml").stdout
    assert re.search("would be refused: .*`allow_removals = true` in the job file", text)
    assert "This was a dry run" in text


def test_index_and_run_report_refit(
    command_runner, index, photos, index_root, tmp_path, monkeypatch
):
    monkeypatch.setattr(synchronization, "find_refit_reason", lambda *arguments: "of drift")
    (tmp_path / "job.toml").write_text(JOB_FILE)
    expected = "would fit the vocabulary again and extract the features of every file, because of"
    assert expected in command_runner("index", photos, "--to", index_root, "--dry-run").stdout
    assert expected in command_runner("run", "job.toml").stdout
    assert (
        "Fitted the vocabulary again" in command_runner("index", photos, "--to", index_root).stdout
    )


def test_log_lines_name_flags_and_omit_secrets(command_runner, monkeypatch):
    def log_warning(*arguments, **keywords):
        logger.warning("%s timed out; raise `timeout=`", "http://127.0.0.1/a.jpg?token=hunter2")
        return 2

    monkeypatch.setattr(foveal, "restore", log_warning)
    stderr = command_runner("restore", "index", 1).stderr
    assert stderr.endswith("a.jpg?token=REDACTED timed out; raise --timeout\n")


def test_memory_error_exits_with_one_line_message(command_runner, monkeypatch):
    def raise_memory_error(*arguments, **keywords):
        raise MemoryError("Unable to allocate 9 GiB")

    monkeypatch.setattr(foveal, "open", raise_memory_error)
    message = command_runner("info", "index").exit_code
    assert message.startswith("foveal: out of memory (Unable to allocate 9 GiB); ")
