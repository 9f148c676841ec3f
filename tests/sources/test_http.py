"""File lists of HTTP URLs: outages, stalls, changes, redirects and large files."""

import time
from collections import Counter

import pytest

import foveal
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.sources.http_server import HttpServer, Route
from tests.sources.index_contents import read_failure_reasons, read_ids, write_file_list
from tests.support import command
from tests.support.collections import make_jpeg

IMAGE_COUNT = 4
STALL_FAULTS = "stalled headers", "stalled body", "endless body"


@pytest.fixture
def server():
    with HttpServer() as server:
        server.add_images(IMAGE_COUNT)
        yield server


@pytest.fixture
def url_list(tmp_path):
    return tmp_path / "urls.txt"


@pytest.mark.parametrize("status", [503, 500, 429, 403, 401])
def test_index_keeps_rows_during_error_status(server, url_list, index_root, minimal_recipe, status):
    foveal.index(write_file_list(url_list, server.list_urls()), index_root, recipe=minimal_recipe)
    server.routes["/0.jpg"].status = status

    report = foveal.index(url_list, index_root)

    assert (report.items, report.failed, report.retryable) == (IMAGE_COUNT, 1, 1)
    assert f"HTTP status {status}" in read_failure_reasons(index_root)[f"{server.url}/0.jpg"]
    server.routes["/0.jpg"].status = 200
    report = foveal.index(url_list, index_root)
    assert (report.unchanged, report.failed) == (IMAGE_COUNT, 0)


def test_index_command_keeps_rows_if_connection_is_refused(
    server, url_list, index_root, minimal_recipe
):
    with HttpServer() as second_server:
        second_server.add_images(2)
        urls = server.list_urls() + second_server.list_urls()
        foveal.index(write_file_list(url_list, urls), index_root, recipe=minimal_recipe)

    report = command.run_foveal_json("index", url_list, "--to", index_root, status=3)

    assert (report["removed"], report["retryable"]) == (0, 2)
    assert read_ids(index_root) == sorted(urls)


@pytest.mark.parametrize("status", [404, 410])
def test_index_removes_row_of_missing_url(server, url_list, index_root, minimal_recipe, status):
    foveal.index(write_file_list(url_list, server.list_urls()), index_root, recipe=minimal_recipe)
    server.routes["/0.jpg"].status = status
    report = foveal.index(url_list, index_root)
    assert (report.items, report.failed, report.retryable) == (IMAGE_COUNT - 1, 1, 0)


@pytest.mark.parametrize("uses_vocabulary", [False, True])
def test_index_requests_each_stalled_url_once(
    server, url_list, index_root, minimal_recipe, uses_vocabulary
):
    server.add_images(12)
    stalled_routes = {f"/{fault.replace(' ', '-')}.jpg": fault for fault in STALL_FAULTS}
    for target, fault in stalled_routes.items():
        server.routes[target] = Route(make_jpeg(99), fault=fault)
    write_file_list(url_list, server.list_urls())
    recipe = None if uses_vocabulary else minimal_recipe

    report = foveal.index(url_list, index_root, recipe=recipe, timeout=2)

    assert (report.items, report.failed, report.retryable) == (12, 3, 3)
    assert all("timed out" in reason for reason in read_failure_reasons(index_root).values())
    stalled_request_counts = Counter(
        target
        for method, target, _ in server.requests
        if target in stalled_routes and (method == "GET" or target == "/stalled-headers.jpg")
    )
    assert stalled_request_counts == dict.fromkeys(stalled_routes, 1)


@pytest.mark.parametrize("fault", STALL_FAULTS)
def test_index_stops_reading_stalled_url_after_timeout(
    server, url_list, index_root, minimal_recipe, fault
):
    foveal.index(write_file_list(url_list, server.list_urls()), index_root, recipe=minimal_recipe)
    server.routes["/0.jpg"] = Route(make_jpeg(99), fault=fault)

    start_time = time.monotonic()
    report = foveal.index(url_list, index_root, timeout=1)

    # The margin is for a busy machine. The default timeout of the HTTP client is 300 s.
    assert time.monotonic() - start_time < 20
    assert (report.items, report.retryable) == (IMAGE_COUNT, 1)


@pytest.mark.parametrize(
    ("header", "old_value", "new_value"),
    [
        ("Last-Modified", "Mon, 04 Jan 2021 10:00:00 GMT", "Tue, 05 Jan 2021 10:00:00 GMT"),
        ("ETag", '"first"', '"second"'),
    ],
)
def test_index_detects_replaced_file_of_equal_size(
    server, url_list, index_root, minimal_recipe, header, old_value, new_value
):
    old_image, new_image = (make_jpeg(seed).ljust(20_000, b"\0") for seed in (50, 51))
    server.routes["/0.jpg"] = Route(old_image, headers={header: old_value})
    foveal.index(write_file_list(url_list, server.list_urls()), index_root, recipe=minimal_recipe)
    assert foveal.index(url_list, index_root).changed == 0

    server.routes["/0.jpg"] = Route(new_image, headers={header: new_value})

    assert foveal.index(url_list, index_root).changed == 1
    assert foveal.open(index_root).search(new_image, k=1)["id"].to_pylist() == [
        f"{server.url}/0.jpg"
    ]


