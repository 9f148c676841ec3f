"""The kinds of source, by the name that a manifest stores."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from foveal.errors import InvalidInputError
from foveal.io.location import Location
from foveal.sources.directory import DirectorySource
from foveal.sources.file_list import LIST_EXTENSIONS, FileListSource
from foveal.sources.source import Source

# The first kind that recognizes a location is used.
SOURCE_KINDS: dict[str, type[Source]] = {
    "file list": FileListSource,
    "directory": DirectorySource,
}


def detect_source_kind(location: Location) -> str:
    """Return the name of the kind of source at `location`."""
    for kind, source_class in SOURCE_KINDS.items():
        if source_class.is_source_at(location):
            return kind
    if location.is_file():
        raise InvalidInputError(
            f"the source {location} is a single file; give a directory, or a file list "
            f"({', '.join(LIST_EXTENSIONS)})"
        )
    raise InvalidInputError(f"the source {location} does not exist, is empty or is not accessible")


def parse_source(value: Any) -> Source:
    """Validate a stored source as the class of its `kind`."""
    return value if isinstance(value, Source) else SOURCE_KINDS[value["kind"]](**value)


#: The type of a field that holds any kind of source.
AnySource = Annotated[SerializeAsAny[Source], BeforeValidator(parse_source)]
