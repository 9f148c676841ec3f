import os
import re

import pytest

from foveal.web.access_control import AccessPolicy
from foveal.web.server import _format_url
from tests.support.command import run_foveal
from tests.web.servers import ServerProcess, make_python_command

TOKEN = "a-dummy-token-for-tests"


@pytest.mark.parametrize(
    ("host", "is_allowed"),
    [
        ("localhost:8000", True),
        ("127.0.0.1", True),
        ("[::1]:8000", True),
        ("Photos.example", True),
        ("192.0.2.1:8000", True),
        ("other.example", False),
        ("localhost.other.example", False),
        ("127.0.0.1.other.example", False),
        ("other.example@localhost", False),
        ("", False),
    ],
)
def test_policy_allows_only_ip_addresses_and_listed_names(host, is_allowed):
    assert AccessPolicy(TOKEN, ["photos.example"]).is_allowed_host(host) == is_allowed


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_server_rejects_other_hosts_and_origins(server, headers):
    headers = headers | server.authorization_header
    assert server.send_request("/api/items", headers=headers).status == 403
    assert server.send_request("/api/search", b"x", headers).status == 403


@pytest.mark.parametrize("path", ["/", "/static/page.js", "/api/index", "/nothing"])
def test_every_response_has_security_headers(server, path):
    headers = server.send_request(path).headers
    assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert headers["x-content-type-options"] == "nosniff"
    assert "access-control-allow-origin" not in headers


def test_server_does_not_treat_id_as_path_or_url(server, mixed_index):
    absolute_path = f"{mixed_index.stored_snapshot.manifest.source.url}/red/000.jpg"
    for item_id in absolute_path, "red/../red/000.jpg", "../labels.csv", "blue/empty.jpg":
        assert server.send_request("/api/picture", id=item_id).status == 404
    url = f"{server.base_url}api/picture?id=red/000.jpg"
    assert server.send_request("/api/search", id=url).status == 404
    assert server.send_request("/static/../app.py").status == 404


@pytest.mark.parametrize(
    ("token", "expected_message"), [("short", "16 or more"), ("", "does not exist")]
)
def test_serve_rejects_short_token_and_missing_index(tmp_path, token, expected_message):
    environment = os.environ | {"FOVEAL_TOKEN": token}
    process = run_foveal("serve", tmp_path / "none", "--port", 0, status=1, env=environment)
    assert expected_message in process.stderr


def test_serve_reports_port_in_use(server, mixed_index):
    process = run_foveal("serve", mixed_index.stored_snapshot.root, "--port", server.port, status=1)
    assert f"port {server.port}: Address already in use" in process.stderr


def test_every_route_requires_generated_token(server):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{48}", server.printed_url)
    api_paths = server.fetch_json("openapi.json")["paths"]
    requests = [("/", "get"), ("/api/openapi.json", "get")]
    requests += [(path, method) for path, methods in api_paths.items() for method in methods]
    for path, method in requests:
        body = b"" if method == "post" else None
        for parameters in {}, {"token": ""}, {"token": server.token[:-1] + "é"}:
            response = server.send_request(path, body, {}, **parameters)
            assert (response.status, response.headers["www-authenticate"]) == (401, "Bearer")
            assert "set-cookie" not in response.headers


def test_token_parameter_authenticates_api_request(server):
    assert server.send_request("/api/items", headers={}, token=server.token).status == 200


def test_printed_url_sets_session_cookie(server):
    response = server.send_request("/", headers={}, token=server.token)
    cookie, *attributes = response.headers["set-cookie"].split("; ")
    assert response.status == 200
    assert {"HttpOnly", "SameSite=strict"} <= set(attributes)
    assert "Secure" not in attributes
    assert server.token not in cookie
    assert server.send_request("/api/index", headers={"Cookie": cookie}).status == 200
    assert server.log.count(server.token) == 1

    proxied = server.send_request("/", headers={"X-Forwarded-Proto": "https"}, token=server.token)
    assert "Secure" in proxied.headers["set-cookie"].split("; ")


def test_python_serve_prints_new_token_without_logging(server, mixed_index):
    command = make_python_command(mixed_index.stored_snapshot.root, allow_hosts=["photos.example"])
    with ServerProcess(command=command) as python_server:
        assert python_server.token not in ("", server.token)
        headers = python_server.authorization_header | {"Host": "photos.example"}
        assert python_server.send_request("/api/index", headers=headers).status == 200


def test_python_serve_does_not_print_token_argument(mixed_index):
    with ServerProcess(
        command=make_python_command(mixed_index.stored_snapshot.root, token=TOKEN)
    ) as server:
        assert server.send_request("/api/index", headers={}, token=TOKEN).status == 200
        assert TOKEN not in server.log


@pytest.mark.parametrize(
    ("host", "expected_host"),
    [("0.0.0.0", "127.0.0.1"), ("::", "[::1]"), ("photos.example", "photos.example")],
)
def test_printed_url_replaces_wildcard_address(host, expected_host):
    assert _format_url(host, 8000, TOKEN) == f"http://{expected_host}:8000/?token={TOKEN}"


def test_token_from_environment_is_required_and_never_printed(mixed_index):
    with ServerProcess(
        mixed_index.stored_snapshot.root, environment={"FOVEAL_TOKEN": TOKEN}
    ) as server:
        for headers in {}, {"Authorization": f"Bearer {TOKEN}é"}, {"Authorization": "Bearer"}:
            for path in "/", "/api/index", "/api/picture", "/api/openapi.json":
                assert server.send_request(path, headers=headers).status == 401
            assert server.send_request("/api/session", b"", headers).status == 401
        assert server.send_request("/static/../api/index", headers={}).status == 404
        assert server.send_request("/api/index").status == 200
        cookie, *attributes = (
            server.send_request("/api/session", b"").headers["set-cookie"].split("; ")
        )
        assert {"HttpOnly", "SameSite=strict"} <= set(attributes)
        assert server.send_request("/api/index", headers={"Cookie": cookie}).status == 200
        assert TOKEN not in cookie + server.log
