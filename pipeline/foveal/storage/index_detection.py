"""Detection of indexes that contain a command's output but are not among its arguments."""

import os

from foveal import io, storage
from foveal.io.location import Location
from foveal.storage.layout import INDEX_MARKER


def validate_outside_indexes(output: Location) -> None:
    """Raise if `output` is an index, or is at or below one of an index's object directories."""
    directory = Location.from_string(os.path.realpath(output.path)) if output.is_local else output
    top_url = "/" if output.is_local else output.bucket_url
    while True:
        has_marker = (directory / INDEX_MARKER).is_file()
        if has_marker and storage.repository.Repository(directory).is_index():
            io.overwrite_policy.ProtectedLocations(indexes=(directory,)).validate_output(output)
        if directory.url == top_url:
            return
        directory = directory.parent
