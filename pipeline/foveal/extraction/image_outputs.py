"""The overwrite policy for generated images: they replace only the same command's earlier result.

Each image carries a mark, which is a PNG text chunk or a JPEG comment. The mark names the command
and holds a checksum of the encoded pixels, so it becomes invalid when the file is edited. Release
0.1.0 wrote no marks, so an unmarked file is replaced only if the command can reproduce it.
"""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from foveal import extraction
from foveal.errors import InvalidInputError, NotFoundError, SafetyCheckError
from foveal.io.location import Location
from foveal.io.prefetch import prefetch_files
from foveal.storage.index_detection import validate_outside_indexes

_MARK = re.compile(rb"foveal \w+ sha256=[0-9a-f]{64}")
_PNG_SIGNATURE, _JPEG_COMMENT_MARKER = b"\x89PNG", b"\xff\xfe"
# The mark follows the IHDR chunk of a PNG file, or the JFIF segment of a JPEG file.
_PNG_HEADER_BYTES, _JPEG_HEADER_BYTES = 33, 20


@dataclass(frozen=True)
class ImageOutput:
    """The directory in which `command` writes images.

    Before its first `write_image`, a command passes all its file names to `find_unmarked_files`,
    and each name that this returns to `validate_unmarked_file`.
    """

    directory: Location
    command: str

    def validate_directory(self) -> None:
        """Raise if the directory is part of an index, or is a file."""
        validate_outside_indexes(self.directory)
        if self.directory.is_local and self.directory.is_file():
            raise InvalidInputError(f"{self.directory} is a file; choose another output directory")

    def find_unmarked_files(self, names: Sequence[str]) -> set[str]:
        """Return those of `names` that exist without a mark. Raise if one has an invalid mark."""
        unmarked_names = set()
        openers = prefetch_files([(self.directory / name, 0) for name in names])
        for name, open_file in zip(names, openers, strict=True):
            with suppress(NotFoundError), open_file() as file:
                data = file.read()
                mark = _MARK.search(data)
                if not mark:
                    unmarked_names.add(name)
                elif self._add_mark(data.replace(_encode_mark(mark[0], data), b"", 1)) != data:
                    raise self._make_overwrite_error(
                        name, f"was changed after `{self.command}` wrote it"
                    )
        return unmarked_names

    def validate_unmarked_file(self, name: str, reproductions: Iterable[bytes]) -> None:
        """Raise unless the file `name` has the pixels of one of the encoded `reproductions`."""
        data = (self.directory / name).read_bytes()
        has_same_pixels = extraction.image_encoding.has_same_pixels
        if not any(has_same_pixels(data, reproduction) for reproduction in reproductions):
            raise self._make_overwrite_error(name, f"is not an earlier result of `{self.command}`")

    def write_image(self, name: str, data: bytes) -> None:
        """Mark the PNG or JPEG file `data`, and write it as `name`."""
        (self.directory / name).write_bytes(self._add_mark(data))

    def _add_mark(self, data: bytes) -> bytes:
        mark = f"foveal {self.command} sha256={hashlib.sha256(data).hexdigest()}".encode()
        offset = _PNG_HEADER_BYTES if data.startswith(_PNG_SIGNATURE) else _JPEG_HEADER_BYTES
        return data[:offset] + _encode_mark(mark, data) + data[offset:]

    def _make_overwrite_error(self, name: str, problem: str) -> SafetyCheckError:
        return SafetyCheckError(
            f"{self.directory / name} {problem} and would be replaced; "
            "choose another output directory, or delete the file first"
        )


def _encode_mark(mark: bytes, data: bytes) -> bytes:
    """Return `mark` as a text chunk if `data` is a PNG file, and otherwise as a JPEG comment."""
    if not data.startswith(_PNG_SIGNATURE):
        return _JPEG_COMMENT_MARKER + struct.pack(">H", len(mark) + 2) + mark
    text = b"Comment\0" + mark
    chunk = b"tEXt" + text
    return struct.pack(">I", len(text)) + chunk + struct.pack(">I", zlib.crc32(chunk))
