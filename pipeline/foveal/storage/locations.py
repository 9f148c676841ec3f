"""The storage options of an index, and of the other locations that a command uses with it."""

from dataclasses import replace

from foveal.io.location import Location, PathLike
from foveal.io.storage_options import StorageOptions, validate_storage_options


def resolve_location(
    value: PathLike | Location, root: Location, source_root: Location, is_output: bool = False
) -> Location:
    """Parse a path or URL, such as a label table or an output, and attach storage options.

    An input gets the options of `source_root` if it is below it, or is in its bucket and not in
    that of the index `root`. Any other location gets the options of `root` if it has that
    protocol, and otherwise those of `source_root` if it is in that bucket.
    """
    location = Location.from_string(value)
    if location.is_local:
        return location
    is_in_source_bucket = location.bucket_url == source_root.bucket_url
    is_source_input = (
        not is_output
        and is_in_source_bucket
        and (
            location.bucket_url != root.bucket_url
            or source_root.get_relative_name(location) is not None
        )
    )
    if location.protocol == root.protocol and not is_source_input:
        return Location(location.url, root.options_json)
    return Location(location.url, source_root.options_json) if is_in_source_bucket else location


def locate_index(value: PathLike, storage_options: StorageOptions | None) -> Location:
    """Parse the location of an index, and validate and attach its `storage_options`.

    On a file system that cannot commit, the location is read-only.
    """
    validate_storage_options(storage_options or {}, "storage_options")
    root = Location.from_string(value).with_options(storage_options)
    if root.file_system.supports_commits:
        return root
    return replace(root, read_only_reason="an index is writable only on local disks and S3")
