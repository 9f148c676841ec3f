"""The difference between a listing and a snapshot."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.extraction.partitioning import estimate_image_counts
from foveal.io.filesystems.base import MISSING_SIZE, ListingGaps
from foveal.maintenance.integrity import Corruption
from foveal.sources.source import Listing
from foveal.storage.failures import Failure, Outcome, make_failure_table, select_outcomes
from foveal.storage.rows import match_fingerprints
from foveal.storage.snapshot import Snapshot


@dataclass(frozen=True)
class Plan:
    """What an indexing run will do. Counts are of files unless they are named otherwise."""

    #: The files to extract: rows of the listing, with a Boolean column `is_indexed`.
    work: pa.Table
    #: The failures that are known without reading any file.
    failures: pa.Table
    unchanged_count: int
    ignored_count: int
    #: The indexed files that are no longer listed.
    removed_files: pa.Array
    #: The items of the files that no longer exist, as positions (ordinals) in the snapshot.
    removed_positions: np.ndarray
    #: The out-of-date items and their files. The extraction determines whether they are kept.
    stale_positions: np.ndarray
    stale_files: pa.ChunkedArray
    #: The number of items whose files could not be listed. They are kept.
    unlisted_item_count: int
    #: The estimated numbers of images in the unchanged and in the removed files.
    unchanged_image_count: int
    removed_image_count: int


def make_plan(
    listing: Listing,
    snapshot: Snapshot,
    full_rebuild: bool = False,
    retry_failed: bool = False,
    corruption: Corruption | None = None,
) -> Plan:
    """Compare `listing` with `snapshot`.

    Parameters
    ----------
    full_rebuild
        Treat every indexed file as changed.
    retry_failed
        Extract the files that failed earlier, although they have not changed.
    corruption
        Treat the files whose maps or rows it may affect as changed.
    """
    files, stored = listing.files, snapshot.read_columns(["file", "size", "stamp"])
    file_indices, current_mask = match_fingerprints(stored, files)
    if full_rebuild:
        current_mask[:] = False
    if corruption and (corruption.map_groups or corruption.has_lost_rows):
        items = snapshot.read_columns(["maps", "kind"])
        corrupt_groups = pa.array(list(corruption.map_groups), pa.string())
        corrupt_mask = pc.is_in(items["maps"], corrupt_groups).to_numpy()
        if corruption.has_lost_rows:  # The shots of one video can be in two rows files.
            corrupt_mask = corrupt_mask | pc.equal(items["kind"], "shot").to_numpy()
        current_mask &= ~np.isin(file_indices, file_indices[corrupt_mask])

    # These masks are over the listed files.
    missing_mask = files["size"].to_numpy() == MISSING_SIZE
    indexed_mask, unchanged_mask = np.zeros((2, len(files)), bool)
    indexed_mask[file_indices[file_indices >= 0]] = True
    unchanged_mask[file_indices[current_mask]] = True
    work_mask = ~unchanged_mask & ~missing_mask
    earlier_failures = select_outcomes(
        snapshot.read_failures(), *([] if retry_failed else _get_persistent_outcomes(snapshot))
    )
    failure_indices, repeated_mask = match_fingerprints(earlier_failures, files)
    repeated_mask[repeated_mask] = work_mask[failure_indices[repeated_mask]]
    work_mask[failure_indices[repeated_mask]] = False

    # These masks are over the items. The index -1 of an unlisted file selects the appended value.
    absent_mask = np.append(missing_mask, True)[file_indices]
    stale_mask = ~absent_mask & ~current_mask
    absent_files = stored["file"].filter(absent_mask).unique().to_pylist()
    gap_by_file = _find_enclosing_gaps(absent_files, listing.gaps)
    unlisted_mask = pc.is_in(stored["file"], pa.array(list(gap_by_file), pa.string())).to_numpy()
    removed_mask = absent_mask & ~unlisted_mask
    listing_failures = _make_listing_failures(
        files.filter(missing_mask), listing.gaps, set(gap_by_file.values())
    )

    removed = stored.filter(removed_mask).group_by("file", use_threads=False)
    removed = removed.aggregate([("size", "max")]).rename_columns({"size_max": "size"})
    work = files.append_column("is_indexed", [indexed_mask])
    return Plan(
        work=work if work_mask.all() else work.filter(work_mask),
        failures=pa.concat_tables([earlier_failures.filter(repeated_mask), listing_failures]),
        unchanged_count=int(unchanged_mask.sum()),
        ignored_count=listing.ignored_count,
        removed_files=stored["file"].filter(removed_mask & (file_indices < 0)).unique(),
        removed_positions=np.flatnonzero(removed_mask),
        stale_positions=np.flatnonzero(stale_mask),
        stale_files=stored["file"].filter(stale_mask),
        unlisted_item_count=int(unlisted_mask.sum()),
        unchanged_image_count=int(estimate_image_counts(files)[unchanged_mask].sum()),
        removed_image_count=int(estimate_image_counts(removed).sum()),
    )


def _get_persistent_outcomes(snapshot: Snapshot) -> list[Outcome]:
    """Return the outcomes after which a file is not tried again until it changes."""
    outcomes = [Outcome.UNDECODABLE, Outcome.DECODER_FAULT]
    if not snapshot.manifest.source.is_explicit:
        outcomes.append(Outcome.NOT_MEDIA)
    if not find_spec("pillow_heif"):
        outcomes.append(Outcome.NEEDS_EXTRA)
    return outcomes


def _find_enclosing_gaps(files: list[str], gaps: ListingGaps) -> dict[str, str]:
    """Return the gap of the listing that contains each of `files`, for those that have one."""
    gap_by_name = {name: name for name in (*gaps.unreadable, *gaps.unconfirmed)}
    # An entry for which `stat` failed may be a directory.
    gap_by_name |= {f"{name}/": name for name in gaps.unreadable}
    gap_by_file = {}
    for file in files if gap_by_name else ():
        directories = (file[: index + 1] for index, char in enumerate(file) if char == "/")
        if name := next((name for name in (file, *directories) if name in gap_by_name), None):
            gap_by_file[file] = gap_by_name[name]
    return gap_by_file


def _make_listing_failures(
    missing_files: pa.Table, gaps: ListingGaps, gaps_with_items: set[str]
) -> pa.Table:
    """Return a failure for each missing file and each gap.

    A gap is a file or directory that could not be listed. An unconfirmed gap is a failure only if
    it is in `gaps_with_items`.
    """
    reasons = {name: gaps.unconfirmed[name] for name in gaps_with_items & gaps.unconfirmed.keys()}
    reasons |= gaps.unreadable
    failures = [
        Failure(name, 0, 0, Outcome.UNREACHABLE, reason) for name, reason in reasons.items()
    ]
    for file in missing_files.to_pylist():
        name = file["file"]
        if name not in reasons and f"{name}/" not in reasons:
            reason = gaps.rejected.get(name, "no such file, or a broken link")
            failures.append(Failure(name, MISSING_SIZE, file["stamp"], Outcome.UNDECODABLE, reason))
    return make_failure_table(failures)
