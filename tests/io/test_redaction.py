"""No secret in a URL or a storage option is accepted, printed or stored."""

import io
import json
import string
import time
import traceback

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foveal
from foveal.io.location import Location
from foveal.redaction import redact_secrets
from tests.sources.http_server import HttpServer, Route
from tests.sources.index_contents import read_failure_reasons, read_ids, write_file_list
from tests.support import command
from tests.support.collections import make_jpeg
from tests.support.services import set_s3_endpoint

SECRET = "Zq7hunter2Xw9Lk4Pm8Rt5Vb"
# Each template has the fields `host` and `name`. Requests go only to the `server` fixture.
SECRET_URL_TEMPLATES = [
    template.replace("SECRET", SECRET)
    for template in [
        "http://SECRET@{host}/{name}",
        "http://user:SECRET@{host}/{name}",
        "http://:SECRET@{host}/{name}",
        "http://user:two SECRET@{host}/{name}",
        "HTTP://SECRET@{host}/{name}",
        "ftp://me@example.com:SECRET@{host}/{name}",
        "s3://key:ab/SECRET@bucket/{name}",
        "s3://key:SECRET/cd@bucket/{name}",
        "s3://key:12/SECRET@bucket/{name}",
        "s3://key:/SECRET@bucket/{name}",
        "s3://bucket/{name}?X-Amz-Signature=SECRET",
        "http://{host}/{name}?access_token=SECRET",
        "http://{host}/{name}?api_key=SECRET",
        "http://{host}/{name}?apiKey=SECRET",
        "http://{host}/{name}?key=SECRET",
        "http://{host}/{name}?token=SECRET",
        "http://{host}/{name}?token='SECRET'",
        "http://{host}/{name}?TOKEN=SECRET",
        "http://{host}/{name}?__token__=SECRET",
        "http://{host}/{name}?width=640&signature=SECRET",
        "http://{host}/{name}?width=640&amp;sig=SECRET",
        "http://{host}/{name}?sv=2022-11-02&sp=r&sig=SECRET%3D",
        "http://{host}/{name}?X-Goog-Algorithm=GOOG4-RSA-SHA256&X-Goog-Signature=SECRET",
        "http://{host}/{name}?X-Amz-Credential=SECRET&X-Amz-Security-Token=SECRET",
        "http://{host}/{name}?AWSAccessKeyId=SECRET&Signature=SECRET&Expires=1",
        "http://{host}/{name}#access_token=SECRET",
        "http://{host}/two words/{name}?token=SECRET",
        "http://{host}/{name}?url=http%3A%2F%2Forigin%2Fa.jpg%3Ftoken%3DSECRET",
    ]
]
# A client would parse a part of these passwords as the host, so these URLs are never requested.
AMBIGUOUS_URL_TEMPLATES = [
    f"http://user:{password}@{{host}}/{{name}}" for password in (f"12#{SECRET}", f"a@b/{SECRET}")
]
URLS_WITHOUT_SECRETS = [
    "https://example.com/get?key=photos/1.jpg",
    "https://example.com/get?key=a-long-descriptive-file-name.jpg",
    "https://example.com/a.jpg?design=1&monkey=2&author=me&tokenizer=3&token=",
    "https://example.com/a.jpg?contact=me@example.com",
    "https://example.com?contact=me@example.com",
    "https://example.com/a@2x.jpg",
    "https://example.com:8443/a@2x.jpg",
    "https://example.com/10:30/a@2x.jpg",
    "https://example.com/web/2020/http://example.org:81/a@2x.jpg",
    "http://[::1]/a@2x.jpg",
    "http://[2001:db8::1]:8080/a@2x.jpg",
    "abfs://container@account.dfs.core.windows.net/a@2x.jpg",
    "sftp://user@example.com:22/a@2x.jpg",
    "s3://bucket/10:30/a@2x.jpg",
    "s3://bucket/token=1/signature=2/a.jpg",
    "s3://arn:aws:s3:us-east-1:123456789012:accesspoint/photos/a@2x.jpg",
]


