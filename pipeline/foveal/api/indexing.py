"""The public functions that create an index or replace its contents."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from foveal import concepts, indexing, maintenance
from foveal.execution.context import DEFAULT_WAIT_SECONDS, AnyClient, computing
from foveal.io.location import Location, PathLike
from foveal.io.storage_options import StorageOptions
from foveal.sources.source import DEFAULT_TIMEOUT_SECONDS
from foveal.storage.locations import locate_index
from foveal.storage.recipe_files import load_recipe
from foveal.storage.transaction import Transaction

if TYPE_CHECKING:
    from foveal.indexing.changes import IndexReport


def index(
    source: PathLike,
    to: PathLike,
    *,
    recipe: PathLike | None = None,
    like: PathLike | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    shots: PathLike | None = None,
    max_pixels: int | None = None,
    pin_vocabulary: bool | None = None,
    source_options: StorageOptions | None = None,
    index_options: StorageOptions | None = None,
    dry_run: bool = False,
    rebuild: bool = False,
    moved: bool = False,
    allow_removals: bool = False,
    retry_failed: bool = False,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    partition_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> "IndexReport":
    """Make an index match its source. The call creates a new index or updates an existing one.

    The index stores the parameters from `recipe` to `source_options`, except `like`. Leaving one
    of them at None keeps its stored value.

    Parameters
    ----------
    source
        A directory, an object prefix or a file list.
    to
        The directory or S3 prefix of the index.
    recipe
        The name of a built-in recipe, or a TOML file. The default is "standard".
    like
        Another index, whose recipe, vocabulary and models this one starts with.
    include
        Glob patterns that select files. They replace the stored ones.
    exclude
        Glob patterns that exclude files. They are added to the stored ones; an empty list or
        an empty pattern clears those.
    shots
        A directory of shot lists.
    max_pixels
        The maximum pixel count of an image to decode. The default is 250 million.
    pin_vocabulary
        Never fit the vocabulary again, however the collection changes.
    source_options, index_options
        fsspec options for each location, such as `profile`, `endpoint_url` or `anon`. They may
        not contain a secret.
    dry_run
        Report the plan and change nothing.
    rebuild
        Extract the features of every file again. This allows another recipe.
    moved
        Accept that the collection is now at `source`.
    allow_removals
        Allow the run to remove all items, or more than both 100 and a tenth of them.
    retry_failed
        Decode the files that failed earlier, although they have not changed.
    timeout
        The seconds that a decoder or an HTTP request may go without progress.
    partition_size
        The maximum number of files in one task.
    workers, scheduler, client, wait
        Where the job runs; see `computing`.

    Returns
    -------
    IndexReport
        The counts of files and items, and the snapshot number.

    Examples
    --------
    >>> report = foveal.index("s3://open-data/photos", "index", source_options={"anon": True})
    >>> report.added, report.failed
    (1200, 0)
    """
    settings = {
        "recipe": _convert_path(recipe),
        "like": _convert_path(like),
        "include": [include] if isinstance(include, str) else include,
        "exclude": [exclude] if isinstance(exclude, str) else exclude,
        "shots": _convert_path(shots),
        "max_pixels": max_pixels,
        "pin_vocabulary": pin_vocabulary,
        "source_options": source_options,
        "index_options": index_options,
        "dry_run": dry_run,
        "rebuild": rebuild,
        "moved": moved,
        "allow_removals": allow_removals,
        "retry_failed": retry_failed,
        "timeout": timeout,
        "partition_size": partition_size,
    }
    options = indexing.options.IndexOptions.from_mapping(settings, "index")
    locations = Location.from_string(source), Location.from_string(to)
    with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
        return indexing.synchronization.synchronize_index(execution, *locations, options)


def import_table(
    table: PathLike,
    to: PathLike,
    recipe: PathLike | None = None,
    *,
    storage_options: StorageOptions | None = None,
) -> int:
    """Create an index from a Parquet table, and return its number of items.

    Parameters
    ----------
    table
        A file that `Index.export` wrote, or any table with `id` and a column for each block.
    to
        The new index.
    recipe
        The recipe of the blocks. An export records its own, with its vocabulary and models.
    storage_options
        fsspec options for `to`, and for `table` if it has the same protocol.

    Examples
    --------
    >>> foveal.import_table("items.parquet", "copy.index")
    1200
    """
    root, table_location = locate_index(to, storage_options), Location.from_string(table)
    if table_location.protocol == root.protocol:
        table_location = table_location.with_options(storage_options)
    draft, omitted_arrays = maintenance.exchange.import_objects(
        table_location, root, load_recipe(recipe) if recipe else None
    )
    if omitted_arrays:
        with computing() as execution:
            models = concepts.retrain_stale_models(execution, draft, draft, omitted_arrays)
        draft = draft.make_draft(models=models)
    return len(Transaction(draft, "import", lambda manifest: manifest).commit())


def restore(
    location: PathLike, snapshot: int, *, storage_options: StorageOptions | None = None
) -> int:
    """Commit the contents of an earlier snapshot again, and return the new snapshot's number.

    Parameters
    ----------
    location
        The index.
    snapshot
        The number of a snapshot that has not expired.
    storage_options
        fsspec options for `location`.

    Examples
    --------
    >>> foveal.restore("photos.index", 3)
    8
    """
    root = locate_index(location, storage_options)
    return maintenance.edits.restore_snapshot(root, snapshot).manifest.number


def _convert_path(value: PathLike | None) -> str | None:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
