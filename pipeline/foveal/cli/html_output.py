"""The file that `--html` names."""

from typing import TYPE_CHECKING

from foveal import reports
from foveal.io.location import Location
from foveal.io.overwrite_policy import ProtectedLocations
from foveal.storage.index_detection import validate_outside_indexes

if TYPE_CHECKING:
    from foveal.api.index import Index


def locate_html_output(path: str, index: "Index | None", *inputs: str | None) -> Location:
    """Return the location of `path`. Raise if it is part of an index or is one of `inputs`."""
    file = Location.from_string(path)
    protected = ProtectedLocations(inputs=tuple(map(Location.from_string, filter(None, inputs))))
    if index is not None:
        file = index.stored_snapshot.resolve_location(file, is_output=True)
        protected = protected.merge(index.stored_snapshot.protected_locations)
    validate_outside_indexes(file)
    return reports.pages.validate_page_output(file, protected)
