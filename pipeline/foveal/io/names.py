r"""File names as text, and the classification of files by name.

In an escaped name, a byte that is not valid UTF-8 is written as `\xe9`, and a backslash that
would be read as such an escape is written as `\x5c`. Nothing else changes.
"""

import fnmatch
import re
from collections.abc import Callable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\\x([89a-f][0-9a-f]|5c)")

# An extension never selects the decoder. It determines whether a file of unknown format is a
# failure or is skipped, and it is used to estimate the cost of a file.
_IMAGE_EXTENSIONS = "jpe?g|jpe|jfif|mpo|a?png|tiff?|webp|gif|bmp|jp2|j2k|jpx|avif|hei[cf]|hif"
_VIDEO_EXTENSIONS = "mp4|m4v|mov|mkv|webm|avi|mpe?g|m2ts|mts|wmv|flv|ogv|mxf|3gp|vob"
_SIDECAR_EXTENSIONS = "xmp|aae|json|jsonl|txt|md|xml|csv|tsv|toml|parquet|srt|vtt|thm|lrv|ini|qrels"

IMAGE_PATTERN = rf"(?i)\.({_IMAGE_EXTENSIONS})$"
VIDEO_PATTERN = rf"(?i)\.({_VIDEO_EXTENSIONS})$"
MEDIA_PATTERN = rf"(?i)\.({_IMAGE_EXTENSIONS}|{_VIDEO_EXTENSIONS})$"
#: Files in a directory that are skipped without being read.
IGNORED_PATTERN = rf"(?i)(^|/)(\._[^/]*|\.DS_Store|(eh)?thumbs\.db)$|\.({_SIDECAR_EXTENSIONS})$"
# Recycle bins, backups and thumbnail caches.
_SYSTEM_DIRECTORY = re.compile(
    r"(^|/)(\.(git|ipynb_checkpoints|snapshot|thumbnails|AppleDouble|Trash[^/]*)"
    r"|@eaDir|#recycle|\$RECYCLE\.BIN|System Volume Information|lost\+found)/"
)


def escape_name(name: str) -> str:
    """Convert a name from the operating system to valid Unicode text."""
    if name.isascii() and "\\" not in name:
        return name
    unambiguous_name = _ESCAPE_SEQUENCE.sub(r"\\x5cx\1", name)
    return unambiguous_name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def unescape_name(text: str) -> str:
    """Invert `escape_name`."""
    if "\\" not in text:
        return text
    return _ESCAPE_SEQUENCE.sub(
        lambda match: "\\" if match[1] == "5c" else chr(0xDC00 + int(match[1], 16)), text
    )


def compile_globs(patterns: Sequence[str]) -> Callable[[str], object]:
    """Return a case-insensitive test of whether a relative name matches any of `patterns`.

    `*` also matches "/". A pattern that matches a directory matches everything below it, and a
    pattern without "/" matches at any depth.
    """
    globs = []
    for pattern in patterns:
        glob = pattern.removeprefix("**/").removeprefix("./").strip("/").replace("/**/", "/*")
        globs += [glob, f"{glob}/*"]
        if pattern.startswith("**/") or "/" not in pattern.rstrip("/"):
            globs += [f"*/{glob}", f"*/{glob}/*"]
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE).match


def is_in_system_directory(name: str) -> bool:
    """Return whether a relative name passes through a directory that is never listed."""
    return _SYSTEM_DIRECTORY.search(name) is not None
