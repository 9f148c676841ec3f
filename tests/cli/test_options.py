"""Storage options, stored settings, `--html`, and the text of `--help`."""

import json
import shlex

import pytest
import typer
import typer.main

import foveal
from foveal.cli.app import app
from foveal.cli.options import parse_storage_options
from tests.support.collections import make_jpeg, write_files
from tests.support.services import set_s3_endpoint

CLOSED_ENDPOINT = "http://127.0.0.1:9"


def read_manifest(index_root):
    return foveal.open(index_root).stored_snapshot.manifest


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (None, None),
        ([""], {}),
        (["anon=true", "use_ssl=False"], {"anon": True, "use_ssl": False}),
        (["retries=3", "timeout=0.5"], {"retries": 3, "timeout": 0.5}),
        (['client_kwargs={"region_name": "a"}'], {"client_kwargs": {"region_name": "a"}}),
        (["a=x=y", "b=", 'c="123"', "d=NaN"], {"a": "x=y", "b": "", "c": "123", "d": "NaN"}),
    ],
)
def test_parse_storage_options_converts_json_values(texts, expected):
    assert parse_storage_options(texts, "--index-option") == expected


@pytest.mark.parametrize("text", ["hunter2", "=hunter2", "client_kwargs={hunter2"])
def test_parse_storage_options_rejects_malformed_text_without_repeating_it(text):
    with pytest.raises(typer.BadParameter, match="--index-option") as error_info:
        parse_storage_options([text], "--index-option")
    assert "hunter2" not in str(error_info.value)


def test_every_command_with_an_index_has_index_option():
    commands = dict(typer.main.get_command(app).commands)
    evaluation_commands = commands.pop("evaluate").commands
    names_without_option = {
        name
        for name, command in [*commands.items(), *evaluation_commands.items()]
        if not any("--index-option" in parameter.opts for parameter in command.params)
    }
    assert names_without_option == {"demo", "run", "saliency", "shots"}


@pytest.mark.parametrize("arguments", [["--help"], ["evaluate", "--help"]])
def test_help_truncates_no_command_summary(command_runner, arguments):
    assert "...\n" not in command_runner(*arguments).stdout.partition("Commands:")[2]


def test_storage_options_apply_to_source_and_index(
    command_runner, bucket, proxy, monkeypatch, minimal_recipe, tmp_path
):
    set_s3_endpoint(CLOSED_ENDPOINT, monkeypatch.setenv)
    endpoint = f"endpoint_url={proxy.endpoint}"
    source, index_root = f"{bucket.url}/photos", f"{bucket.url}/index"
    index_arguments = "index", source, "--to", index_root, "--index-option", endpoint

    result = command_runner(
        *index_arguments, "--source-option", endpoint, "--recipe", minimal_recipe
    )
    assert "24 added" in result.stdout
    assert "24 unchanged" in command_runner(*index_arguments).stdout
    suggested_arguments = shlex.split(result.stdout.partition("Next: foveal ")[2])
    assert command_runner(*suggested_arguments).exit_code == 0
    for arguments in (
        ("info", index_root),
        ("restore", index_root, 1),
        ("search", index_root, "--id", "red/000.jpg", "--html", f"{bucket.url}/search.html"),
        ("export", index_root, "--out", "items.parquet"),
        ("import", "items.parquet", "--to", f"{bucket.url}/copy"),
    ):
        assert command_runner(*arguments, "--index-option", endpoint).exit_code == 0
    assert bucket.fs.exists(f"{bucket.name}/search.html")


def test_secret_index_option_is_refused_by_flag_name(command_runner):
    message = command_runner("info", "index", "--index-option", "secret=hunter2").exit_code
    assert "of --index-option is a secret" in message
    assert "hunter2" not in message


def test_index_keeps_stored_options_until_they_are_cleared(
    command_runner, index, photos, index_root
):
    arguments = "index", photos, "--to", index_root
    command_runner(*arguments, "--pin-vocabulary", "--source-option", "anon=true")
    command_runner(*arguments)
    manifest = read_manifest(index_root)
    assert (manifest.pin_vocabulary, manifest.source.options) == (True, {"anon": True})

    command_runner(*arguments, "--no-pin-vocabulary", "--source-option", "")
    manifest = read_manifest(index_root)
    assert (manifest.pin_vocabulary, manifest.source.options) == (False, {})


def test_info_prints_stored_patterns(command_runner, index, photos, index_root):
    assert "patterns" not in command_runner("info", index_root).stdout
    command_runner("index", photos, "--to", index_root, "--include", "*.jpg", "--exclude", "drafts")
    text = command_runner("info", index_root).stdout
    assert "Include patterns: '*.jpg'\nExclude patterns: drafts\n" in text
    assert json.loads(command_runner("info", index_root, "--json").stdout)["exclude"] == ["drafts"]


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("search index query.html --html query.html", "is an input"),
        ("search index --id red/000.jpg --html index/rows/a.html", "is part of the index"),
        ("search index --id red/000.jpg --html labels.html/a.html", "cannot write"),
        ("search index --id red/000.jpg --html photos/red/001.jpg", ".html"),
        ("evaluate retrieval index --labels labels.html --html labels.html", "is an input"),
        ("evaluate classification index --labels labels.html --test 1 --html link.html", "input"),
        ("evaluate concepts index --model m --labels labels.html --html labels.html", "input"),
        ("evaluate saliency photos photos --html index/maps/a.html", "is part of the index"),
        ("evaluate shots video.mp4 labels.html --html labels.html", "is an input"),
    ],
)
def test_html_output_follows_overwrite_policy(
    command_runner, index, tmp_path, command, expected_message
):
    inputs = {"query.html": make_jpeg(1), "labels.html": b"id,label\nred/000.jpg,red\n"}
    write_files(tmp_path, inputs)
    (tmp_path / "link.html").symlink_to("labels.html")

    assert expected_message in command_runner(*command.split()).exit_code
    assert {name: (tmp_path / name).read_bytes() for name in inputs} == inputs
    assert not list(tmp_path.rglob("a.html"))
