"""The JSON API. A request identifies items only by id, so it cannot open any other path or URL.

The `name` of a route determines its OpenAPI operation id, which generated clients depend on.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from anyio import to_thread
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse

from foveal.api.snapshot_cache import ConceptRanking, LoadedSnapshot
from foveal.errors import FovealError, InvalidInputError, make_unknown_name_error
from foveal.reports.gallery import METADATA_COLUMNS, Row, select_metadata
from foveal.reports.overview import INFRASTRUCTURE_ERRORS
from foveal.web import uploads

router = APIRouter(prefix="/api")

_THUMBNAIL_SIDE_BY_SIZE = {"small": 320, "large": 640}
_MAX_PAGE_SIZE = 200
_IMAGE_BODY_SCHEMA = {"requestBody": {"content": {"image/*": {}}, "required": True}}


async def _get_current_snapshot(request: Request) -> LoadedSnapshot:
    return request.app.state.snapshot_cache.current


CurrentSnapshot = Annotated[LoadedSnapshot, Depends(_get_current_snapshot)]
Offset = Annotated[int, Query(ge=0, le=1 << 40)]
Limit = Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)]
ItemKind = Literal["image", "shot"]


async def _bind_search_parameters(
    snapshot: CurrentSnapshot,
    k: Limit = 12,
    prefix: str | None = None,
    kind: ItemKind | None = None,
    concept: str | None = None,
    model: str | None = None,
) -> Callable[..., pa.Table]:
    """Return `Index.search` with all arguments except the query bound from the request."""
    matching_models = [
        name
        for name, concepts in snapshot.info["models"].items()
        if concept in concepts and model in (None, name)
    ]
    if len(matching_models) == 1:
        # Score the items once here. Otherwise each concurrent request would score them.
        await _wait_for_rankings(snapshot, matching_models[0])
    search = snapshot.index.search
    return partial(
        search, k=k, explain=True, prefix=prefix, kind=kind, concept=concept, model=model
    )


BoundSearch = Annotated[Callable[..., pa.Table], Depends(_bind_search_parameters)]


@router.get("/index", name="about")
async def get_index_info(snapshot: CurrentSnapshot) -> Response:
    """Return the size, blocks and models of the current snapshot, and the limits on uploads."""
    limits = {"bytes": uploads.MAX_UPLOAD_BYTES, "pixels": uploads.MAX_UPLOAD_PIXELS}
    failure_count, has_maps = len(snapshot.info["failures"]), snapshot.gallery.has_maps
    return JSONResponse(dict(snapshot.info, failures=failure_count, maps=has_maps, upload=limits))


@router.get("/items", name="items")
def list_items(
    snapshot: CurrentSnapshot,
    offset: Offset = 0,
    limit: Limit = 60,
    prefix: str | None = None,
    kind: ItemKind | None = None,
) -> Response:
    """List items, sorted by id."""
    positions = snapshot.positions_sorted_by_id
    engine = snapshot.index.search_engine
    filter_mask = engine.compute_filter_mask(prefix, kind) if len(positions) else None
    if filter_mask is not None:
        positions = positions[filter_mask[positions]]
    items = _get_metadata(snapshot, positions[offset : offset + limit])
    return _make_response(snapshot, total=len(positions), items=items)


@router.get("/search")
def search_by_id(snapshot: CurrentSnapshot, id: str, search: BoundSearch) -> Response:
    """Return the items nearest to an item, with each block's contribution to the distance."""
    query = select_metadata(_find_item(snapshot, id))
    matches = snapshot.gallery.add_metadata(search(id=id).to_pylist())
    return _make_response(snapshot, query=query, items=matches)


@router.post("/search", name="search_by_picture", openapi_extra=_IMAGE_BODY_SCHEMA)
async def search_by_upload(
    request: Request, snapshot: CurrentSnapshot, search: BoundSearch, preview: bool = False
) -> Response:
    """Return the items nearest to the image in the body. `preview` adds the image and its maps."""

    def run_search(body: bytes) -> Response:
        rgb = uploads.decode_upload(body, snapshot.index.recipe.size)
        matches = snapshot.gallery.add_metadata(search(rgb).to_pylist())
        query = snapshot.gallery.render_query_preview(rgb) if preview else None
        return _make_response(snapshot, query=query, items=matches)

    async with request.app.state.upload_semaphore:
        return await to_thread.run_sync(run_search, await uploads.read_upload(request))