@pytest.fixture
def server(monkeypatch):
    with HttpServer() as server:
        server.add_images(3)
        set_s3_endpoint(server.url, monkeypatch.setenv)
        yield server


def format_secret_urls(server, name):
    host = server.url.removeprefix("http://")
    return [template.format(host=host, name=name) for template in SECRET_URL_TEMPLATES]


def read_searchable_text(directory):
    """Return the content of all files below `directory`, with Parquet files decompressed."""
    contents = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    tables = [pq.read_table(io.BytesIO(data)) for data in contents if data.startswith(b"PAR1")]
    return repr([contents, [table.to_pylist() for table in tables]])


def assert_refused_without_secret(function, *arguments, **keywords):
    with pytest.raises(foveal.SafetyCheckError) as raised:
        function(*arguments, **keywords)
    assert SECRET not in repr(raised.value) + "".join(traceback.format_exception(raised.value))


def test_secret_url_is_refused_by_every_location_parameter(
    server, index, photos, index_root, tmp_path
):
    for url in format_secret_urls(server, "a.csv"):
        assert_refused_without_secret(foveal.index, url, tmp_path / "new-index")
        assert_refused_without_secret(foveal.index, photos, url)
        assert_refused_without_secret(foveal.index, photos, index_root, shots=url)
        assert_refused_without_secret(foveal.open, url)
        assert_refused_without_secret(index.neighbors, out=url)
        assert_refused_without_secret(index.search, url)
        assert_refused_without_secret(index.train, "model", url)
    assert server.requests == []
    assert SECRET not in read_searchable_text(tmp_path)


def test_commands_print_no_secret(server, index, photos, index_root, tmp_path):
    source, index_url, output, query, *_ = format_secret_urls(server, "a.csv")[::7]
    job_file = tmp_path / "job.toml"
    job_file.write_text(f'[index]\nsource = "{source}"\nto = "index"')
    for arguments in [
        ("index", source, "--to", tmp_path / "new-index"),
        ("index", photos, "--to", index_url),
        ("neighbors", index_root, "--out", output),
        ("search", index_root, query),
        ("run", job_file),
    ]:
        process = command.run_foveal(*arguments, status=1)
        assert "REDACTED" in process.stderr
        assert SECRET not in process.stdout + process.stderr


def test_secret_list_entry_is_reported_as_failure_and_not_stored(server, tmp_path, minimal_recipe):
    secret_urls = format_secret_urls(server, "0.jpg")
    url_list = write_file_list(tmp_path / "urls.txt", server.list_urls() + secret_urls)
    output_directory = tmp_path / "output"
    index_root = output_directory / "index"

    process = command.run_foveal("index", url_list, "--to", index_root, "--recipe", minimal_recipe)

    assert read_ids(index_root) == server.list_urls()
    reasons = read_failure_reasons(index_root).values()
    expected_lines = {f"line {number}" for number in range(4, 4 + len(secret_urls))}
    assert {reason.partition(":")[0] for reason in reasons} == expected_lines
    index = foveal.open(index_root)
    index.export(output_directory / "export.parquet")
    index.report(output_directory / "report.html")
    assert SECRET not in process.stdout + process.stderr + repr(server.requests)
    assert SECRET not in read_searchable_text(output_directory)


def test_secret_in_id_or_relative_entry_is_not_stored(server, index_root, minimal_recipe):
    rows = ["id,url", "a,0.jpg", f",1.jpg?token={SECRET}", f"http://origin/?sig={SECRET},2.jpg"]
    server.routes["/list.csv"] = Route("\n".join(rows).encode())
    server.routes[f"/1.jpg?token={SECRET}"] = Route(make_jpeg(1))
    report = foveal.index(f"{server.url}/list.csv", index_root, recipe=minimal_recipe)
    assert (report.added, report.failed) == (1, 2)
    assert SECRET not in repr(report) + read_searchable_text(index_root)


@pytest.mark.parametrize("url", URLS_WITHOUT_SECRETS)
def test_url_without_secret_is_accepted_unchanged(url):
    assert Location.from_string(url).url == url


