"""FTP, as an example of a file system that can be a source and cannot hold an index."""

import shutil
import sys
from functools import partial

import pytest

import foveal
from tests.sources.index_contents import read_ids, write_file_list
from tests.support.collections import make_jpeg, write_files
from tests.support.services import (
    LOOPBACK,
    find_free_port,
    is_listening,
    start_process,
    stop_processes,
    wait_until,
)

pytest.importorskip("pyftpdlib")

# The server permits everything, except that it fails to list a directory with a file `unlistable`.
SERVER_SCRIPT = """
import errno, os, sys
from pyftpdlib import authorizers, filesystems, handlers, servers

class FaultyFileSystem(filesystems.AbstractedFS):
    def listdir(self, path):
        if "unlistable" in os.listdir(path):
            raise OSError(errno.EIO, "Input/output error")
        return os.listdir(path)

host, port, directory = sys.argv[1:]
handlers.FTPHandler.abstracted_fs = FaultyFileSystem
handlers.FTPHandler.authorizer = authorizers.DummyAuthorizer()
handlers.FTPHandler.authorizer.add_anonymous(directory, perm="elradfmw")
servers.FTPServer((host, int(port)), handlers.FTPHandler).serve_forever()
"""


@pytest.fixture
def ftp_url(tmp_path):
    """The URL of `tmp_path` on a loopback FTP server."""
    port = find_free_port()
    process = start_process([sys.executable, "-c", SERVER_SCRIPT, LOOPBACK, port, tmp_path])
    try:
        wait_until(lambda: is_listening(port))
        yield f"ftp://{LOOPBACK}:{port}"
    finally:
        stop_processes(process)


def read_directory_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_index_mirrors_ftp_directory(ftp_url, photos, index_root, minimal_recipe):
    assert foveal.index(f"{ftp_url}/photos", index_root, recipe=minimal_recipe).added == 24
    write_files(photos, {"red/000.jpg": make_jpeg(1), "new.jpg": make_jpeg(2)})
    (photos / "blue/000.jpg").unlink()

    report = foveal.index(f"{ftp_url}/photos", index_root)

    assert (report.added, report.changed, report.removed, report.failed) == (1, 1, 1, 0)
    matches = foveal.open(index_root).search(f"{ftp_url}/photos/new.jpg", k=1)
    assert matches["id"].to_pylist() == ["new.jpg"]


@pytest.mark.parametrize("source_name", ["photos", "photos/list.txt"])
def test_index_keeps_rows_if_ftp_listing_fails(
    ftp_url, photos, index_root, minimal_recipe, source_name
):
    names = sorted(str(path.relative_to(photos)) for path in photos.glob("*/*"))
    write_file_list(photos / "list.txt", names)
    assert foveal.index(f"{ftp_url}/{source_name}", index_root, recipe=minimal_recipe).added == 24
    (photos / "red" / "unlistable").touch()

    assert foveal.index(f"{ftp_url}/{source_name}", index_root).retryable > 0
    assert read_ids(index_root) == names


def test_index_on_ftp_is_readable_and_never_written(
    ftp_url, tmp_path, photos, index, index_root, caplog
):
    # A second rows file, an unreferenced file and a missing map ensure each command would write.
    foveal.index(write_files(photos, {"red/new.jpg": make_jpeg(1)}), index_root)
    shutil.copy(next(index_root.glob("rows/*")), index_root / "rows" / f"{'0' * 32}.parquet")
    next(index_root.glob("maps/*/mask/c/0/0/0")).unlink()
    export_file, index_url = tmp_path / "export.parquet", f"{ftp_url}/index"
    remote_index = foveal.open(index_url)
    assert remote_index.export(export_file) == 25
    expected_tree = read_directory_tree(tmp_path)

    for operation in [
        partial(foveal.index, photos, index_url),
        partial(foveal.index, photos, f"{ftp_url}/new-index"),
        partial(foveal.import_table, export_file, f"{ftp_url}/new-index"),
        partial(foveal.restore, index_url, 1),
        partial(remote_index.gc, keep_days=0, grace_hours=0),
        remote_index.compact,
        partial(remote_index.set_weights, {"cm": 2}),
        partial(remote_index.attach, "copy", export_file, column="cm"),
        partial(remote_index.train, "colors", kernel="linear"),
    ]:
        with pytest.raises(foveal.FovealError, match="only on local disks and S3"):
            operation()
    assert remote_index.verify().damaged
    assert "only on local disks and S3" in caplog.text
    assert read_directory_tree(tmp_path) == expected_tree


@pytest.mark.parametrize("protocol", ["sftp", "http"])
def test_index_location_is_refused_without_connection(ftp_url, photos, protocol):
    with pytest.raises(foveal.SafetyCheckError, match="only on local disks and S3"):
        foveal.index(photos, f"{protocol}{ftp_url.removeprefix('ftp')}/index")
