"""Sources, indexes and outputs on S3, with unusual keys and injected faults."""

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foveal
from foveal import FovealError
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.sources.index_contents import read_failure_reasons, read_ids
from tests.support import command
from tests.support.collections import make_jpeg
from tests.support.proxy import Proxy
from tests.support.reference import assert_neighbors_match_reference, assert_same_contents
from tests.support.services import set_s3_endpoint


@pytest.fixture
def source_url(bucket):
    return f"{bucket.url}/photos"


@pytest.fixture
def index_url(bucket):
    return f"{bucket.url}/an index [1]?#"


def put_object(bucket, key, data, **parameters):
    """Write the object `key` with PutObject, because s3fs's path parsing alters some keys."""
    bucket.fs.call_s3("put_object", Bucket=bucket.name, Key=key, Body=data, **parameters)


def test_index_on_s3_matches_local_index(bucket, source_url, index_url, index, minimal_recipe):
    foveal.index(source_url, index_url, recipe=minimal_recipe)
    remote_index = foveal.open(index_url)
    assert_same_contents(remote_index, index)
    assert (remote_index.maps() == index.maps()).all().compute()
    query_url = f"{source_url}/red/001.jpg"
    assert remote_index.search(query_url)["uri"][0].as_py() == query_url

    bucket.put_objects(
        {"labels.csv": b"id,label\nred/000.jpg,r\nred/001.jpg,r\nblue/000.jpg,b\n"}, ""
    )
    remote_index.train("colors", f"{bucket.url}/labels.csv")
    assert remote_index.score("colors", out=f"{bucket.url}/scores/") == 48
    with pytest.raises(foveal.SafetyCheckError, match="such as labels"):
        remote_index.score("colors", out=f"{bucket.url}/labels.csv")
    remote_index.neighbors(out=f"{bucket.url}/neighbors.parquet")
    neighbors = pq.read_table(f"{bucket.name}/neighbors.parquet", filesystem=bucket.fs)
    assert_neighbors_match_reference(neighbors, index, 12)

    foveal.index(source_url, index_url, rebuild=True)
    remote_index = foveal.open(index_url)
    assert [remote_index.gc(0, 0).deleted > 0 for _ in range(2)] == [False, True]
    assert not remote_index.verify().damaged


def test_maps_reads_several_chunks_with_ranged_requests(
    bucket, source_url, index_url, minimal_recipe
):
    bucket.put_objects({f"extra/{i}.jpg": make_jpeg(i, size=(24, 32)) for i in range(110)})
    foveal.index(source_url, index_url, recipe=minimal_recipe)
    maps = foveal.open(index_url).maps()
    # A part of a shard is read by range, and the whole shard is not.
    assert (maps[-1].compute() == maps.compute()[-1]).all()
    assert 'src="data:image/svg' not in foveal.open(index_url).report().html


def test_index_reads_each_changed_object_with_one_request(
    bucket, source_url, index_url, proxy, minimal_recipe
):
    foveal.index(source_url, index_url, recipe=minimal_recipe)
    names = ["a[1].jpg", "a1.jpg", "é 🙂/e\u0301*?#%41+,'\".jpg"]
    images = {name: make_jpeg(seed) for seed, name in enumerate([*names, "red/000.jpg"])}
    bucket.put_objects(images | {"directory/": b""})
    proxy.requests.clear()

    report = foveal.index(source_url, index_url)

    assert (report.added, report.changed, report.failed) == (3, 1, 0)
    assert [method for method, target in proxy.requests if "/photos/" in target] == ["GET"] * 4
    matches = foveal.open(index_url).search([images[name] for name in names], k=1)
    assert matches["id"].to_pylist() == names


def test_index_accepts_key_with_line_break(minio_bucket, index_root, minimal_recipe):
    minio_bucket.put_objects({"two\nlines.jpg": make_jpeg(1)})  # moto cannot store such a key.
    foveal.index(f"{minio_bucket.url}/photos", index_root, recipe=minimal_recipe)
    assert foveal.open(index_root).search(make_jpeg(1), k=1)["id"].to_pylist() == ["two\nlines.jpg"]


def test_index_reports_failure_for_key_that_s3fs_would_truncate(
    bucket, source_url, index_url, minimal_recipe
):
    put_object(bucket, "photos/red/000.jpg?versionId=1.jpg", make_jpeg(1))
    report = foveal.index(source_url, index_url, recipe=minimal_recipe)
    assert (report.added, report.failed) == (24, 1)


@pytest.mark.parametrize("source_name", ["album", "album/", "album.txt"])
def test_index_ignores_empty_object_named_like_prefix(bucket, source_name, minimal_recipe):
    prefix = source_name.rstrip("/")
    bucket.put_objects({f"{prefix}/a.jpg": make_jpeg(1), prefix: b"", "index": b""}, "")
    foveal.index(f"{bucket.url}/{source_name}", f"{bucket.url}/index", recipe=minimal_recipe)
    assert read_ids(f"{bucket.url}/index") == ["a.jpg"]


def test_index_keeps_row_until_denied_object_is_readable(
    bucket, source_url, index_url, proxy, minimal_recipe
):
    foveal.index(source_url, index_url, recipe=minimal_recipe)
    first_snapshot = foveal.open(index_url)
    bucket.put_objects({"red/000.jpg": make_jpeg(1)})
    proxy.select_fault = lambda method, target: "deny" if target.endswith("red/000.jpg") else None
    assert foveal.index(source_url, index_url).retryable == 1
    assert_same_contents(foveal.open(index_url), first_snapshot)

    proxy.select_fault = lambda method, target: None
    assert foveal.index(source_url, index_url).changed == 1
    assert read_failure_reasons(index_url) == {}


