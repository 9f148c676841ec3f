"""The file systems behind `Location`: local, S3, HTTP, and read access through any other."""

import json
from functools import cache
from importlib import import_module

from foveal.io.filesystems.base import FileSystem

# Each class is imported on first use, so that a local command loads no network client.
CLASS_BY_PROTOCOL = {
    "file": "local.LocalFileSystem",
    "s3": "s3.S3FileSystem",
    "s3a": "s3.S3FileSystem",
    "http": "http.HttpFileSystem",
    "https": "http.HttpFileSystem",
}


@cache
def get_file_system(server_url: str, options_json: str) -> FileSystem:
    """Return this process's client for `server_url`, with the fsspec options in `options_json`.

    `server_url` is a protocol and "://". If the client is bound to one host, that host follows.
    """
    class_path = CLASS_BY_PROTOCOL.get(server_url.partition(":")[0], "remote.RemoteFileSystem")
    module, class_name = class_path.split(".")
    file_system_class = getattr(import_module(f"{__name__}.{module}"), class_name)
    return file_system_class(server_url, json.loads(options_json))
