"""Export of a snapshot as one table, and import of such a table as a new index.

The metadata of a Parquet export holds the settings, the vocabulary and the models.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.io.location import Location
from foveal.io.outputs import Output
from foveal.progress import track_progress
from foveal.recipes.recipe import Recipe
from foveal.sources.file_list import FileListSource
from foveal.storage import parquet, row_files, rows
from foveal.storage.attached_vectors import convert_user_vectors, open_user_parquet
from foveal.storage.layout import is_generated_name
from foveal.storage.manifest import Manifest, StoredFile
from foveal.storage.repository import Repository
from foveal.storage.snapshot import Snapshot

_MANIFEST_KEY, _VOCABULARY_KEY = b"foveal", b"foveal.vocabulary"
_EMBEDDED_DIRECTORIES = "vocabularies/", "models/"
_EXPORTED_FIELDS = {
    *("format", "source", "recipe", "declared_recipe_hash", "declared_weights"),
    *("max_pixels", "pin_vocabulary", "vocabulary", "models"),
}
# Parquet readers limit the metadata to 100 MB, and it is encoded in Base64 twice. A model whose
# arrays do not fit is exported as its labels, from which the import trains it again.
_MAX_EMBEDDED_BYTES = 48 << 20


def export_snapshot(snapshot: Snapshot, output: Output) -> int:
    """Write one row for each item, and return the row count."""
    manifest = snapshot.manifest
    files = {_make_metadata_key(model.labels): model.labels for model in manifest.models.values()}
    if manifest.vocabulary:
        files[_VOCABULARY_KEY] = manifest.vocabulary.file
    for model in manifest.models.values():
        if sum(file.size for file in (*files.values(), model.arrays)) <= _MAX_EMBEDDED_BYTES:
            files[_make_metadata_key(model.arrays)] = model.arrays
    metadata = {_MANIFEST_KEY: manifest.model_dump_json(include=_EXPORTED_FIELDS).encode()}
    for key, file in files.items():
        metadata[key] = base64.b64encode((snapshot.root / file.name).read_bytes())
    columns = [*rows.ITEM_COLUMNS, *(block.name for block in snapshot.recipe.blocks)]
    schema = snapshot.get_schema(columns).with_metadata(metadata)
    return output.write_tables(snapshot.scan_columns(columns), schema)


def import_objects(
    table: Location, root: Location, recipe: Recipe | None
) -> tuple[Snapshot, set[str]]:
    """Write the objects of a new index at `root` from `table`, without committing.

    Returns the draft, and the names of its models' arrays that the table does not contain.
    """
    repository = Repository(root)
    repository.validate_index_directory()
    if repository.list_snapshot_numbers():
        raise SafetyCheckError(f"{root} is an index already; import into a new directory")
    with open_user_parquet(table) as file:
        metadata = file.schema_arrow.metadata or {}
        manifest = _parse_manifest(table, metadata, recipe)
        _validate_columns(table, file, manifest.recipe)
        repository.initialize()
        tables = _convert_batches(table, file, manifest)
        tables_per_file = row_files.MAX_ROWS_PER_FILE // parquet.ROW_GROUP_SIZE
        new_files = tuple(
            row_files.write_rows_file(
                root, manifest.recipe, chain([first], islice(tables, tables_per_file - 1))
            )
            for first in tables
        )

    def write_embedded_file(key: bytes, file: StoredFile) -> StoredFile:
        # The name is kept, since a renamed label table is treated as one that `like` copied.
        with _translate_metadata_errors(table):
            data = base64.b64decode(metadata[key])
            if not (is_generated_name(file.name) and file.name.startswith(_EMBEDDED_DIRECTORIES)):
                raise ValueError(file.name)
        (root / file.name).write_bytes(data)
        return file.replace(size=len(data))

    vocabulary, models, omitted_names = manifest.vocabulary, {}, set()
    if vocabulary:
        vocabulary = vocabulary.replace(file=write_embedded_file(_VOCABULARY_KEY, vocabulary.file))
    for name, model in manifest.models.items():
        models[name] = model.replace(
            labels=write_embedded_file(_make_metadata_key(model.labels), model.labels)
        )
        arrays_key = _make_metadata_key(model.arrays)
        if arrays_key in metadata:
            models[name] = models[name].replace(
                arrays=write_embedded_file(arrays_key, model.arrays)
            )
        else:
            omitted_names.add(model.arrays.name)
    manifest = manifest.replace(row_files=new_files, vocabulary=vocabulary, models=models)
    return Snapshot(root, manifest, is_draft=True), omitted_names


def _make_metadata_key(file: StoredFile) -> bytes:
    return f"foveal.{file.name}".encode()


@contextmanager
def _translate_metadata_errors(table: Location) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidInputError(
            f"{table.name} has invalid Foveal metadata; export it again"
        ) from error


def _parse_manifest(
    table: Location, metadata: dict[bytes, bytes], recipe: Recipe | None
) -> Manifest:
    if _MANIFEST_KEY not in metadata:
        if recipe is None:
            raise InvalidInputError(f"{table.name} does not record its recipe; pass `recipe=`")
        return Manifest(source=FileListSource(url=table.url), recipe=recipe)
    with _translate_metadata_errors(table):
        manifest = Manifest.from_document(json.loads(metadata[_MANIFEST_KEY]), table.name)
    # Any other field, such as a garbage mark, would refer to objects that the import did not write.
    manifest = Manifest(**{name: getattr(manifest, name) for name in _EXPORTED_FIELDS})
    if recipe is None:
        return manifest
    if recipe.identity != manifest.recipe.identity:
        raise InvalidInputError(f"{table.name} was made with another recipe; omit `recipe=`")
    if {block.name: block.weight for block in recipe.blocks} == manifest.declared_weights:
        return manifest  # The index was built with this recipe, so the stored weights are kept.
    blocks = recipe.blocks + manifest.recipe.attached_blocks
    return manifest.replace(recipe=recipe.replace(blocks=blocks))


def _validate_columns(table: Location, file: pq.ParquetFile, recipe: Recipe) -> None:
    for column in ("id", *(block.name for block in recipe.blocks)):
        if column not in file.schema_arrow.names:
            raise InvalidInputError(
                f"{table.name} has no column {column!r}, which recipe {recipe.name} needs"
            )
    ids = file.read(["id"], use_threads=False)["id"].cast(pa.large_string())
    if ids.null_count or not len(ids):
        raise InvalidInputError(f"{table.name} needs at least one row, and an id in every row")
    counts = ids.value_counts()
    repeated = counts.filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        raise InvalidInputError(f"{table.name} has the id {repeated[0]['values'].as_py()!r} twice")


def _convert_batches(
    table: Location, file: pq.ParquetFile, manifest: Manifest
) -> Iterator[pa.Table]:
    """Yield the rows of `file` with every stored column, and without map addresses."""
    with track_progress("Importing", file.metadata.num_rows, "items") as update_progress:
        for batch in file.iter_batches(parquet.ROW_GROUP_SIZE, use_threads=False):
            ids, row_count = batch["id"], len(batch)
            columns = dict.fromkeys(rows.METADATA_SCHEMA.names, pa.nulls(row_count))
            columns |= {"file": ids, "kind": pa.repeat("image", row_count)}
            columns |= dict.fromkeys(("size", "stamp"), pa.repeat(0, row_count))
            if manifest.source.is_explicit:
                columns["location"] = batch["uri"] if "uri" in batch.column_names else ids
            columns |= {n: batch[n] for n in batch.column_names if n not in ("maps", "map_row")}
            for block in manifest.recipe.blocks:
                vectors = convert_user_vectors(batch[block.name], ids, block, table)
                columns[block.name] = rows.convert_to_column(vectors)
            update_progress(row_count)
            yield pa.table(columns)
