"""A recipe's fitted arrays, stored as one file in which each is named `vocabulary_key/array`."""

from functools import lru_cache

from foveal.io.location import Location
from foveal.recipes.block import NamedArrays
from foveal.storage import parquet
from foveal.storage.manifest import StoredVocabulary

#: The fitted arrays of each block, by the block's `vocabulary_key`.
Vocabulary = dict[str, NamedArrays]


def store_vocabulary(root: Location, vocabulary: Vocabulary, sample_size: int) -> StoredVocabulary:
    """Write a vocabulary that was fitted on `sample_size` images to the index at `root`."""
    arrays = {
        f"{key}/{name}": array
        for key, block_arrays in vocabulary.items()
        for name, array in block_arrays.items()
    }
    file = parquet.write_arrays(root, "vocabularies", arrays)
    return StoredVocabulary(file=file, sha256=parquet.hash_arrays(arrays), sample_size=sample_size)


@lru_cache(maxsize=2)
def load_vocabulary(root: Location, stored: StoredVocabulary | None) -> Vocabulary:
    """Read a stored vocabulary. The result is cached, so callers must not modify it."""
    vocabulary: Vocabulary = {}
    if stored:
        for qualified_name, array in parquet.read_arrays(root, stored.file)[0].items():
            key, _, name = qualified_name.partition("/")
            vocabulary.setdefault(key, {})[name] = array
    return vocabulary
