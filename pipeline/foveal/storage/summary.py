"""The summaries that `info` and `history` return."""

from typing import TypedDict

from foveal.storage.failures import Outcome, select_outcomes
from foveal.storage.manifest import Manifest
from foveal.storage.repository import Repository
from foveal.storage.snapshot import Snapshot


class BlockInfo(TypedDict):
    name: str
    #: The length of the block's vectors.
    size: int
    distance: str
    weight: float
    #: Whether concept models use this block by default.
    concepts: bool


class FailureInfo(TypedDict):
    id: str
    reason: str
    outcome: str


class IndexInfo(TypedDict):
    #: The item count.
    items: int
    #: The snapshot number.
    snapshot: int
    created: str | None
    source: str
    include: list[str]
    exclude: list[str]
    recipe: str
    blocks: list[BlockInfo]
    #: The concepts of each model.
    models: dict[str, list[str]]
    failures: list[FailureInfo]


class SnapshotInfo(TypedDict):
    #: The snapshot number.
    snapshot: int
    created: str | None
    operation: str
    #: The item count.
    items: int


def summarize_snapshot(snapshot: Snapshot) -> IndexInfo:
    manifest = snapshot.manifest
    reported_outcomes = [outcome for outcome in Outcome if outcome != Outcome.NOT_MEDIA]
    failures = select_outcomes(snapshot.read_failures(), *reported_outcomes)
    return IndexInfo(
        items=len(snapshot),
        snapshot=manifest.number,
        created=_format_creation_time(manifest),
        source=manifest.source.url,
        include=list(manifest.source.include),
        exclude=list(manifest.source.exclude),
        recipe=manifest.recipe.name,
        blocks=[
            BlockInfo(
                name=b.name, size=b.size, distance=b.distance, weight=b.weight, concepts=b.concepts
            )
            for b in manifest.recipe.blocks
        ],
        models={name: list(model.concepts) for name, model in manifest.models.items()},
        failures=[
            FailureInfo(id=row["file"], reason=row["reason"], outcome=row["outcome"])
            for row in failures.to_pylist()
        ],
    )


def summarize_history(repository: Repository) -> list[SnapshotInfo]:
    return [
        SnapshotInfo(
            snapshot=manifest.number,
            created=_format_creation_time(manifest),
            operation=manifest.operation,
            items=manifest.item_count,
        )
        for manifest in repository.read_history()
    ]


def _format_creation_time(manifest: Manifest) -> str | None:
    return manifest.created.isoformat(timespec="seconds") if manifest.created else None