def test_index_keeps_row_of_archived_object_until_restored(
    bucket, source_url, index_root, minimal_recipe
):
    foveal.index(source_url, index_root, recipe=minimal_recipe)
    first_snapshot = foveal.open(index_root)
    keys = "photos/new.jpg", "photos/red/000.jpg"
    for seed, key in enumerate(keys):
        put_object(bucket, key, make_jpeg(seed), StorageClass="GLACIER")

    report = command.run_foveal_json("index", source_url, "--to", index_root, status=0)

    assert (report["failed"], report["retryable"]) == (2, 0)
    assert all(
        "archive storage class" in text for text in read_failure_reasons(index_root).values()
    )
    assert_same_contents(foveal.open(index_root), first_snapshot)
    for key in keys:
        bucket.fs.call_s3("restore_object", Bucket=bucket.name, Key=key, RestoreRequest={"Days": 1})
    report = foveal.index(source_url, index_root)
    assert (report.added, report.changed, report.failed) == (1, 1, 0)


def test_index_retries_video_whose_stream_failed(
    bucket, source_url, index_url, proxy, minimal_recipe
):
    # This MP4 box makes the file too large to prefetch.
    padding_bytes = 40 << 20
    padding = padding_bytes.to_bytes(4) + b"free" + bytes(padding_bytes - 8)
    bucket.put_objects(
        {
            "large.mp4": make_slideshow_video([make_ellipse_image(1), make_ellipse_image(2)])
            + padding
        }
    )
    proxy.select_fault = lambda method, target: (
        "deny" if (method, target[-4:]) == ("GET", ".mp4") else None
    )
    assert foveal.index(source_url, index_url, recipe=minimal_recipe).retryable == 1
    proxy.select_fault = lambda method, target: None
    assert foveal.index(source_url, index_url).items == 26


def test_index_removes_nothing_if_listing_fails(source_url, index_url, proxy, minimal_recipe):
    foveal.index(source_url, index_url, recipe=minimal_recipe)
    proxy.select_fault = lambda method, target: (
        "deny" if "prefix=photos" in target and "max-keys" not in target else None
    )
    with pytest.raises(FovealError, match=r"cannot list .* Access Denied"):
        foveal.index(source_url, index_url, allow_removals=True)
    assert foveal.open(index_url).snapshot == 1


def test_index_refuses_server_that_ignores_conditional_writes(source_url, index_url, proxy):
    proxy.select_fault = lambda method, target: "ignore condition"
    with pytest.raises(FovealError, match="ignores conditional writes"):
        foveal.index(source_url, index_url)


@pytest.mark.parametrize("max_head_requests", [0, 2000])
@pytest.mark.parametrize("directory", ["album", "double//slash"])
def test_index_reads_objects_of_file_list(
    bucket, index_url, minimal_recipe, monkeypatch, max_head_requests, directory
):
    monkeypatch.setattr("foveal.sources.file_list._MAX_HEAD_REQUESTS", max_head_requests)
    for seed in range(2):
        put_object(bucket, f"{directory}/{seed}.jpg", make_jpeg(seed))
    entries = [f"{directory}/0.jpg", f"{bucket.url}/{directory}/1.jpg", f"{directory}/deleted.jpg"]
    bucket.put_objects({"list.txt": "\n".join(entries).encode()}, "")
    report = foveal.index(f"{bucket.url}/list.txt", index_url, recipe=minimal_recipe)
    assert (report.added, report.failed, report.retryable) == (2, 1, 0)


@pytest.mark.parametrize("fault", ["lose reply", "deny"])
def test_multipart_upload_succeeds_only_if_completed(
    minio_bucket, minio, index_root, monkeypatch, fault
):
    # An export of this table is larger than the smallest part size, which is 5 MiB.
    vectors = np.random.default_rng(0).random((6_000, 256), np.float32)
    table = pa.table({"id": [f"{i}.jpg" for i in range(len(vectors))], "gamma": list(vectors)})
    pq.write_table(table, index_root.with_name("vectors.parquet"))
    recipe = index_root.with_name("recipe.toml")
    recipe.write_text('blocks = [{ name = "gamma", descriptor = "gamma", grid = 16 }]')
    foveal.import_table(index_root.with_name("vectors.parquet"), index_root, recipe)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"default_block_size": 5 << 20})
    proxy = Proxy(minio.port)
    set_s3_endpoint(proxy.endpoint, monkeypatch.setenv)
    index, key = foveal.open(index_root), f"{minio_bucket.name}/export.parquet"
    index.export(f"s3://{key}")  # An earlier object must not be mistaken for the new one.
    pending_faults = [fault]

    def fail_first_completion(method, target):
        return (
            pending_faults.pop()
            if pending_faults and method == "POST" and "uploadId=" in target
            else None
        )

    proxy.select_fault = fail_first_completion
    if fault == "deny":
        with pytest.raises(FovealError, match="cannot write"):
            index.export(f"s3://{key}")
    else:
        assert index.export(f"s3://{key}") == len(vectors)
    proxy.close()
    assert not pending_faults
    assert pq.read_table(key, filesystem=minio_bucket.fs).num_rows == len(vectors)
