"""The manifest: the JSON document that lists the objects of one snapshot.

`Field(alias=...)` sets a field's JSON key, which must not change.
"""

from datetime import datetime
from typing import Any, Self

from pydantic import Field

from foveal.errors import FormatVersionError
from foveal.recipes.recipe import Recipe
from foveal.settings import Settings
from foveal.sources.registry import AnySource

FORMAT_VERSION = 2


class StoredFile(Settings):
    """A Parquet file of an index, with its name relative to the index and its size in bytes."""

    name: str
    size: int


class RowsFile(StoredFile):
    row_count: int = Field(alias="rows")
    deleted_count: int = Field(default=0, alias="deleted")

    @property
    def live_count(self) -> int:
        return self.row_count - self.deleted_count


class StoredVocabulary(Settings):
    file: StoredFile
    sha256: str
    #: The number of images that it was fitted on.
    sample_size: int = Field(alias="sampled")
    #: Whether it was copied from another index with `like`. Such a vocabulary is never refitted.
    is_borrowed: bool = Field(default=False, alias="borrowed")
    #: The estimated number of images added, changed or removed since it was fitted.
    turnover: int = 0


class StoredModel(Settings):
    arrays: StoredFile
    labels: StoredFile
    kernel: str
    seed: int
    #: The names of the blocks that the model was trained on.
    blocks: tuple[str, ...]
    #: `Manifest.compute_descriptor_hash(blocks)` at the time of training.
    descriptor_hash: str = Field(alias="meaning")
    #: The names of the concepts that the model scores.
    concepts: tuple[str, ...]


class GarbageMark(Settings):
    """A file that lists unreferenced objects, which a later garbage collection deletes."""

    file: StoredFile
    marked_time: datetime = Field(alias="at")


class Manifest(Settings):
    format: int = FORMAT_VERSION
    #: The snapshot number. It is 0 before the first commit.
    number: int = 0
    #: A random identifier of the commit that wrote this manifest.
    commit_id: str = Field(default="", alias="writer")
    created: datetime | None = None
    operation: str = ""

    source: AnySource
    recipe: Recipe
    #: The hash and the weights of the recipe that the user last passed. They distinguish an edit
    #: of the recipe file from weights that were stored later.
    declared_recipe_hash: str = Field(default="", alias="declared")
    declared_weights: dict[str, float] = {}
    max_pixels: int | None = None
    pin_vocabulary: bool = False
    vocabulary: StoredVocabulary | None = None
    row_files: tuple[RowsFile, ...] = Field(default=(), alias="rows")
    deletions: StoredFile | None = None
    failures: StoredFile | None = None
    models: dict[str, StoredModel] = {}

    #: Snapshots with lower numbers have expired.
    oldest_number: int = Field(default=1, alias="oldest")
    #: The lists of objects that garbage collection has marked and not yet deleted.
    marks: tuple[GarbageMark, ...] = ()

    @classmethod
    def from_document(cls, document: dict[str, Any], origin: object) -> Self:
        """Validate the parsed JSON of any format version. Errors name `origin`."""
        if document["format"] > FORMAT_VERSION:
            raise FormatVersionError(
                f"{origin} has format {document['format']}, and this version reads up to format "
                f"{FORMAT_VERSION}; upgrade Foveal"
            )
        if document["format"] == 1:
            _migrate_format_1(document)
        return cls.model_validate(document)

    @property
    def item_count(self) -> int:
        return sum(file.live_count for file in self.row_files)

    def compute_descriptor_hash(self, block_names: tuple[str, ...] = ()) -> str:
        """Return a string that is equal for two manifests whose vectors can be compared.

        It covers the recipe, the vocabulary and the attached blocks in `block_names`.
        """
        parts = [self.recipe.identity[:16]]
        if self.vocabulary:
            parts.append(self.vocabulary.sha256[:16])
        parts += [b.revision for b in self.recipe.attached_blocks if b.name in block_names]
        return "-".join(parts)

    def list_files(self) -> list[StoredFile]:
        """Return every Parquet file that the snapshot references."""
        model_files = [file for m in self.models.values() for file in (m.arrays, m.labels)]
        other_files = (
            self.vocabulary.file if self.vocabulary else None,
            self.deletions,
            self.failures,
        )
        return [*self.row_files, *model_files, *filter(None, other_files)]


def _migrate_format_1(document: dict[str, Any]) -> None:
    """Convert a manifest of format 1 to format 2 in place. No other object differs."""
    source, vocabulary = document["source"], document.get("vocabulary")
    source["kind"] = "file list" if source.pop("is_list") else "directory"
    if vocabulary:
        # Format 1 has only the size of the collection at the time of fitting.
        fitted_count = vocabulary.pop("collection")
        item_count = sum(file["rows"] - file["deleted"] for file in document.get("rows", ()))
        vocabulary["turnover"] = abs(item_count - fitted_count) if item_count else 0
    document["format"] = 2
