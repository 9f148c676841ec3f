"""Pages for a table of results, an evaluation, and the summary of an index."""

import os
from collections.abc import Mapping

import pyarrow as pa

from foveal import search
from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.reports.gallery import (
    EMBEDDED_SIDE_PIXELS,
    Card,
    Gallery,
    Thumbnail,
    log_unreadable_source_files,
)
from foveal.reports.pages import Page, render_template
from foveal.reports.thumbnails import encode_jpeg
from foveal.storage.snapshot import Snapshot
from foveal.storage.summary import summarize_snapshot

_MAX_DISPLAYED_ROWS = 200
_TITLE_BY_PROTOCOL = {
    "retrieval": "Retrieval",
    "classification": "Classification",
    "concepts": "Concept detection",
    "saliency": "Saliency",
    "shots": "Shot detection",
}


def render_results_page(gallery: Gallery, table: pa.Table, query: Card | None = None) -> Page:
    """Return a page with the `query`, if any, and the items in the first 200 rows of `table`."""
    if "id" not in table.column_names:
        raise InvalidInputError(f"`table=` needs an 'id' column, got only {table.column_names}")
    cards = gallery.make_cards(table.slice(0, _MAX_DISPLAYED_ROWS).to_pylist())
    log_unreadable_source_files([query, *cards] if query else cards)
    body = render_template("results.html", query=query, cards=cards, row_count=len(table))
    title = f"Nearest to {query.row['id']}" if query else "Items"
    query_files = (query.file,) if query and query.file else ()
    return Page(title, body, gallery.snapshot, query_files + gallery.find_html_source_files())


def make_query_card(
    snapshot: Snapshot, image: "search.query_images.QueryImage", at: float | None
) -> Card:
    """Return the card for a query that is not an item: an image, or a video's frame at `at`."""
    file = snapshot.resolve_location(image) if isinstance(image, str | os.PathLike) else None
    max_pixels = snapshot.manifest.max_pixels
    rgb = search.query_images.read_query_image(file or image, EMBEDDED_SIDE_PIXELS, at, max_pixels)
    return Card({"id": file.name if file else "the query image"}, Thumbnail(encode_jpeg(rgb)), file)


def render_evaluation_page(protocol: str, result: Mapping[str, object]) -> Page:
    """Return a page for the `result` of the function in `foveal.evaluate` named `protocol`."""
    if protocol not in _TITLE_BY_PROTOCOL:
        raise make_unknown_name_error("protocol", protocol, _TITLE_BY_PROTOCOL)
    body = render_template("evaluation.html", protocol=protocol, result=result)
    return Page(_TITLE_BY_PROTOCOL[protocol], body)


def render_summary_page(snapshot: Snapshot) -> Page:
    """Return a page with the size, recipe and models of `snapshot`."""
    body = render_template("summary.html", info=summarize_snapshot(snapshot))
    return Page(snapshot.root.url, body, snapshot)
