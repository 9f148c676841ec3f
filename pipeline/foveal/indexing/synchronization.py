"""One indexing run: list, plan, fit the vocabulary, extract, merge and commit."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from foveal import concepts
from foveal.errors import CommitConflictError, CorruptDataError, FovealError, StorageError
from foveal.execution.context import ExecutionContext
from foveal.extraction.features import ExtractionContext, ExtractionResult, extract_features
from foveal.extraction.file_decoder import FileDecoder
from foveal.extraction.partitioning import estimate_file_seconds, estimate_image_counts
from foveal.extraction.vocabulary import fit_vocabulary, load_pretrained_arrays
from foveal.indexing import segments
from foveal.indexing.changes import ChangeSet, IndexReport, SourceUnavailableError
from foveal.indexing.drift import find_refit_reason
from foveal.indexing.options import IndexOptions, resolve_target
from foveal.indexing.planning import make_plan
from foveal.indexing.template import copy_from_template
from foveal.io import names
from foveal.io.location import Location
from foveal.io.storage_options import validate_storage_options
from foveal.maintenance import integrity
from foveal.progress import logger
from foveal.sources.source import match_paths
from foveal.storage import parquet, transaction
from foveal.storage.attached_vectors import validate_attached_vectors
from foveal.storage.failures import Failure, Outcome, select_outcomes
from foveal.storage.layout import INDEX_MARKER
from foveal.storage.manifest import Manifest, RowsFile
from foveal.storage.repository import Repository
from foveal.storage.row_files import write_deletions
from foveal.storage.snapshot import Snapshot

_MAX_ATTEMPTS = 8


def synchronize_index(
    execution: ExecutionContext,
    source: Location,
    root: Location,
    options: IndexOptions,
    inherits_settings: bool = True,
) -> IndexReport:
    """Make the index at `root` match `source`. See `resolve_target` for `inherits_settings`."""
    validate_storage_options(options.index_options or {}, "index_options")
    repository = Repository(root.with_options(options.index_options))
    repository.validate_index_directory()
    attempt_count = 0
    while True:
        base = repository.read_latest_manifest()
        target = resolve_target(repository.root, base, source, options, inherits_settings)
        try:
            return _run_indexing(execution, base, *target, options)
        except (CommitConflictError, CorruptDataError) as error:
            attempt_count += 1
            # An object of a snapshot that has since expired is not corruption.
            is_corrupt = (
                isinstance(error, CorruptDataError) and repository.read_latest_manifest() == base
            )
            if is_corrupt or attempt_count == _MAX_ATTEMPTS:
                raise
        logger.info("Another run changed the index; planning again and reusing the finished work")


def _run_indexing(
    execution: ExecutionContext,
    base: Manifest | None,
    target: Snapshot,
    template: Snapshot | None,
    options: IndexOptions,
    may_refit: bool = True,
) -> IndexReport:
    root, recipe, manifest = target.root, target.recipe, target.manifest

    # List the source, and exclude the corrupt objects of the index.
    listing = manifest.source.list_files(root, options.timeout)
    source = manifest.source.replace(mount_points=tuple(sorted(listing.gaps.mount_points)))
    corruption = integrity.find_corruption(target)
    draft = integrity.exclude_corrupt_files(target, corruption.files).make_draft(source=source)

    # Plan, and decide whether the existing rows can be kept.
    vocabulary = manifest.vocabulary
    if vocabulary and vocabulary.file.name in corruption.files:
        vocabulary = None
    full_rebuild = base is None or options.rebuild or (recipe.has_vocabulary and not vocabulary)
    has_new_limit = base is not None and manifest.max_pixels != base.max_pixels
    retry_failed = options.retry_failed or options.rebuild or has_new_limit
    plan = make_plan(listing, draft, full_rebuild, retry_failed, corruption)
    decoder = FileDecoder(source, recipe.size, manifest.max_pixels, options.timeout)
    context = ExtractionContext(root, decoder, recipe, vocabulary)
    changes, refit_reason = ChangeSet(plan, draft, full_rebuild), None
    if may_refit and not full_rebuild and not changes.unreadable_item_count:
        refit_reason = find_refit_reason(execution, context, draft, plan)
    if refit_reason:
        full_rebuild, plan = True, make_plan(listing, draft, True, retry_failed)
        changes = ChangeSet(plan, draft, full_rebuild)

    # Run the safety checks that need no extraction.
    try:
        if not options.allow_removals:
            changes.validate_removals()
            changes.validate_rebuild()
        for block in recipe.attached_blocks if len(plan.work) else ():
            image_ids = plan.work["file"].filter(match_paths(plan.work, names.IMAGE_PATTERN))
            validate_attached_vectors(draft, block, image_ids)
    except FovealError as error:
        if not options.dry_run:
            raise
        return changes.make_dry_run_report(refit_reason, str(error))
    if options.dry_run:
        return changes.make_dry_run_report(refit_reason, None)
    if refit_reason:
        logger.info("Fitting the vocabulary again, because %s", refit_reason)

    # Fit or copy the vocabulary, and extract the features that are in no reusable segment.
    keeps_vocabulary = not full_rebuild or (
        manifest.pin_vocabulary and vocabulary and base and base.recipe.identity == recipe.identity
    )
    needs_fitting = not (keeps_vocabulary or template)
    draft = draft.make_draft(vocabulary=vocabulary if keeps_vocabulary else None)
    if len(files := plan.work):
        pretrained = load_pretrained_arrays(recipe) if needs_fitting else {}
        draft.repository.initialize()
        seconds = estimate_file_seconds(files, recipe)
        parallel_seconds = seconds.sum() - seconds.max()  # No cluster shortens one long video.
        executor = execution.get_executor(parallel_seconds, root / INDEX_MARKER, source.root)
        failures: list[Failure] = []
        if needs_fitting:
            vocabulary, failures = fit_vocabulary(executor, context, files, pretrained)
            draft = draft.make_draft(vocabulary=vocabulary)
            files, failures = _exclude_failed_files(files, failures)
        elif template and full_rebuild:
            draft = copy_from_template(template, draft)
        new_segments, remaining_files = segments.find_reusable_segments(draft, files)
        if new_segments:
            logger.info("Reusing the features of %d files", len(files) - len(remaining_files))
        if len(remaining_files):
            context = replace(context, vocabulary=draft.manifest.vocabulary)
            directory = segments.get_segment_directory(draft.manifest)
            result = extract_features(
                executor, context, remaining_files, directory, options.partition_size
            )
            new_segments, failures = new_segments + result.segments, failures + result.failures
        changes = replace(changes, extraction=ExtractionResult(new_segments, failures))

    # Check the result. If a refit would lose items, run incrementally instead.
    try:
        if refit_reason or not options.allow_removals:
            changes.validate_rebuild()
    except SourceUnavailableError:
        if not refit_reason:
            raise
        logger.warning("Keeping the vocabulary, because some indexed files cannot be read")
        target = _postpone_refit(target, changes)
        return _run_indexing(execution, base, target, template, options, may_refit=False)
    changes.validate_not_empty()
    if not options.allow_removals:
        changes.validate_removals()

    # Write the new snapshot's files, retrain the models whose descriptors changed, and commit.
    new_segments = changes.extraction.segments
    new_files = segments.merge_segments(executor, draft, new_segments) if new_segments else []
    draft = _write_changes(draft, changes, new_files)
    if draft.manifest.models:
        previous = changes.snapshot
        models = concepts.retrain_stale_models(execution, previous, draft, corruption.files)
        draft = draft.make_draft(models=models)
    snapshot_number = _commit_draft(base or manifest, draft)
    with suppress(StorageError):  # The run has succeeded, and `gc` deletes any remaining files.
        segments.delete_segments(root, new_segments)
        # A report stays until the files of all items that it may concern could be read.
        for report in () if changes.unreadable_item_count else corruption.reports:
            report.delete()
    return changes.make_report(snapshot_number, refit_reason)


def _exclude_failed_files(
    files: pa.Table, failures: list[Failure]
) -> tuple[pa.Table, list[Failure]]:
    """Remove the vocabulary sample's failed files from `files`, so that none times out twice.

    An undecodable file is read again, since a video may decode in order although seeking fails.
    """
    failures = [failure for failure in failures if failure.outcome != Outcome.UNDECODABLE]
    failed_files = pa.array([failure.file for failure in failures], pa.large_string())
    return files.filter(pc.invert(pc.is_in(files["file"], failed_files))), failures


def _postpone_refit(target: Snapshot, changes: ChangeSet) -> Snapshot:
    """Reset the turnover if files stay unreadable, so that not every run attempts a refit."""
    vocabulary = target.manifest.vocabulary
    if not vocabulary or len(select_outcomes(changes.failures, Outcome.UNREACHABLE)):
        return target
    return target.make_draft(vocabulary=vocabulary.replace(turnover=0))


def _write_changes(draft: Snapshot, changes: ChangeSet, new_files: list[RowsFile]) -> Snapshot:
    """Write the deletion list and the failure table, and return the draft to commit."""
    draft = write_deletions(draft, changes.deleted_positions)
    failures, vocabulary = draft.manifest.failures, draft.manifest.vocabulary
    if not len(changes.failures):
        failures = None
    elif not changes.failures.equals(draft.read_failures()):
        failures = parquet.write_table(draft.root, "failures", changes.failures)
    if vocabulary and not changes.full_rebuild:
        turnover = (
            changes.plan.removed_image_count + estimate_image_counts(changes.extracted_files).sum()
        )
        vocabulary = vocabulary.replace(turnover=vocabulary.turnover + int(turnover))
    row_files = (*draft.manifest.row_files, *new_files)
    return draft.make_draft(row_files=row_files, failures=failures, vocabulary=vocabulary)


def _commit_draft(base: Manifest, draft: Snapshot) -> int:
    """Commit the fields in which `draft` differs from `base`, if any. Return the snapshot number.

    Models and weights that another writer has stored concurrently are kept.
    """
    changes = {name: value for name, value in draft.manifest if value != getattr(base, name)}
    if base.number and not changes:
        return base.number
    attached_names = tuple(block.name for block in base.recipe.attached_blocks)
    preconditions = [
        transaction.SAME_ROWS,
        transaction.SAME_SOURCE,
        transaction.require_same_descriptors(attached_names),
    ]
    has_new_descriptors = draft.manifest.compute_descriptor_hash() != base.compute_descriptor_hash()
    if has_new_descriptors or changes.keys() & {"recipe", "models"}:
        preconditions += [transaction.SAME_RECIPE, transaction.SAME_MODELS]
    snapshot = transaction.Transaction(
        Snapshot(draft.root, base), "index", lambda latest: latest.replace(**changes), preconditions
    ).commit()
    return snapshot.manifest.number
