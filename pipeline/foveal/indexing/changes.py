"""The effect of an indexing run on a snapshot: its safety checks and its report."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.errors import SafetyCheckError, TransientError
from foveal.extraction.features import ExtractionResult
from foveal.extraction.file_decoder import make_no_items_error
from foveal.indexing.planning import Plan
from foveal.storage.failures import (
    ROW_REMOVING_OUTCOMES,
    SKIPPED_OUTCOMES,
    Failure,
    Outcome,
    make_failure_table,
    select_outcomes,
)
from foveal.storage.snapshot import Snapshot

_MAX_REPORTED_FILE_COUNT = 10
# A run needs `allow_removals` to remove more than both of these.
_MAX_REMOVED_ITEMS, _MAX_REMOVED_FRACTION = 100, 0.1


class SourceUnavailableError(TransientError):
    """Every file must be extracted again, and some indexed files cannot be read."""


@dataclass(frozen=True)
class IndexReport:
    """The result of `foveal.index`. Its field names are JSON keys.

    Each listed file is counted once, as added, changed, unchanged, failed or skipped.
    """

    #: These six fields are file counts.
    added: int
    changed: int
    removed: int
    unchanged: int
    failed: int
    skipped: int
    #: The number of failed files for which an immediate retry may succeed.
    retryable: int
    #: The number of items in the index.
    items: int
    #: The snapshot number. It is None in a dry run for a new index.
    snapshot: int | None
    #: The first few failed files with their reasons, and in a dry run the planned changes too.
    examples: dict[str, list[str]]
    #: Sentences for the user, such as which extra would read the skipped files.
    advice: list[str] = field(default_factory=list)
    dry_run: bool = False
    #: Why the vocabulary was fitted again, or in a dry run would be.
    refit: str | None = None
    #: In a dry run, the error with which the real run would be refused.
    refusal: str | None = None


@dataclass(frozen=True)
class ChangeSet:
    """A plan for `snapshot`, and what extraction has produced for it so far. It writes nothing."""

    plan: Plan
    snapshot: Snapshot
    #: Whether all existing rows are replaced, because the recipe or the vocabulary is new.
    full_rebuild: bool
    extraction: ExtractionResult = field(default_factory=lambda: ExtractionResult([], []))

    @cached_property
    def failures(self) -> pa.Table:
        new_failures = make_failure_table(self.extraction.failures)
        return pa.concat_tables([self.plan.failures, new_failures]).sort_by("file")

    @cached_property
    def extracted_files(self) -> pa.Table:
        """The rows of `plan.work` that did not fail."""
        work = self.plan.work
        return work.filter(pc.invert(pc.is_in(work["file"], self.failures["file"])))

    @property
    def deleted_positions(self) -> np.ndarray:
        if self.full_rebuild:
            return np.arange(len(self.snapshot))
        return np.union1d(self.plan.removed_positions, self.plan.stale_positions[~self._kept_mask])

    @property
    def item_count(self) -> int:
        new_count = sum(len(segment.row_numbers) for segment in self.extraction.segments)
        return len(self.snapshot) - len(self.deleted_positions) + new_count

    @property
    def unreadable_item_count(self) -> int:
        """The number of items whose files could not be examined or decoded, and may be intact."""
        return self.plan.unlisted_item_count + int(self._kept_mask.sum())

    def validate_removals(self) -> None:
        """Refuse a large removal, which an unmounted disk or a wrong filter may have caused."""
        removed_count = len(self.plan.removed_positions) + int(self._undecodable_mask.sum())
        item_count = len(self.snapshot)
        limit = max(_MAX_REMOVED_ITEMS, _MAX_REMOVED_FRACTION * item_count)
        if removed_count > limit or 0 < removed_count == item_count:
            new_count = (
                len(self.plan.work) - pc.sum(self.plan.work["is_indexed"], min_count=0).as_py()
            )
            additions = f" and add {new_count:,} files, which may have moved" if new_count else ""
            raise SafetyCheckError(
                f"this run would remove {removed_count:,} of the index's {item_count:,} items"
                f"{additions}; "
                "check the source and the filters (`dry_run=True` shows the plan), or pass "
                "`allow_removals=True`"
            )

    def validate_rebuild(self) -> None:
        """Refuse a full rebuild that would lose the items of files that cannot be read."""
        if self.full_rebuild and (unreadable_count := self.unreadable_item_count):
            raise SourceUnavailableError(
                f"the files of {unreadable_count:,} items cannot be read now, and a rebuild cannot "
                "keep their old rows; rerun the command, or pass `allow_removals=True` to drop them"
            )

    def validate_not_empty(self) -> None:
        """Refuse to create or keep an empty index because all files failed or none exist."""
        is_empty = not (self.item_count or len(self.snapshot))
        if is_empty and (len(self.failures) or not self.snapshot.manifest.number):
            raise make_no_items_error(Failure(**row) for row in self.failures.to_pylist())

    def make_report(self, snapshot_number: int | None, refit_reason: str | None) -> IndexReport:
        plan = self.plan
        changed_count = pc.sum(self.extracted_files["is_indexed"], min_count=0).as_py()
        failed = select_outcomes(self.failures, *(o for o in Outcome if o not in SKIPPED_OUTCOMES))
        missing_extras = select_outcomes(self.failures, Outcome.NEEDS_EXTRA)["reason"].to_pylist()
        examples = [
            f"{row['file']}: {row['reason']}"
            for row in failed[:_MAX_REPORTED_FILE_COUNT].to_pylist()
        ]
        return IndexReport(
            added=len(self.extracted_files) - changed_count,
            changed=changed_count,
            removed=len(plan.removed_files),
            unchanged=plan.unchanged_count,
            failed=len(failed),
            skipped=plan.ignored_count + len(self.failures) - len(failed),
            retryable=len(select_outcomes(failed, Outcome.UNREACHABLE)),
            items=self.item_count,
            snapshot=snapshot_number,
            examples={"failed": examples},
            advice=[f"{n:,} skipped: {reason}" for reason, n in Counter(missing_extras).items()],
            refit=refit_reason,
        )

    def make_dry_run_report(self, refit_reason: str | None, refusal: str | None) -> IndexReport:
        """Report what the run would do if every file could be decoded."""
        report = self.make_report(self.snapshot.manifest.number or None, refit_reason)
        work = self.plan.work
        files_by_change = {
            "added": work["file"].filter(pc.invert(work["is_indexed"])),
            "changed": work["file"].filter(work["is_indexed"]),
            "removed": self.plan.removed_files,
        }
        examples = {
            key: files[:_MAX_REPORTED_FILE_COUNT].to_pylist()
            for key, files in files_by_change.items()
        }
        return replace(
            report,
            items=len(self.snapshot),
            examples=examples | report.examples,
            dry_run=True,
            refusal=refusal,
        )

    @cached_property
    def _undecodable_mask(self) -> np.ndarray:
        """For each stale item, whether its file was read and is no longer an image or video."""
        files = select_outcomes(self.failures, *ROW_REMOVING_OUTCOMES)["file"]
        return pc.is_in(self.plan.stale_files, files).to_numpy()

    @cached_property
    def _kept_mask(self) -> np.ndarray:
        """For each stale item, whether its file failed with an outcome that keeps its rows."""
        failed_mask = pc.is_in(self.plan.stale_files, self.failures["file"]).to_numpy()
        return failed_mask & ~self._undecodable_mask
