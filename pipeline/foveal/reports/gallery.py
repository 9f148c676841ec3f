"""The metadata and thumbnails of one snapshot's items, for display."""

import base64
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import simplejpeg

from foveal import recipes, storage
from foveal.errors import FovealError, InvalidInputError
from foveal.io.location import Location
from foveal.media.images import MAX_PIXELS
from foveal.progress import logger
from foveal.reports.overlays import draw_overlay
from foveal.reports.thumbnails import MAX_CONCURRENT_DECODERS, encode_jpeg, load_thumbnail
from foveal.storage.snapshot import Snapshot

#: A row of any table that has an `id` column. Its other columns depend on the table.
Row = dict[str, Any]

#: The columns that pages and the HTTP API show for each item.
METADATA_COLUMNS = ("id", "uri", "kind", "width", "height", "name", "start", "end", "keyframe")
_RENDERING_COLUMNS = ("size", "stamp", "first_frame", "last_frame", "maps", "map_row")
#: The longer side in pixels of a thumbnail that is embedded in a page.
EMBEDDED_SIDE_PIXELS = 224
_PLACEHOLDER_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="320" height="240" viewBox="0 0 160 120">'
    '<path d="M64 34h32v26H64zM66 57l9-11 7 8 4-4 8 7M60 64l40-34" fill="none" '
    'stroke="#858b96" stroke-width="1.6" stroke-linejoin="round"/><text x="80" y="84" '
    'font-family="sans-serif" font-size="10" text-anchor="middle" fill="#858b96">{}</text></svg>'
)


class Thumbnail(NamedTuple):
    """A JPEG image, or an SVG placeholder."""

    data: bytes
    media_type: str = "image/jpeg"
    #: The reason why the source file could not be read, if that caused a placeholder.
    error: str | None = None

    @classmethod
    def from_placeholder_text(cls, text: str, error: str | None = None) -> "Thumbnail":
        return cls(_PLACEHOLDER_SVG.format(text).encode(), "image/svg+xml", error)

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


class Card(NamedTuple):
    """One image on a page, and the row from which its caption and badges are rendered."""

    row: Row
    thumbnail: Thumbnail
    #: The file of a query that is not an item.
    file: Location | None = None


class Gallery:
    """Reads the metadata of all items of `snapshot`, and renders their thumbnails on demand."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        #: One row for each item, in the snapshot's order.
        self.items = snapshot.read_columns(METADATA_COLUMNS + _RENDERING_COLUMNS).combine_chunks()

    @property
    def has_maps(self) -> bool:
        return self.items["maps"].null_count < len(self.items)

    def find_items(self, ids: Sequence[str]) -> list[Row]:
        """Return the row of `items` for each of `ids`, or raise InvalidInputError."""
        matches = self.items.filter(pc.is_in(self.items["id"], pa.array(ids, pa.string())))
        item_by_id = {item["id"]: item for item in matches.to_pylist()}
        try:
            return [item_by_id[item_id] for item_id in ids]
        except KeyError as error:
            raise InvalidInputError(f"no item has the id {error.args[0]!r}") from None

    def find_html_source_files(self) -> tuple[Location, ...]:
        """Return the source files with an HTML extension, which a saved page must not overwrite."""
        uris = self.items["uri"]
        uris = uris.filter(pc.match_substring_regex(uris, r"(?i)\.html?$"))
        return tuple(map(self.snapshot.manifest.source.resolve_url, uris.to_pylist()))

    def add_metadata(self, rows: Sequence[Row]) -> list[Row]:
        """Return copies of `rows` with the METADATA_COLUMNS of their items."""
        items = self.find_items([row["id"] for row in rows])
        return [row | select_metadata(item) for row, item in zip(rows, items, strict=True)]

    def make_cards(self, rows: Sequence[Row], layer: str | None = None) -> list[Card]:
        """Return a card for each of `rows`, with the overlay `layer` if one is given."""

        def make_card(row: Row, item: Row) -> Card:
            return Card(item | row, self.render_thumbnail(item, EMBEDDED_SIDE_PIXELS, layer))

        with ThreadPoolExecutor(MAX_CONCURRENT_DECODERS) as pool:
            return list(pool.map(make_card, rows, self.find_items([row["id"] for row in rows])))

    def render_thumbnail(self, item: Row, side: int, layer: str | None = None) -> Thumbnail:
        """Return the thumbnail of an item.

        Parameters
        ----------
        item
            A row that `find_items` returned.
        side
            The maximum width and height in pixels.
        layer
            The map to draw over the image: "saliency", "mask" or None.

        Returns
        -------
        Thumbnail
            A placeholder if the source file is missing or unreadable, or the item has no maps.

        Raises
        ------
        StorageError, CorruptDataError
            If the index stores a map for the item and that map cannot be read.
        """
        manifest = self.snapshot.manifest
        file, fingerprint = manifest.source.resolve_url(item["uri"]), (item["size"], item["stamp"])
        max_pixels = manifest.max_pixels or MAX_PIXELS
        try:
            jpeg = load_thumbnail(
                file, fingerprint, side, max_pixels, _estimate_keyframe_time(item)
            )
        except FovealError as error:
            return Thumbnail.from_placeholder_text("Original not available", str(error))
        if layer is None:
            return Thumbnail(jpeg)
        if item["maps"] is None:
            return Thumbnail.from_placeholder_text("No map stored")
        array_location = self.snapshot.root / item["maps"] / layer
        [values] = storage.zarr_groups.read_maps(array_location, [item["map_row"]])
        return Thumbnail(encode_jpeg(draw_overlay(simplejpeg.decode_jpeg(jpeg), layer, values)))

    def render_query_preview(self, rgb: np.ndarray) -> dict[str, str]:
        """Return data URLs of the image `rgb` ("picture") and its overlays ("saliency", "mask")."""
        context = recipes.image_context.ImageContext(rgb, self.snapshot.recipe)
        images = {
            "picture": rgb,
            "saliency": draw_overlay(rgb, "saliency", context.render_saliency(*rgb.shape[:2])),
            "mask": draw_overlay(rgb, "mask", context.render_mask(*rgb.shape[:2])),
        }
        return {name: Thumbnail(encode_jpeg(image)).data_url for name, image in images.items()}


def select_metadata(item: Row) -> Row:
    """Return the METADATA_COLUMNS of `item`, which is a row of `Gallery.items`."""
    return {column: item[column] for column in METADATA_COLUMNS}


def log_unreadable_source_files(cards: Iterable[Card]) -> None:
    """Log one warning if any of `cards` shows a placeholder in place of its source file."""
    error_by_id = {card.row["id"]: card.thumbnail.error for card in cards if card.thumbnail.error}
    if error_by_id:
        message = "The page shows placeholders for %d unreadable original(s); the first is %s: %s"
        logger.warning(message, len(error_by_id), *min(error_by_id.items()))


def _estimate_keyframe_time(item: Row) -> float | None:
    """Return the midpoint in seconds of a shot's keyframe, assuming a constant frame rate."""
    if item["keyframe"] is None:
        return None
    frame_count = item["last_frame"] - item["first_frame"] + 1
    fraction = (item["keyframe"] - item["first_frame"] + 0.5) / frame_count
    return item["start"] + fraction * (item["end"] - item["start"])
