"""Parsing of locations, and their file operations on disk and on S3."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from foveal.errors import InvalidInputError, NotFoundError, StorageError
from foveal.io.location import Location
from tests.support.services import set_s3_endpoint


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    if request.param == "disk":
        return Location.from_string(tmp_path / "a [1] #?")
    return Location.from_string(request.getfixturevalue("bucket").url + "/a [1] #?")


def list_files(directory):
    return [file for batch in directory.walk() for file in batch]


@pytest.mark.parametrize("fixture_name", ["tmp_path", "minio_bucket"])
def test_create_exclusive_succeeds_for_exactly_one_concurrent_writer(request, fixture_name):
    storage = request.getfixturevalue(fixture_name)
    directory = Location.from_string(getattr(storage, "url", storage))
    contents = [bytes([writer_number]) * 999 for writer_number in range(8)]
    with ThreadPoolExecutor(8) as executor:
        for i in range(25):
            results = list(executor.map((directory / str(i)).create_exclusive, contents))
            assert results.count(True) == 1
            assert (directory / str(i)).read_bytes() == contents[results.index(True)]


def test_create_exclusive_succeeds_after_lost_reply(bucket, proxy):
    faults = iter(["lose reply"])
    proxy.select_fault = lambda method, target: next(faults, None) if method == "PUT" else None
    assert Location(f"{bucket.url}/key").create_exclusive(b"content")
    assert [method for method, _ in proxy.requests].count("PUT") > 1


def test_location_does_not_expand_globs(directory):
    (directory / "a1.jpg").write_bytes(b"unbracketed")
    (directory / "a[1].jpg").write_bytes(b"bracketed")
    assert (directory / "a[1].jpg").read_bytes() == b"bracketed"
    (directory / "a[1].jpg").move_to(directory / "b[1].jpg")
    assert sorted(directory.list_names()) == ["a1.jpg", "b[1].jpg"]
    (directory / "b[1].jpg").delete()
    assert directory.list_names() == ["a1.jpg"]


def test_open_writer_keeps_old_file_and_propagates_caller_error(directory):
    (directory / "out").write_bytes(b"old")

    def fail_during_write():
        with (directory / "out").open_writer() as file:
            file.write(b"new")
            raise KeyError

    with pytest.raises(KeyError):
        fail_during_write()
    assert (directory / "out").read_bytes() == b"old"
    assert directory.list_names() == ["out"]


def test_open_writer_raises_storage_error_if_denied(bucket, proxy):
    proxy.select_fault = lambda method, target: "deny"
    with pytest.raises(StorageError, match=r"cannot write .*/key: Access Denied"):
        Location(f"{bucket.url}/key").write_bytes(b"content")


@pytest.mark.parametrize(("start", "end"), [(0, 4), (3, 7), (6, None), (-4, None), (8, 100)])
def test_read_bytes_selects_same_range_as_slice(directory, start, end):
    content = b"0123456789"
    (directory / "digits").write_bytes(content)
    assert (directory / "digits").read_bytes(start, end) == content[start:end]


def test_read_bytes_sends_one_request(bucket, proxy):
    Location(f"{bucket.url}/photos/red/000.jpg").read_bytes()
    assert len(proxy.requests) == 1


def test_list_names_shows_object_of_another_writer(bucket):
    directory = Location(f"{bucket.url}/photos")
    assert "new" not in directory.list_names()
    bucket.put_objects({"new": b"x"})
    assert "new" in directory.list_names()


def test_list_names_of_empty_prefix_sends_one_request(bucket, proxy):
    assert Location(f"{bucket.url}/photos/missing").list_names() == []
    assert len(proxy.requests) == 1


def test_walk_and_stat_return_same_fingerprint(directory):
    (directory / "x").write_bytes(b"one")
    [listed_file] = list_files(directory)
    assert listed_file[:3] == (directory / "x").stat()[:3]


def test_listings_of_several_pages_have_every_key_once(minio_bucket):
    names = [f"all/{i % 23:02d}{'/' if i % 2 else '-'}{i}" for i in range(2600)] + ["zz"]
    minio_bucket.put_objects(dict.fromkeys(names, b"x"), "many/")
    directory = Location(f"{minio_bucket.url}/many")
    assert sorted(file.name for file in list_files(directory)) == sorted(names)
    child_names = {name.split("/")[1] for name in names[:-1]}
    assert sorted((directory / "all").list_names()) == sorted(child_names)


def test_walk_raises_if_directory_is_missing_or_denied(tmp_path, minio_bucket, minio, monkeypatch):
    for missing_url in (str(tmp_path / "missing"), "s3://no-such-bucket/x"):
        with pytest.raises(NotFoundError):
            list_files(Location(missing_url))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    set_s3_endpoint(minio.endpoint, monkeypatch.setenv)
    with pytest.raises(StorageError, match="signature") as raised:
        list_files(Location(minio_bucket.url))
    assert "wrong-secret" not in str(raised.value)


def test_from_string_normalizes_paths_and_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    values = ["a", "./a/", "~/a", f"file://{tmp_path}/a", f"FILE://{tmp_path}/a"]
    values.append(tmp_path / "b" / ".." / "a")
    paths = {Location.from_string(value).path for value in values}
    assert paths == {os.path.join(os.getcwd(), "a")}
    assert Location.from_string("S3://b/x/").url == "s3://b/x"
    assert Location.from_string("./y", Location("s3://b/x")).url == "s3://b/x/y"
    assert Location.from_string("http://host/image/7/").url == "http://host/image/7/"


@pytest.mark.parametrize("value", ["", "memory://x", "MEMORY://x"])
def test_from_string_rejects_unusable_location(value):
    with pytest.raises(InvalidInputError):
        Location.from_string(value)
