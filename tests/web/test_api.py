import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from PIL import Image

import foveal
from foveal.api.snapshot_cache import LoadedSnapshot, SnapshotCache
from foveal.errors import StorageError
from foveal.web.uploads import MAX_UPLOAD_BYTES
from tests.reports.decoder_faults import (
    CRASH_MARKER,
    OUT_OF_MEMORY_MARKER,
    make_faulty_decoder_environment,
)
from tests.reports.mixed_index import (
    DELETED_FILE_ID,
    HTML_MARKUP_NAME,
    SECOND_SHOT_ID,
    SIZE_BY_DUPLICATE_ID,
    SPECIAL_CHARACTERS_ID,
    decode_image,
)
from tests.support.collections import CLASS_COLORS, make_class_files, make_jpeg
from tests.support.services import wait_until
from tests.web.servers import ServerProcess, make_python_command


def get_ids(result):
    return [item["id"] for item in result["items"]]


def test_items_pages_cover_index_in_id_order(server, mixed_index):
    pages = [server.fetch_json("items", offset=offset, limit=10) for offset in (0, 10, 20, 30)]
    listed_ids = [item_id for page in pages for item_id in get_ids(page)]
    assert listed_ids == sorted(mixed_index.table()["id"].to_pylist())
    assert {page["total"] for page in pages} == {
        len(mixed_index),
        server.fetch_json("index")["items"],
    }
    assert get_ids(server.fetch_json("items", kind="shot", offset=1)) == [SECOND_SHOT_ID]
    assert server.fetch_json("items", prefix="nonexistent")["total"] == 0


@pytest.mark.parametrize("item_id", ["red/000.jpg", SPECIAL_CHARACTERS_ID, SECOND_SHOT_ID])
def test_search_by_id_matches_python_api(server, mixed_index, item_id):
    result = server.fetch_json("search", id=item_id, k=5)
    assert result["query"]["id"] == item_id
    assert get_ids(result) == mixed_index.search(id=item_id, k=5)["id"].to_pylist()
    for match in result["items"]:
        assert sum(match["contributions"].values()) == pytest.approx(match["distance"], abs=1e-4)


def test_search_by_upload_matches_python_api(server, mixed_index):
    image = make_jpeg(5, CLASS_COLORS["blue"], (300, 400))
    distances = [match["distance"] for match in server.fetch_json("search", image)["items"]]
    assert distances == pytest.approx(mixed_index.search(image)["distance"].to_pylist())


def test_concepts_rank_positives_first_and_filter_search(server):
    top_items = server.fetch_json("concepts", model="colors")["items"]
    directory_by_concept = {item["concept"]: item["id"].partition("/")[0] for item in top_items}
    assert directory_by_concept == {HTML_MARKUP_NAME: "red", "green": "green", "blue": "blue"}
    ranked_items = server.fetch_json("concept", model="colors", concept="green")["items"]
    probabilities = [item["probability"] for item in ranked_items]
    assert probabilities == sorted(probabilities, reverse=True)
    expected_ids = {item["id"] for item in ranked_items if item["probability"] >= 0.5}
    result = server.fetch_json("search", id="red/000.jpg", concept="green", k=50)
    assert set(get_ids(result)) == expected_ids


def test_duplicate_group_begins_with_item_to_keep(server):
    groups = server.fetch_json("duplicates")["groups"]
    [group] = (group for group in groups if set(get_ids(group)) == set(SIZE_BY_DUPLICATE_ID))
    assert [(item["width"], item["keep"]) for item in group["items"]] == [(256, True), (128, False)]


def test_missing_source_file_returns_uncached_placeholder(server):
    thumbnail = server.send_request("/api/picture", id=SPECIAL_CHARACTERS_ID)
    placeholder = server.send_request("/api/picture", id=DELETED_FILE_ID)
    assert decode_image(thumbnail.body).shape == (64, 80, 3)
    assert placeholder.headers["content-type"] == "image/svg+xml"
    assert placeholder.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("path", "parameters", "expected_status"),
    [
        ("search", {}, 400),
        ("search", {"id": "red/000.jpg", "k": 0}, 400),
        ("search", {"id": "red/000.jpg", "k": 10**6}, 400),
        ("search", {"id": "red/000.jpg", "concept": "purple"}, 400),
        ("search", {"id": b"\0\xff"}, 404),
        ("items", {"offset": 10**30}, 400),
        ("picture", {"id": "red/000.jpg", "layer": "../rows"}, 400),
        ("concepts", {"model": "other"}, 404),
        ("concept", {"model": "colors", "concept": "purple"}, 404),
        ("nothing", {}, 404),
    ],
)
def test_invalid_request_returns_one_line_error(server, path, parameters, expected_status):
    response = server.send_request(f"/api/{path}", **parameters)
    assert response.status == expected_status
    assert len(response.json["error"].splitlines()) == 1


def test_openapi_schema_lists_every_route(server):
    names = {"index", "items", "search", "picture", "concepts", "concept", "duplicates", "session"}
    assert set(server.fetch_json("openapi.json")["paths"]) == {f"/api/{name}" for name in names}
    assert server.send_request("/docs").status == 404