@router.get("/picture", name="picture", response_class=Response)
async def get_thumbnail(
    request: Request,
    snapshot: CurrentSnapshot,
    id: str,
    layer: Literal["saliency", "mask"] | None = None,
    size: Literal["small", "large"] = "small",
) -> Response:
    """Return an item's JPEG thumbnail, optionally with an overlay, or an SVG placeholder."""
    side = _THUMBNAIL_SIDE_BY_SIZE[size]
    # Thumbnails have a separate thread limit, so that a page of them cannot delay a search.
    thumbnail = await to_thread.run_sync(
        lambda: snapshot.gallery.render_thumbnail(_find_item(snapshot, id), side, layer),
        limiter=request.app.state.thumbnail_limiter,
    )
    # A placeholder is not cached, because the source file may become readable again.
    cache_control = "private, max-age=300" if thumbnail.media_type == "image/jpeg" else "no-store"
    return Response(thumbnail.data, 200, {"Cache-Control": cache_control}, thumbnail.media_type)


@router.get("/concepts", name="concepts")
async def list_concepts(
    snapshot: CurrentSnapshot, model: str, offset: Offset = 0, limit: Limit = 60
) -> Response:
    """List a model's concepts, each with its most probable item."""
    rankings = await _wait_for_rankings(snapshot, model)
    names = list(rankings)[offset : offset + limit]
    items = _get_metadata(snapshot, np.array([rankings[name].positions[0] for name in names], int))
    items = [item | {"concept": name} for name, item in zip(names, items, strict=True)]
    return _make_response(snapshot, total=len(rankings), items=items)


@router.get("/concept", name="concept")
async def list_concept_items(
    snapshot: CurrentSnapshot, model: str, concept: str, offset: Offset = 0, limit: Limit = 60
) -> Response:
    """List a concept's items in descending order of probability."""
    rankings = await _wait_for_rankings(snapshot, model)
    if concept not in rankings:
        raise HTTPException(404, str(make_unknown_name_error("concept", concept, rankings)))
    ranking, page = rankings[concept], slice(offset, offset + limit)
    items = _get_metadata(snapshot, ranking.positions[page])
    for item, probability in zip(items, ranking.probabilities[page].tolist(), strict=True):
        item["probability"] = probability
    return _make_response(snapshot, total=len(ranking.positions), items=items)


@router.get("/duplicates", name="duplicates")
async def list_duplicates(
    snapshot: CurrentSnapshot, offset: Offset = 0, limit: Limit = 20
) -> Response:
    """List the duplicate groups, largest first. Each begins with the item to keep."""
    try:
        groups = await asyncio.wrap_future(snapshot.find_duplicates())
    except INFRASTRUCTURE_ERRORS:
        raise
    except FovealError as error:
        raise HTTPException(409, f"duplicates are not available: {error}") from error

    def format_group(group: pa.ListScalar) -> dict[str, object]:
        rows = group.values[:_MAX_PAGE_SIZE].to_pylist()
        return {"size": len(group), "items": snapshot.gallery.add_metadata(rows)}

    page = await to_thread.run_sync(
        lambda: list(map(format_group, groups[offset : offset + limit]))
    )
    return _make_response(snapshot, total=len(groups), groups=page)


async def _wait_for_rankings(snapshot: LoadedSnapshot, model: str) -> dict[str, ConceptRanking]:
    model_names = snapshot.info["models"]
    if model not in model_names:
        raise HTTPException(404, str(make_unknown_name_error("model", model, model_names)))
    return await asyncio.wrap_future(snapshot.rank_concepts(model))


def _find_item(snapshot: LoadedSnapshot, item_id: str) -> Row:
    try:
        return snapshot.gallery.find_items([item_id])[0]
    except InvalidInputError as error:
        raise HTTPException(404, str(error)) from error


def _get_metadata(snapshot: LoadedSnapshot, positions: np.ndarray) -> list[Row]:
    return snapshot.gallery.items.select(METADATA_COLUMNS).take(positions).to_pylist()


def _make_response(snapshot: LoadedSnapshot, **fields: object) -> Response:
    # FastAPI's conversion of a returned dict would take longer than a small search.
    return JSONResponse({"snapshot": snapshot.index.snapshot} | fields)
