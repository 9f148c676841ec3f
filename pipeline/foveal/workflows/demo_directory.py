"""The demo's output directory, and the checks that an earlier demo wrote its contents.

The demo keeps a record with the checksum of each of its outputs. Release 0.1.0 kept none, so its
directories are recognized by their contents.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from foveal.errors import FovealError, NotFoundError, SafetyCheckError
from foveal.io.filesystems.base import TEMPORARY_PREFIX
from foveal.io.location import Location
from foveal.io.overwrite_policy import is_result_header, read_parquet_columns
from foveal.sources.registry import detect_source_kind
from foveal.storage.index_detection import validate_outside_indexes
from foveal.storage.layout import INDEX_MARKER
from foveal.storage.repository import Repository
from foveal.workflows import sample_images

DEFAULT_DIRECTORY_NAME = "foveal-demo"
MODEL_NAME = "folders"

_RECORD_NAME = ".foveal-demo.json"
_IGNORED_PREFIXES = TEMPORARY_PREFIX, ".DS_Store", "lost+found"
# The report of release 0.1.0's demo has a table of steps whose only row is "index".
_UNRECORDED_REPORT_PATTERN = re.compile(rb"</th></tr>\n +<tr><td>index</td>.*\n</table>")


class DemoDirectory:
    """The locations of the demo's outputs below `location`.

    The demo indexes `user_images`, or the sample images if that is None.
    """

    def __init__(self, location: Location, user_images: Location | None) -> None:
        self.location, self._uses_samples = location, user_images is None
        self.source = user_images or location / "photos"
        self.index, self.report = location / "index", location / "report.html"
        self.tables = {
            "neighbors": location / "neighbors.parquet",
            "score": location / "scores.parquet",
        }
        self._repository, self._record = Repository(self.index), location / _RECORD_NAME

    @contextmanager
    def prepare(self) -> Iterator[None]:
        """Validate the directory and write the samples. Record the outputs of the `with` block."""
        validate_outside_indexes(self.location)
        self._repository.validate_index_directory()
        if not self._uses_samples:
            detect_source_kind(self.source)  # This raises if the source does not exist.
        has_only_samples = self._uses_samples and self._validate_samples()
        self._validate_outputs()
        # If the process is killed, the null checksums let the next run replace these outputs.
        self._write_record(dict.fromkeys(["index", "model", "report", *self.tables]))
        try:
            if has_only_samples:
                sample_images.write_samples(self.source)
            yield
        finally:
            with suppress(FovealError):
                outputs = self._find_outputs()
                self._write_record({key: _compute_checksum(outputs[key]) for key in outputs})

    def _validate_samples(self) -> bool:
        """Raise if the demo did not create the source. Return whether it has only samples."""
        names = []
        with suppress(NotFoundError):
            names = [file.name for batch in self.source.walk() for file in batch]
        names = [n for n in names if not n.rpartition("/")[2].startswith(_IGNORED_PREFIXES)]
        if sample_images.has_only_samples(self.source, names):
            return True
        if not sample_images.has_sample_credits(self.source):
            raise self._make_overwrite_error(self.source)
        return False  # The user has added files, so the directory is indexed unmodified.

    def _validate_outputs(self) -> None:
        """Raise unless the directory is empty, or an earlier demo of this source wrote it."""
        manifest, outputs = self._repository.read_latest_manifest(), self._find_outputs()
        if manifest and not manifest.source.location.is_same_file(self.source):
            raise SafetyCheckError(
                f"{self.index} is an index of {manifest.source.url}, not of {self.source}; "
                "pass a new or empty directory as `out=`"
            )
        checksums = self._read_record()
        if checksums is None:
            self._validate_unrecorded_outputs(outputs)
            return
        for key, file in outputs.items():
            if checksums.get(key, "") not in (None, _compute_checksum(file)):
                raise self._make_overwrite_error(self._describe_output(key, file))

    def _validate_unrecorded_outputs(self, outputs: dict[str, Location]) -> None:
        """Raise unless the directory is empty, or the demo of release 0.1.0 wrote `outputs`."""
        names = {n for n in self.location.list_names() if not n.startswith(_IGNORED_PREFIXES)}
        if not names:
            return
        if "index" not in outputs:
            raise self._make_overwrite_error(self.location / min(names))
        has_samples = self._uses_samples and sample_images.has_sample_credits(self.source)
        # That demo created an empty index first, and wrote the credits after the samples.
        was_writing_samples = self._uses_samples and self.index.list_names() == [INDEX_MARKER]
        is_demo_directory = (
            has_samples
            or (was_writing_samples and names <= {self.index.name, self.source.name})
            or self.location.name.startswith(DEFAULT_DIRECTORY_NAME)
        )
        if "report" in outputs:
            if not _UNRECORDED_REPORT_PATTERN.search(self.report.read_bytes()):
                raise self._make_overwrite_error(self.report)
            output_names = {file.name for file in (self.index, *outputs.values())}
            is_demo_directory |= "neighbors" in outputs and names <= output_names
        if not is_demo_directory:
            raise self._make_overwrite_error(self.index)
        for key, file in outputs.items():
            if not self._is_unrecorded_output(key, file):
                raise self._make_overwrite_error(self._describe_output(key, file))

    def _is_unrecorded_output(self, key: str, file: Location) -> bool:
        if key in self.tables and not is_result_header(read_parquet_columns(file), key):
            return False
        if self.report.is_file():  # The demo writes its report last.
            return file.stat().modified_time <= self.report.stat().modified_time
        # An interrupted demo has indexed once and then trained at most once.
        return key != "model" or len(self._repository.list_snapshot_numbers()) == 2

    def _find_outputs(self) -> dict[str, Location]:
        """Return the file that identifies each existing output, by its key in the record."""
        files = {"index": self.index / INDEX_MARKER, "report": self.report, **self.tables}
        manifest = self._repository.read_latest_manifest()
        if manifest and MODEL_NAME in manifest.models:
            files["model"] = self.index / manifest.models[MODEL_NAME].labels.name
        return {key: file for key, file in files.items() if file.is_file()}

    def _read_record(self) -> dict[str, str | None] | None:
        with suppress(ValueError, KeyError, TypeError):
            if self._record.is_file():
                return dict(json.loads(self._record.read_bytes())["checksums"])
        return None

    def _write_record(self, checksums: dict[str, str | None]) -> None:
        self._record.write_bytes(json.dumps({"checksums": checksums}).encode())

    def _describe_output(self, key: str, file: Location) -> object:
        descriptions = {"index": self.index, "model": f"the model {MODEL_NAME!r} of {self.index}"}
        return descriptions.get(key, file)

    def _make_overwrite_error(self, subject: object) -> SafetyCheckError:
        return SafetyCheckError(
            f"{subject} was not written by the demo, or has changed since; "
            "pass a new or empty directory as `out=`"
        )


def _compute_checksum(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
