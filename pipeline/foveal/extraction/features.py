"""Feature extraction: the task that turns a partition of files into a segment, and its job."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import recipes
from foveal.execution.executor import Executor
from foveal.execution.isolation import DecodeWatchdog
from foveal.extraction.file_decoder import DecodedItem, FileDecoder, SourceFile, map_partitions
from foveal.extraction.partitioning import estimate_file_seconds
from foveal.io.location import Location
from foveal.recipes.recipe import Recipe
from foveal.storage import maps, parquet, rows
from foveal.storage.failures import Failure
from foveal.storage.manifest import StoredVocabulary
from foveal.storage.row_files import RowSlice
from foveal.storage.vocabularies import load_vocabulary


@dataclass(frozen=True)
class ExtractionContext:
    """The index root, decoder, recipe and vocabulary that all extraction tasks of a run share."""

    root: Location
    decoder: FileDecoder
    recipe: Recipe
    vocabulary: StoredVocabulary | None


class ExtractionResult(NamedTuple):
    #: The rows of the files that succeeded, in segments under `pending/`.
    segments: list[RowSlice]
    failures: list[Failure]


def extract_features(
    executor: Executor,
    context: ExtractionContext,
    files: pa.Table,
    segment_directory: str,
    max_partition_size: int | None,
) -> ExtractionResult:
    """Extract the features and maps of the listed `files` on the workers."""
    results = map_partitions(
        executor,
        "Extracting features",
        extract_partition,
        (context, segment_directory),
        files,
        estimate_file_seconds(files, context.recipe),
        max_partition_size,
    )
    return ExtractionResult(
        [segment for result in results for segment in result.segments],
        [failure for result in results for failure in result.failures],
    )


def extract_partition(
    watchdog: DecodeWatchdog, context: ExtractionContext, segment_directory: str, files: pa.Table
) -> ExtractionResult:
    """Write the maps and the segment of one partition. Indexing spends most of its time here."""
    root, recipe, segment_id = context.root, context.recipe, uuid.uuid4().hex
    extractor = recipes.extractor.FeatureExtractor(
        recipe, load_vocabulary(root, context.vocabulary)
    )
    map_writer = maps.MapWriter(root, segment_id)
    records: list[dict[str, object]] = []
    failures: list[Failure] = []

    def extract_item(file: SourceFile, item: DecodedItem) -> tuple[np.ndarray, np.ndarray]:
        image = extractor.add_image(item.rgb)
        records.append(_make_record(file, item))
        map_shape = maps.MAP_SIDE, maps.MAP_SIDE
        return image.render_saliency(*map_shape), image.render_mask(*map_shape)

    for saliency, mask in context.decoder.process_items(watchdog, files, extract_item, failures):
        records[-1]["maps"], records[-1]["map_row"] = map_writer.add_maps(saliency, mask)
    map_writer.flush()
    columns = pa.Table.from_pylist(records, rows.METADATA_SCHEMA).columns
    columns += [rows.convert_to_column(vectors) for vectors in extractor.get_blocks().values()]
    table = pa.table(columns, schema=rows.make_schema(recipe.computed_blocks))
    if failures:  # If a video fails, its earlier shots are dropped too.
        failed_files = pa.array([failure.file for failure in failures])
        table = table.filter(pc.invert(pc.is_in(table["file"], failed_files)))
    if not len(table):
        return ExtractionResult([], failures)
    # The Parquet file is written last, so that its existence implies that of its maps.
    name = f"{segment_directory}/{segment_id}.parquet"
    segment = parquet.write_tables(root, name, table.schema, [table])
    return ExtractionResult([RowSlice(segment, range(len(table)))], failures)


def _make_record(file: SourceFile, item: DecodedItem) -> dict[str, object]:
    """Return the metadata columns of one item. Keys outside the schema are ignored."""
    record = file._asdict() | {"width": item.width, "height": item.height}
    if not (shot := item.shot):
        return record | {"id": file.file, "kind": "image"}
    shot_id = f"{file.file}#frames={shot.first_frame}-{shot.last_frame}"
    return record | shot._asdict() | {"id": shot_id, "kind": "shot", "rgb": None}
