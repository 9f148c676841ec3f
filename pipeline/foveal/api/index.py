"""`Index`: the queries and jobs on one snapshot, and the commits that build on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

import pyarrow as pa

from foveal import concepts, duplicates, io, maintenance, neighbors, reports, search, storage
from foveal.errors import validate_minimum
from foveal.execution.context import DEFAULT_WAIT_SECONDS, AnyClient, computing
from foveal.io.location import PathLike
from foveal.io.storage_options import StorageOptions
from foveal.recipes.recipe import Recipe
from foveal.storage import summary
from foveal.storage.locations import locate_index
from foveal.storage.rows import ITEM_COLUMNS
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import Transaction

if TYPE_CHECKING:
    import dask.array

    from foveal.concepts.training import TrainingReport
    from foveal.concepts.training_data import LabelSource
    from foveal.concepts.weight_tuning import TuningResult
    from foveal.io.outputs import Output
    from foveal.maintenance.compaction import CompactReport
    from foveal.maintenance.garbage_collection import CleanupReport
    from foveal.maintenance.integrity import VerifyReport
    from foveal.neighbors.approximate import ApproximateNeighborsReport
    from foveal.reports.gallery import Gallery
    from foveal.reports.pages import Page
    from foveal.search.engine import SearchEngine
    from foveal.search.query_images import QueryImage

#: Retrieval weights by block name. They override the stored weights for one call.
Weights = Mapping[str, float] | None


class _ClusterOptions(TypedDict, total=False):
    """The parameters of `computing`, which the overloads below would otherwise repeat."""

    workers: int | None
    scheduler: str | None
    client: AnyClient
    wait: float


class _NeighborOptions(_ClusterOptions, total=False):
    weights: Weights
    since: int | None
    against: PathLike | Index | None


def open(
    location: PathLike,
    snapshot: int | None = None,
    *,
    warm: bool = True,
    storage_options: StorageOptions | None = None,
) -> Index:
    """Open one snapshot of an index.

    Parameters
    ----------
    location
        The directory or URL of the index.
    snapshot
        The number of an earlier snapshot that has not expired. The default is the newest.
    warm
        Keep the descriptors in memory after the first search, if they fit in half of the memory.
    storage_options
        fsspec options for the index, such as `profile` or `endpoint_url`. They also apply to the
        outputs and label tables on the same kind of storage.

    Examples
    --------
    >>> index = foveal.open("s3://archive/index", storage_options={"profile": "archive"})
    """
    return Index(Snapshot.from_location(locate_index(location, storage_options), snapshot), warm)


class Index:
    """One snapshot of an index, as `foveal.open` returns it.

    It moves to a newer snapshot only when one of its methods commits.

    A method that runs a job takes `workers`, `scheduler`, `client` and `wait`; see `computing`.
    Its `out` is a `.parquet`, `.csv` or `.jsonl` file, or a directory of Parquet parts if it ends
    in "/". With `out` it returns the number of rows written, and without it an Arrow table.
    """

    def __init__(self, snapshot: Snapshot, warm: bool = True) -> None:
        self.stored_snapshot, self._is_warm = snapshot, warm

    def __len__(self) -> int:
        return len(self.stored_snapshot)

    def __repr__(self) -> str:
        contents = f"{len(self):,} items, recipe {self.recipe.name}, snapshot {self.snapshot}"
        return f"<foveal.Index {self.stored_snapshot.root}: {contents}>"

    def _repr_html_(self) -> str:
        return reports.result_pages.render_summary_page(self.stored_snapshot)._repr_html_()

    @property
    def snapshot(self) -> int:
        """The number of the open snapshot."""
        return self.stored_snapshot.manifest.number

    @property
    def recipe(self) -> Recipe:
        """The stored recipe, with the current weights."""
        return self.stored_snapshot.recipe

    @cached_property
    def search_engine(self) -> SearchEngine:
        return search.SearchEngine(self.stored_snapshot, self._is_warm)

    @cached_property
    def gallery(self) -> Gallery:
        return reports.gallery.Gallery(self.stored_snapshot)

    def info(self) -> summary.IndexInfo:
        """Return the size, source, recipe, blocks, models and failed files.

        Examples
        --------
        >>> index.info()["items"]
        1200
        """
        return summary.summarize_snapshot(self.stored_snapshot)

    def history(self) -> list[summary.SnapshotInfo]:
        """Return the snapshots that have not expired, oldest first.

        Examples
        --------
        >>> [snapshot["operation"] for snapshot in index.history()]
        ['index', 'train']
        """
        return summary.summarize_history(self.stored_snapshot.repository)

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return one row for each item.

        Parameters
        ----------
        columns
            Metadata columns and block names. The default is all metadata columns.

        Examples
        --------
        >>> index.table(["id", "width", "fg_h"])
        """
        return self.stored_snapshot.read_columns(columns or ITEM_COLUMNS)

    def array(self, block: str) -> dask.array.Array:
        """Return the block named `block` as a lazy (items, size) float32 array, in table order.

        Examples
        --------
        >>> index.array("fg_h").mean(axis=0).compute()
        """
        return storage.lazy_arrays.make_block_array(self.stored_snapshot, block)

    def maps(self, layer: Literal["saliency", "mask"] = "saliency") -> dask.array.Array:
        """Return `layer` as a lazy (items, 128, 128) uint8 array, in table order.

        Examples
        --------
        >>> index.maps("mask")[0].compute()
        """
        return storage.lazy_arrays.make_map_array(self.stored_snapshot, layer)

    def search(
        self,
        picture: QueryImage | list[QueryImage] | None = None,
        *,
        id: str | Sequence[str] | None = None,
        at: float | None = None,
        k: int = 12,
        weights: Weights = None,
        explain: bool = False,
        prefix: str | None = None,
        kind: str | None = None,
        concept: str | None = None,
        model: str | None = None,
    ) -> pa.Table:
        """Return the `k` items nearest to an image or to an indexed item.

        Parameters
        ----------
        picture
            The query as a path, a URL, the bytes of a file or an array of pixels.
        id
            The query as an item's id. The result excludes that item.
        at
            The time in seconds of the query frame, if `picture` is a video.
        k
            The number of results for each query.
        weights
            Retrieval weights by block name, for this call.
        explain
            Add the column `contributions`, with each block's part of the distance.
        prefix, kind
            Return only items whose id starts with `prefix`, or that are an "image" or a "shot".
        concept, model
            Return only items with a probability of at least 0.5 for `concept`. `model` is needed
            if several models have that concept.

        Returns
        -------
        pyarrow.Table
            The columns `rank`, `id`, `distance` and the items' metadata. If `picture` or `id` is
            a list, the column `query` holds the index of each row's query in that list.

        Examples
        --------
        >>> index.search("query.jpg", k=5)["id"].to_pylist()
        """
        validate_minimum("k", k, 1)
        blocks = self.recipe.replace_weights(weights).get_ranking_blocks()
        filters = search.SearchFilters(prefix, kind, concept, model)
        matches = self.search_engine.run_query(blocks, picture, id, at, k, explain, filters)
        return reports.notebook.enable_thumbnail_display(matches, self.stored_snapshot)

    @overload
    def neighbors(
        self, k: int = 12, *, out: None = None, **options: Unpack[_NeighborOptions]
    ) -> pa.Table: ...
    @overload
    def neighbors(
        self, k: int = 12, *, out: PathLike, **options: Unpack[_NeighborOptions]
    ) -> int: ...
    def neighbors(
        self,
        k: int = 12,
        *,
        out: PathLike | None = None,
        weights: Weights = None,
        since: int | None = None,
        against: PathLike | Index | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> pa.Table | int:
        """Find the exact `k` nearest other items of every item.

        Parameters
        ----------
        k
            The number of neighbors of each item.
        out
            Where to write the columns `query_id`, `neighbor_id`, `rank` and `distance`.
        weights
            Retrieval weights by block name, for this call.
        since
            A snapshot number. Only the items that were added or changed after it are queries.
        against
            Another index to search, with the same recipe and vocabulary.

        Examples
        --------
        >>> index.neighbors(12, out="neighbors.parquet")
        14400
        """
        validate_minimum("k", k, 1)
        if isinstance(against, Index):
            searched_snapshot = against.stored_snapshot
        elif against:
            searched_snapshot = Snapshot.from_location(
                self.stored_snapshot.resolve_location(against, is_output=True)
            )
        else:
            searched_snapshot = self.stored_snapshot
        blocks = searched_snapshot.recipe.replace_weights(weights).get_ranking_blocks()
        output = None if out is None else self._make_output(out, "neighbors", searched_snapshot)
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            return neighbors.find_neighbors(
                execution, self.stored_snapshot, searched_snapshot, blocks, k, since, output
            )

    def approximate_neighbors(
        self,
        k: int = 12,
        *,
        out: PathLike,
        weights: Weights = None,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> ApproximateNeighborsReport:
        """Write approximate neighbors, in time that grows almost linearly with the index.

        The parameters are those of `neighbors`.

        Returns
        -------
        dict
            The number of `rows` written, and the `recall` measured on `checked` queries.

        Examples
        --------
        >>> index.approximate_neighbors(12, out="neighbors/")["recall"]
        0.995
        """
        validate_minimum("k", k, 1)
        blocks = self.recipe.replace_weights(weights).get_ranking_blocks()
        output = self._make_output(out, "neighbors")
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            return neighbors.find_approximate_neighbors(
                execution, self.stored_snapshot, blocks, k, output
            )

    @overload
    def duplicates(self, *, out: None = None, **options: Unpack[_ClusterOptions]) -> pa.Table: ...
    @overload
    def duplicates(self, *, out: PathLike, **options: Unpack[_ClusterOptions]) -> int: ...
    def duplicates(
        self,
        *,
        out: PathLike | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> pa.Table | int:
        """Find the groups of items that show the same image.

        Parameters
        ----------
        out
            Where to write the columns `group`, `id` and `keep`.

        Examples
        --------
        >>> index.duplicates().to_pylist()[0]
        {'group': 1, 'id': 'a.jpg', 'keep': True}
        """
        output = None if out is None else self._make_output(out, "duplicates")
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            groups = duplicates.find_duplicates(execution, self.stored_snapshot)
        return output.write_tables([groups], groups.schema) if output else groups

    def train(
        self,
        name: str,
        labels: LabelSource = None,
        *,
        kernel: str = "poly",
        blocks: Sequence[str] | None = None,
        seed: int = 0,
        allow_fewer_labels: bool = True,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> TrainingReport:
        """Train one SVM for each concept, and commit them as a model.

        Parameters
        ----------
        name
            The name of the model. It replaces a model of that name.
        labels
            A file or an Arrow table with `id`, `label` and optionally `relevant`. By default, an
            item's label is its directory.
        kernel
            "poly", "linear", "rbf" or "chi2".
        blocks
            The blocks to train on. The default is those that the recipe marks with `concepts`.
        seed
            The seed of the cross-validation folds.
        allow_fewer_labels
            With False, refuse if a concept of the stored model `name` would lose more than half
            of its positives or negatives. A job file trains with False.

        Returns
        -------
        dict
            The chosen parameters, and each concept's counts and cross-validated average precision.

        Examples
        --------
        >>> index.train("scenes", "labels.csv")["concepts"]["beach"]["average_precision"]
        0.93
        """
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            snapshot, report = concepts.train_model(
                execution,
                self.stored_snapshot,
                name,
                labels,
                kernel,
                blocks,
                seed,
                allow_fewer_labels,
            )
        self._set_snapshot(snapshot)
        return report

    @overload
    def score(
        self,
        model: str,
        *,
        out: None = None,
        top: int | None = None,
        **options: Unpack[_ClusterOptions],
    ) -> pa.Table: ...
    @overload
    def score(
        self,
        model: str,
        *,
        out: PathLike,
        top: int | None = None,
        **options: Unpack[_ClusterOptions],
    ) -> int: ...
    def score(
        self,
        model: str,
        *,
        out: PathLike | None = None,
        top: int | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> pa.Table | int:
        """Score every item for every concept of a model.

        Parameters
        ----------
        model
            The name of a model that `train` has stored.
        out
            Where to write the columns `id`, `concept`, `score` and `probability`. With `top`, it
            may be a TREC run file, which ends in `.run`.
        top
            Keep only this many highest-scoring items of each concept.

        Examples
        --------
        >>> index.score("scenes", top=100, out="top.csv")
        800
        """
        validate_minimum("top", 1 if top is None else top, 1)
        stored_model = concepts.find_model(self.stored_snapshot, model)
        output = None if out is None else self._make_output(out, "score")
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            return concepts.score_items(execution, self.stored_snapshot, stored_model, top, output)

    def tune(
        self,
        labels: LabelSource = None,
        *,
        store: bool = True,
        seed: int = 0,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> TuningResult:
        """Fit the blocks' retrieval weights to labels.

        Parameters
        ----------
        labels
            As for `train`.
        store
            Commit the weights if they are significantly better on held-out queries.
        seed
            The seed of the split into fitting and held-out files.

        Returns
        -------
        dict
            The `weights`, the precision `before` and `after`, and whether they were `stored`.

        Examples
        --------
        >>> index.tune("labels.csv", store=False)["weights"]
        """
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            report = concepts.tune_weights(execution, self.stored_snapshot, labels, seed)
        is_stored = store and report["improved"]
        if is_stored:
            self.set_weights(report["weights"])
        return {**report, "stored": is_stored, "snapshot": self.snapshot}

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Commit the retrieval `weights` of some blocks, by name. No feature is extracted again.

        Examples
        --------
        >>> index.set_weights({"fg_lbp": 2.5})
        """
        self.recipe.replace_weights(weights).get_ranking_blocks()  # This rejects all-zero weights.
        self._commit_recipe("weights", lambda recipe: recipe.replace_weights(weights))

    def attach(
        self,
        name: str,
        vectors: PathLike,
        *,
        column: str | None = None,
        distance: str = "cosine",
        weight: float = 1,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> None:
        """Commit user-supplied vectors as a block.

        Parameters
        ----------
        name
            The name of the block. It replaces an attached block of that name.
        vectors
            A Parquet file with `id` and a list column, and one row for every item.
        column
            The list column, if the file has several.
        distance
            "cosine", "l2" or "chi2".
        weight
            The block's retrieval weight.

        Examples
        --------
        >>> index.attach("clip", "clip.parquet", weight=30)
        """
        table = self.stored_snapshot.resolve_location(vectors)
        block = storage.attached_vectors.make_attached_block(table, name, column, distance, weight)
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            self._set_snapshot(
                maintenance.edits.attach_block(execution, self.stored_snapshot, block)
            )

    def detach(self, name: str) -> None:
        """Commit the removal of the attached block `name`.

        Examples
        --------
        >>> index.detach("clip")
        """
        self._commit_recipe("detach", lambda recipe: recipe.drop_attached_block(name))

    def export(self, out: PathLike) -> int:
        """Write each item's metadata and blocks to `out`, and return the number of rows.

        A Parquet export also holds the recipe, vocabulary and models, for `foveal.import_table`.

        Examples
        --------
        >>> index.export("items.parquet")
        1200
        """
        return maintenance.exchange.export_snapshot(
            self.stored_snapshot, self._make_output(out, "export")
        )

    def show(
        self,
        table: pa.Table,
        picture: QueryImage | None = None,
        *,
        id: str | None = None,
        at: float | None = None,
    ) -> Page:
        """Return a page with the thumbnails of the items in a table.

        Parameters
        ----------
        table
            Any table with an `id` column.
        picture, id, at
            The query, as passed to `search`. The page shows it first.

        Examples
        --------
        >>> index.show(index.score("scenes", top=6)).save("top.html")
        """
        query = None
        if id is not None:
            item_id = self.search_engine.items["id"][self.search_engine.find_position(id)].as_py()
            [query] = self.gallery.make_cards([{"id": item_id}])
        elif picture is not None:
            query = reports.result_pages.make_query_card(self.stored_snapshot, picture, at)
        return reports.result_pages.render_results_page(self.gallery, table, query)

    def report(
        self,
        out: PathLike | None = None,
        *,
        steps: Sequence[Mapping[str, object]] = (),
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> Page:
        """Return a page with sample searches, maps, concepts, duplicates and failed files.

        Parameters
        ----------
        out
            An `.html` file to write the page to.
        steps
            The `steps` of a run report, whose statistics are added to the page.

        Examples
        --------
        >>> index.report("report.html")
        """
        file = None if out is None else self.stored_snapshot.resolve_location(out, is_output=True)
        if file:
            reports.pages.validate_page_output(file, self.stored_snapshot.protected_locations)
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            page = reports.overview.render_report(
                self.gallery, self.search, lambda: self.duplicates(client=execution), steps
            )
        if file:
            page.save(file)
        return page

    def verify(
        self,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> VerifyReport:
        """Check every stored object's checksums. The next indexing run repairs corrupt ones.

        Examples
        --------
        >>> index.verify().damaged
        []
        """
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            return maintenance.integrity.verify_snapshot(execution, self.stored_snapshot)

    def compact(
        self,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        client: AnyClient = None,
        wait: float = DEFAULT_WAIT_SECONDS,
    ) -> CompactReport:
        """Merge small rows files, and rewrite those with many deleted rows.

        Examples
        --------
        >>> index.compact()
        CompactReport(snapshot=31, files_before=30, files_after=1)
        """
        with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
            snapshot, report = maintenance.compaction.compact_snapshot(
                execution, self.stored_snapshot
            )
        self._set_snapshot(snapshot)
        return report

    def gc(self, keep_days: float = 30, grace_hours: float = 24) -> CleanupReport:
        """Mark the objects that no retained snapshot references, and delete those marked earlier.

        Parameters
        ----------
        keep_days
            How long a snapshot is retained after a newer one has replaced it.
        grace_hours
            The time between marking an object and deleting it.

        Examples
        --------
        >>> index.gc(keep_days=7).deleted
        42
        """
        collect_garbage = maintenance.garbage_collection.collect_garbage
        snapshot, report = collect_garbage(self.stored_snapshot.root, keep_days, grace_hours)
        self._set_snapshot(snapshot)
        return report

    def _make_output(self, out: PathLike, command: str, *other_inputs: Snapshot) -> Output:
        protected = self.stored_snapshot.protected_locations
        for snapshot in other_inputs:
            protected = protected.merge(snapshot.protected_locations)
        location = self.stored_snapshot.resolve_location(out, is_output=True)
        return io.outputs.Output.from_argument(out, location, command, protected)

    def _commit_recipe(self, operation: str, edit: Callable[[Recipe], Recipe]) -> None:
        transaction = Transaction(
            self.stored_snapshot,
            operation,
            lambda latest: latest.replace(recipe=edit(latest.recipe)),
        )
        self._set_snapshot(transaction.commit())

    def _set_snapshot(self, snapshot: Snapshot) -> None:
        self.stored_snapshot = snapshot
        for cached_name in ("search_engine", "gallery"):
            self.__dict__.pop(cached_name, None)
