"""The exception hierarchy.

A message is one line that names the parameter or file, the value and the remedy. It refers to a
Python parameter in backticks, as `name=` or `name=value`; the command line shows that as a flag.
"""

from collections.abc import Iterable
from difflib import get_close_matches

from foveal.redaction import redact_secrets


class FovealError(Exception):
    """The base class of every error that Foveal raises deliberately."""

    def __str__(self) -> str:
        return redact_secrets(super().__str__())


class InvalidInputError(FovealError):
    """An argument or an input file is invalid. Repeating the call raises the same error."""


class SafetyCheckError(FovealError):
    """The operation was refused because it could lose data or expose a secret."""


class CorruptDataError(FovealError):
    """A stored object of an index is missing or fails its checksum."""


class FormatVersionError(FovealError):
    """The index or export was written by a newer version of Foveal."""


class TransientError(FovealError):
    """A failure of the network, the cluster or a concurrent commit. A retry may succeed."""


class CommitConflictError(TransientError):
    """Another writer committed a change that invalidates this transaction."""


class ClusterError(TransientError):
    """The Dask scheduler or its workers are unreachable."""


class StorageError(FovealError):
    """The base class of failures to list, read, write or delete a location."""


class NotFoundError(StorageError, InvalidInputError):
    """The file system confirmed that the location does not exist."""


class AccessDeniedError(StorageError, InvalidInputError):
    """The credentials are missing or do not permit the request."""


class ArchivedObjectError(StorageError, InvalidInputError):
    """The object is in an archive storage class and must be restored before it can be read."""


class StorageUnavailableError(StorageError, TransientError):
    """A storage request failed or timed out."""


class DecodeError(InvalidInputError):
    """The content of an image or video file cannot be decoded."""


class UnknownFormatError(DecodeError):
    """The file is in no supported image or video format, or has no video stream."""


class MissingExtraError(InvalidInputError):
    """The feature `purpose` requires the optional dependency group `extra`."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(purpose, extra)

    def __str__(self) -> str:
        purpose, extra = self.args
        return (
            f"{purpose} requires the {extra} extra; "
            f'run pip install ".[{extra}]" in the Foveal source directory'
        )


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> InvalidInputError:
    """Return the error for a `name` that is not in `choices`, suggesting the closest match."""
    choices = sorted(choices)
    if closest := get_close_matches(name, choices, n=1):
        return InvalidInputError(f"unknown {kind} {name!r}; did you mean {closest[0]!r}?")
    return InvalidInputError(
        f"unknown {kind} {name!r}; choose from: {', '.join(choices) or '(none)'}"
    )


def validate_minimum(parameter_name: str, value: float, minimum: float) -> None:
    """Raise InvalidInputError unless `value` is at least `minimum`."""
    if not value >= minimum:
        raise InvalidInputError(f"`{parameter_name}=` must be at least {minimum}, got {value}")
