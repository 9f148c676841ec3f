"""Tests of HTML pages whose inputs are unreadable or whose output location is invalid."""

import os
import re
import shutil

import pytest

import foveal
from foveal.errors import StorageError
from tests.reports.decoder_faults import OUT_OF_MEMORY_MARKER, make_faulty_decoder_environment
from tests.support.collections import make_class_files, make_jpeg
from tests.support.command import run_foveal


def extract_media_types(html):
    """Return the types of a page's images. Thumbnails are JPEG, and placeholders are SVG."""
    return set(re.findall(r'<img src="data:([^;]+);', html))


def test_report_on_s3_shows_maps_and_fails_if_access_to_them_is_denied(
    bucket, proxy, minimal_recipe, tmp_path
):
    # A shard of 72 maps has two chunks, so it is read in ranges.
    bucket.put_objects(make_class_files(24))
    index_root, output_path = f"{bucket.url}/index", tmp_path / "report.html"
    foveal.index(f"{bucket.url}/photos", index_root, recipe=minimal_recipe, partition_size=100)
    index = foveal.open(index_root)
    assert max(index.gallery.items["map_row"].to_pylist()) >= 64
    assert extract_media_types(index.report().html) == {"image/jpeg"}

    proxy.select_fault = lambda method, target: "deny" if "/index/maps/" in target else None
    assert "/index/maps/" in run_foveal("report", index_root, "--out", output_path, status=1).stderr
    assert not output_path.exists()


@pytest.mark.parametrize("directory_name", ["maps", "models"])
def test_report_fails_if_index_data_is_missing(index, index_root, directory_name):
    index.train("colors")
    shutil.rmtree(index_root / directory_name)
    with pytest.raises(foveal.CorruptDataError, match=directory_name):
        foveal.open(index_root).report()


def test_report_fails_if_duplicate_search_cannot_read_storage(index, monkeypatch):
    def raise_storage_error(**options):
        raise StorageError("the request timed out")

    monkeypatch.setattr(index, "duplicates", raise_storage_error)
    with pytest.raises(StorageError, match="timed out"):
        index.report()


def test_report_logs_one_warning_for_missing_source_files(index, photos, caplog):
    shutil.rmtree(photos / "blue")
    html = index.report().html
    assert extract_media_types(html) == {"image/jpeg", "image/svg+xml"}
    missing_ids = sorted(set(re.findall(r'<bdi dir="ltr">(blue/.*?)</bdi>', html)))
    [warning] = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert f"{len(missing_ids)} unreadable" in warning
    assert f"the first is {missing_ids[0]}: cannot read {photos / missing_ids[0]}" in warning


def test_report_shows_placeholder_if_decoder_runs_out_of_memory(
    index, photos, index_root, tmp_path
):
    (photos / "blue/001.jpg").write_bytes(OUT_OF_MEMORY_MARKER)
    environment = os.environ | make_faulty_decoder_environment(tmp_path / "hooks")
    process = run_foveal("report", index_root, "--out", tmp_path / "report.html", env=environment)
    assert "blue/001.jpg: not enough memory" in process.stderr
    assert "image/svg+xml" in extract_media_types((tmp_path / "report.html").read_text())


def test_page_uses_storage_options_for_source_files_query_and_output(moto, minimal_recipe):
    # The default endpoint is a closed port, so only the storage options reach the bucket.
    bucket, options = moto.create_bucket(make_class_files(2)), {"endpoint_url": moto.endpoint}
    source, index_root = f"{bucket.url}/photos", f"{bucket.url}/index"
    foveal.index(
        source, index_root, recipe=minimal_recipe, source_options=options, index_options=options
    )
    index, query = foveal.open(index_root, storage_options=options), f"{source}/red/000.jpg"
    index.show(index.search(query, k=3), query).save(f"{bucket.url}/page.html")
    assert extract_media_types(bucket.fs.cat(f"{bucket.name}/page.html").decode()) == {"image/jpeg"}


def test_report_rejects_output_without_html_extension(index, photos):
    original_content = (photos / "red/000.jpg").read_bytes()
    with pytest.raises(foveal.InvalidInputError, match=r"in \.html"):
        index.report(photos / "red/000.jpg")
    assert (photos / "red/000.jpg").read_bytes() == original_content


def test_page_is_not_written_into_index(index, index_root):
    output_path = index_root / "manifests/page.html"
    with pytest.raises(foveal.SafetyCheckError, match="part of the index"):
        index.report(output_path)
    with pytest.raises(foveal.SafetyCheckError, match="part of the index"):
        index.show(index.table()).save(output_path)
    assert not output_path.exists()


def test_page_does_not_replace_input_with_html_extension(tmp_path, minimal_recipe):
    image_path = tmp_path / "download.html"
    image_path.write_bytes(make_jpeg(1))
    (tmp_path / "list.csv").write_text(f"path\n{image_path}\n")
    foveal.index(tmp_path / "list.csv", tmp_path / "index", recipe=minimal_recipe)
    index = foveal.open(tmp_path / "index")
    query_path = shutil.copy(image_path, tmp_path / "query.html")
    page = index.show(index.search(query_path), query_path)

    for path in image_path, query_path:
        with pytest.raises(foveal.SafetyCheckError, match="is an input"):
            page.save(path)
    with pytest.raises(foveal.SafetyCheckError, match="is an input"):
        index.report(image_path)
    assert image_path.read_bytes() == query_path.read_bytes() == make_jpeg(1)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("file/report.html", "cannot write in"), ("directory.html", "is a directory")],
)
def test_report_rejects_unwritable_output_before_reading_items(
    index, index_root, tmp_path, name, expected_message
):
    (tmp_path / "file").touch()
    (tmp_path / "directory.html").mkdir()
    shutil.rmtree(index_root / "rows")  # Reading the items would now raise a different error.
    with pytest.raises(foveal.InvalidInputError, match=expected_message):
        index.report(tmp_path / name)
