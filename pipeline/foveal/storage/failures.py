"""The failure table: the listed files that have no current rows, and why."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

FAILURE_SCHEMA = pa.schema(
    [
        ("file", pa.large_string()),
        ("size", pa.int64()),
        ("stamp", pa.int64()),
        ("outcome", pa.string()),
        ("reason", pa.string()),
    ]
)


class Outcome(StrEnum):
    """The stored values of the `outcome` column."""

    #: The file is missing, or its bytes were read and are not a valid image or video.
    UNDECODABLE = "undecodable"
    #: Neither the content nor the extension is that of an image or video, as for a PDF file.
    NOT_MEDIA = "not media"
    #: The file crashed its decoder twice, or the decoder timed out.
    DECODER_FAULT = "decoder fault"
    #: Decoding or feature extraction raised an unexpected exception.
    INTERNAL_ERROR = "internal error"
    #: The decoder of this format is in an extra that is not installed.
    NEEDS_EXTRA = "needs extra"
    #: The object must be restored from an archive storage class.
    ARCHIVED = "archived"
    #: The network, a permission, a mount or the memory failed. A retry may succeed.
    UNREACHABLE = "unreachable"


#: Only these outcomes delete a file's existing rows. After the others, the rows are kept.
ROW_REMOVING_OUTCOMES = Outcome.UNDECODABLE, Outcome.NOT_MEDIA
#: These are reported as skipped, and the others as failed.
SKIPPED_OUTCOMES = Outcome.NOT_MEDIA, Outcome.NEEDS_EXTRA


class Failure(NamedTuple):
    """One row of the failure table."""

    file: str
    size: int
    #: The integer that, with `size`, forms the file's fingerprint.
    stamp: int
    outcome: str
    reason: str


def make_failure_table(failures: Iterable[Failure]) -> pa.Table:
    return pa.Table.from_pylist([failure._asdict() for failure in failures], FAILURE_SCHEMA)


def select_outcomes(failures: pa.Table, *outcomes: Outcome) -> pa.Table:
    """Return the rows of a failure table that have one of `outcomes`."""
    return failures.filter(pc.is_in(failures["outcome"], pa.array(outcomes, pa.string())))