def test_local_file_name_may_contain_query_string():
    assert Location.from_string("/mirror/a.jpg?token=1").url == "/mirror/a.jpg?token=1"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("cannot list s3://bucket: denied for me@example.com", None),
        ("cannot reach tcp://host:8786: ask admin@example.com", None),
        ("cannot read 'http://h/?sig=a': 403", "cannot read 'http://h/?sig=REDACTED': 403"),
        ("http://a:b@h/1 and http://c@i/2", "http://REDACTED@h/1 and http://REDACTED@i/2"),
    ],
)
def test_redact_secrets_keeps_rest_of_message(message, expected):
    assert redact_secrets(message) == (expected or message)


@settings(max_examples=1000)
@given(
    template=st.sampled_from(SECRET_URL_TEMPLATES + AMBIGUOUS_URL_TEMPLATES),
    host=st.sampled_from(["example.com", "example.com:8080", "[::1]:81", "bücher.example"]),
    name=st.text(string.ascii_letters + string.digits + "/@:%.+~ é", max_size=12),
    secret_suffix=st.text(string.ascii_letters + string.digits + "-_", max_size=8),
    message_template=st.sampled_from(
        ["{}", "cannot read {}: denied", "'{}'", "({}) by me@example.com"]
    ),
)
def test_redact_secrets_removes_secret_from_any_message(
    template, host, name, secret_suffix, message_template
):
    url = template.replace(SECRET, SECRET + secret_suffix).format(host=host, name=name)
    assert SECRET not in redact_secrets(message_template.format(url))
    with pytest.raises(foveal.SafetyCheckError):
        Location.from_string(url)


@pytest.mark.parametrize(
    "fragment",
    [
        *("a", ":", "@", "a:", "a@", "a_", "://", "://a:b", "://:.", "://a:b@", "http://a"),
        *("s3://a:1/", "?", "?a.", "&token", "&token=", "?key=a-", "%3Fa", "&sig=:", ";sig=;"),
    ],
)
def test_redact_secrets_runs_in_linear_time(fragment):
    # On 100,000 characters, a linear search takes milliseconds and a quadratic one many seconds.
    repetition = fragment * (100_000 // len(fragment))
    for template in ("@ = http://{}", "http://h/?{} =@", "s3://{}/ @="):
        start_seconds = time.process_time()
        redact_secrets(template.format(repetition))
        assert time.process_time() - start_seconds < 1


@pytest.mark.parametrize(
    "options",
    [
        {"key": "name", "secret": SECRET},
        {"token": SECRET},
        {"password": SECRET},
        {"account_key": SECRET},
        {"connection_string": SECRET},
        {"headers": {"X-Custom": SECRET}},
        {"client_kwargs": {"aws_secret_access_key": SECRET}},
        {"s3_additional_kwargs": {"SSECustomerKey": SECRET}},
        {"endpoint_url": f"http://user:{SECRET}@127.0.0.1:9"},
    ],
    ids=lambda options: ",".join(options),
)
def test_secret_storage_option_is_refused(photos, index_root, tmp_path, options):
    assert_refused_without_secret(foveal.index, photos, index_root, source_options=options)
    assert_refused_without_secret(foveal.index, photos, index_root, index_options=options)
    assert_refused_without_secret(foveal.open, index_root, storage_options=options)
    assert not index_root.exists()


@pytest.mark.parametrize("key", ["source_options", "index_options"])
def test_secret_storage_option_in_job_file_is_refused(photos, tmp_path, key):
    job_file = tmp_path / "job.toml"
    index_step = f'source = "photos"\nto = "index"\n{key} = {{ secret = "{SECRET}" }}'
    job_file.write_text(f'run_report = "run.json"\n[index]\n{index_step}')
    assert_refused_without_secret(foveal.run, job_file)
    job_file.unlink()
    assert SECRET not in read_searchable_text(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profle": "archive"}, "did you mean 'profile'"),
        ({"profile": json}, "must be JSON data"),
        ("archive", "must be a mapping"),
    ],
)
def test_invalid_storage_option_is_rejected(options, message):
    with pytest.raises(foveal.InvalidInputError, match=message):
        foveal.open("s3://bucket/index", storage_options=options)