@pytest.mark.parametrize("head_status", [403, 404, 405, 501])
def test_index_reads_from_server_that_rejects_head(
    server, url_list, index_root, minimal_recipe, head_status
):
    server.routes["/0.jpg"].head_status = head_status
    write_file_list(url_list, server.list_urls())
    assert foveal.index(url_list, index_root, recipe=minimal_recipe).added == IMAGE_COUNT
    assert foveal.index(url_list, index_root).unchanged == IMAGE_COUNT


@pytest.mark.parametrize(
    ("listed_target", "sent_target"),
    [
        ("/resize/origin%3Aimages%2F1.jpg", "/resize/origin%3Aimages%2F1.jpg"),
        ("/get?key=photos/1.jpg&size=a%2Cb", "/get?key=photos/1.jpg&size=a%2Cb"),
        ("/image/7/", "/image/7/"),
        ("/summer café.jpg", "/summer%20caf%C3%A9.jpg"),
        ("/logo@2x.jpg#top", "/logo@2x.jpg"),
    ],
)
def test_index_sends_target_as_listed(
    server, url_list, index_root, minimal_recipe, listed_target, sent_target
):
    server.routes[sent_target] = Route(make_jpeg(50))
    write_file_list(url_list, [server.url + listed_target])
    foveal.index(url_list, index_root, recipe=minimal_recipe)
    assert read_ids(index_root) == [server.url + listed_target]


def test_index_follows_redirects(server, url_list, index_root, minimal_recipe):
    server.routes = {
        "/moved.jpg": Route(status=301, headers={"Location": "/new name.jpg"}),
        "/signed.jpg": Route(status=302, headers={"Location": "/1.jpg?sig=10%3A30%2F"}),
        "/loop.jpg": Route(status=302, headers={"Location": "/loop.jpg"}),
    }
    write_file_list(url_list, server.list_urls())
    server.routes |= {
        "/new%20name.jpg": Route(make_jpeg(0)),
        "/1.jpg?sig=10%3A30%2F": Route(make_jpeg(1)),
    }

    foveal.index(url_list, index_root, recipe=minimal_recipe)

    assert read_ids(index_root) == [f"{server.url}/moved.jpg", f"{server.url}/signed.jpg"]
    assert "too many redirects" in read_failure_reasons(index_root)[f"{server.url}/loop.jpg"]


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_index_reads_large_video(server, url_list, index_root, minimal_recipe, supports_ranges):
    # The decoder seeks past this MP4 box, which makes the file too large to prefetch.
    padding_bytes = 40 << 20
    padding = padding_bytes.to_bytes(4) + b"free" + bytes(padding_bytes - 8)
    video = (
        make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)])
        + padding
        + (8).to_bytes(4)
        + b"free"
    )
    server.routes = {"/large.mp4": Route(video, supports_ranges=supports_ranges)}

    report = foveal.index(
        write_file_list(url_list, server.list_urls()), index_root, recipe=minimal_recipe
    )

    assert (report.items, report.failed) == (2, 0)
    whole_file_request_count = server.requests.count(("GET", "/large.mp4", None))
    assert whole_file_request_count == (0 if supports_ranges else 1)


def test_index_reports_each_html_response_as_failure(server, url_list, index_root, minimal_recipe):
    page = Route(b"<!DOCTYPE html><html><body>Not available</body></html>")
    server.routes |= {"/removed/1.jpg": page, "/removed/2": page}
    write_file_list(url_list, server.list_urls())

    for report in (foveal.index(url_list, index_root, recipe=minimal_recipe) for _ in range(2)):
        assert (report.items, report.failed, report.skipped) == (IMAGE_COUNT, 2, 0)
    assert list(read_failure_reasons(index_root)) == server.list_urls()[-2:]


def test_index_reads_file_list_over_http(server, index_root, minimal_recipe):
    server.routes["/list.txt"] = Route(b"0.jpg\n1.jpg\n")
    foveal.index(f"{server.url}/list.txt", index_root, recipe=minimal_recipe)
    assert read_ids(index_root) == ["0.jpg", "1.jpg"]


def test_output_over_http_is_refused_before_any_request(server, index):
    with pytest.raises(foveal.InvalidInputError, match="read-only"):
        index.neighbors(out=f"{server.url}/neighbors.csv")
    assert server.requests == []
