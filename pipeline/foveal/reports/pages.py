"""Rendering and saving of HTML pages. Values are escaped, and a page needs no script or file."""

from dataclasses import dataclass

import jinja2

from foveal.errors import InvalidInputError
from foveal.io.location import Location, PathLike
from foveal.io.overwrite_policy import ProtectedLocations, validate_output_file
from foveal.storage.snapshot import Snapshot


@dataclass(frozen=True, repr=False)
class Page:
    """An HTML page, which a notebook displays inline and `save` writes to a file."""

    title: str
    body: str
    #: The snapshot that the page shows. It supplies the storage options for `save`.
    snapshot: Snapshot | None = None
    #: The files that the page was made from, besides those of the snapshot.
    inputs: tuple[Location, ...] = ()

    def __repr__(self) -> str:
        return f"<foveal page: {self.title}>"

    def _repr_html_(self) -> str:
        return render_template("fragment.html", page=self)

    @property
    def html(self) -> str:
        """The complete HTML document."""
        return render_template("document.html", page=self)

    def save(self, out: PathLike | Location) -> None:
        """Write the document to `out`, which is a path or a URL that ends in `.html`.

        An existing file is replaced atomically, unless it is an input or a part of the index.
        """
        protected = ProtectedLocations(inputs=self.inputs)
        if self.snapshot is not None:
            out = self.snapshot.resolve_location(out, is_output=True)
            protected = protected.merge(self.snapshot.protected_locations)
        validate_page_output(out, protected).write_bytes(
            self.html.encode(errors="backslashreplace")
        )


def validate_page_output(
    out: PathLike | Location, protected: ProtectedLocations | None = None
) -> Location:
    """Return the location of `out`, or raise if a page must not or cannot be written there.

    The name must end in `.html` or `.htm`, so that a typing error cannot replace an image or a
    table. It must not be one of the `protected` locations.
    """
    file = Location.from_string(out)
    if file.extension not in (".html", ".htm"):
        raise InvalidInputError(f"cannot write a page to {file}; use a name that ends in .html")
    validate_output_file(file, "report", protected or ProtectedLocations())
    return file


def render_template(name: str, **variables: object) -> str:
    """Render the file `name` in the `templates` directory with the given variables."""
    return _ENVIRONMENT.get_template(name).render(variables)


def _format_timestamp(seconds: float) -> str:
    """Format a time as M:SS.S, or from one hour on as H:MM:SS.S."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    prefix = f"{minutes // 60}:{minutes % 60:02d}" if minutes >= 60 else minutes
    return f"{prefix}:{tenths / 10:04.1f}"


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}".replace("-", "−")
    return f"{value:,}" if isinstance(value, int) else str(value)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("foveal.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"format_timestamp": _format_timestamp, "format_value": _format_value}
