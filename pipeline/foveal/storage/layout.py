"""The names of the objects in an index directory."""

import re
import uuid

from foveal.io.filesystems.base import TEMPORARY_PREFIX

INDEX_MARKER = "foveal.json"
MANIFEST_DIRECTORY = "manifests"
#: Segments and checkpoints of runs that have not ended.
PENDING_DIRECTORY = "pending"
#: The lists of corrupt objects that `verify` writes.
CORRUPTION_DIRECTORY = "damage"

_RANDOM_NAME = "[0-9a-f]{32}"
_TABLE_DIRECTORIES = "rows|deletions|failures|vocabularies|models|garbage"
_DIRECTORY = rf"({_TABLE_DIRECTORIES}|pending/(neighbors-)?[0-9a-f]{{16}})"
_MAP_GROUP = rf"maps/{_RANDOM_NAME}-\d+\.zarr(/(saliency|mask)(/c/0/0)?)?"
_GENERATED_NAME = re.compile(
    rf"manifests/\d{{12}}\.json|{_DIRECTORY}/({_RANDOM_NAME}\.parquet)"
    rf"|pending/neighbors-[0-9a-f]{{16}}/state\.json|{_MAP_GROUP}/(zarr\.json|0)"
    rf"|(({_DIRECTORY}|{_MAP_GROUP}|manifests|damage)/)?{re.escape(TEMPORARY_PREFIX)}{_RANDOM_NAME}"
)


def format_manifest_name(number: int) -> str:
    """Return the object name of the manifest of snapshot `number`."""
    return f"{MANIFEST_DIRECTORY}/{number:012d}.json"


def make_unique_name(directory: str, extension: str = ".parquet") -> str:
    """Return a name in `directory` that no other writer uses."""
    return f"{directory}/{uuid.uuid4().hex}{extension}"


def is_generated_name(name: str) -> bool:
    """Return whether Foveal generates `name`. Garbage collection deletes no other object."""
    return _GENERATED_NAME.fullmatch(name) is not None


def is_object_directory(name: str) -> bool:
    """Return whether Foveal stores objects in the directory `name`, which ends in "/"."""
    return re.match(f"({_TABLE_DIRECTORIES}|manifests|maps|pending|damage)/", name) is not None


def is_corruption_report(name: str) -> bool:
    """Return whether `name` is a list of corrupt objects that `verify` wrote."""
    return re.fullmatch(rf"{CORRUPTION_DIRECTORY}/{_RANDOM_NAME}\.json", name) is not None