def test_invalid_upload_returns_422_with_reason(server):
    oversized_png = io.BytesIO()
    Image.new("1", (9000, 9000)).save(oversized_png, "PNG")
    expected_reason_by_body = {
        b"": "empty",
        make_jpeg(1)[:700]: "truncated",
        oversized_png.getvalue(): "64,000,000 pixels",
    }
    for body, expected_reason in expected_reason_by_body.items():
        response = server.send_request("/api/search", body)
        assert response.status == 422
        assert expected_reason in response.json["error"]


@pytest.mark.parametrize("has_content_length", [True, False])
def test_oversized_upload_is_rejected_before_its_body_is_complete(server, has_content_length):
    length = MAX_UPLOAD_BYTES + 1
    with closing(server.open_connection()) as connection:
        connection.putrequest("POST", f"/api/search?token={server.token}")
        if has_content_length:
            connection.putheader("Content-Length", length)
            connection.endheaders()
        else:
            connection.putheader("Transfer-Encoding", "chunked")
            connection.endheaders(b"%x\r\n%b\r\n" % (length, bytes(length)))
        assert connection.getresponse().status == 413


def test_decoder_fault_fails_only_the_upload_that_caused_it(mixed_index, tmp_path):
    environment = make_faulty_decoder_environment(tmp_path)
    expected_reason_by_body = {
        CRASH_MARKER: "crashed its decoder",
        OUT_OF_MEMORY_MARKER: "not enough memory",
    }
    with ServerProcess(mixed_index.stored_snapshot.root, environment=environment) as server:
        for body, expected_reason in expected_reason_by_body.items():
            response = server.send_request("/api/search", body)
            assert response.status == 422
            assert expected_reason in response.json["error"]
        assert len(server.fetch_json("search", make_jpeg(1))["items"]) == 12


def test_server_loads_new_s3_snapshot_without_failed_request(bucket, minimal_recipe):
    source, index_root = f"{bucket.url}/photos", f"{bucket.url}/index"
    foveal.index(source, index_root, recipe=minimal_recipe)
    with ServerProcess(index_root) as server, ThreadPoolExecutor(1) as executor:
        assert "not available" in server.send_request("/api/duplicates").json["error"]
        bucket.put_objects({"red/new.jpg": make_jpeg(9, CLASS_COLORS["red"])})
        indexing_future = executor.submit(foveal.index, source, index_root)
        wait_until(
            lambda: "red/new.jpg" in get_ids(server.fetch_json("search", id="red/000.jpg", k=30))
        )
        assert server.fetch_json("index")["snapshot"] == indexing_future.result().snapshot
        response = server.send_request("/api/picture", id="red/new.jpg", layer="saliency")
        assert decode_image(response.body).shape == (64, 80, 3)


def test_serve_uses_storage_options_and_returns_503_for_missing_maps(moto, minimal_recipe):
    # The default endpoint is a closed port, so only the storage options reach the bucket.
    # A shard of 72 maps has two chunks, so it is read in ranges.
    bucket, options = moto.create_bucket(make_class_files(24)), {"endpoint_url": moto.endpoint}
    index_root = f"{bucket.url}/index"
    foveal.index(
        f"{bucket.url}/photos",
        index_root,
        recipe=minimal_recipe,
        partition_size=100,
        source_options=options,
        index_options=options,
    )
    with ServerProcess(command=make_python_command(index_root, storage_options=options)) as server:
        response = server.send_request("/api/picture", id="red/023.jpg", layer="mask")
        assert decode_image(response.body).shape == (64, 80, 3)

        for key in bucket.fs.find(f"{bucket.name}/index/maps"):
            bucket.fs.rm_file(key)
        response = server.send_request("/api/picture", id="red/023.jpg", layer="mask")
        assert response.status == 503
        assert "/index/maps/" in response.json["error"]
        assert server.send_request("/api/picture", id="red/023.jpg").status == 200


def test_snapshot_cache_loads_recreated_index(index, photos, index_root, minimal_recipe, caplog):
    cache = SnapshotCache(index.stored_snapshot.root)
    with cache.refresh_periodically(0.02):
        shutil.rmtree(index_root)
        wait_until(lambda: "keeping snapshot" in caplog.text)
        assert len(cache.current.index.search(id="red/000.jpg")) == 12
        foveal.index(photos / "red", index_root, recipe=minimal_recipe)
        wait_until(lambda: len(cache.current.index) == 8)


def test_duplicates_are_computed_once_in_background_and_retried_after_storage_error(index):
    snapshot = LoadedSnapshot(index.stored_snapshot)
    resume_event, wait_results = threading.Event(), []

    def wait_and_fail():
        wait_results.append(resume_event.wait(60))
        raise StorageError("the request timed out")

    snapshot.index.duplicates = wait_and_fail
    future = snapshot.find_duplicates()
    assert snapshot.find_duplicates() is future
    assert not future.cancel()
    assert len(snapshot.index.search(id="red/000.jpg")) == 12
    resume_event.set()
    assert isinstance(future.exception(), StorageError)
    snapshot.find_duplicates().exception()
    assert wait_results == [True, True]
