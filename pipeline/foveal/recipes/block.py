"""The base class of all blocks, and the block that holds user-supplied vectors."""

from typing import ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import Field

from foveal import recipes
from foveal.settings import Settings

# This forward reference is for annotations only, because the module of the class imports OpenCV.
ImageContext: TypeAlias = "recipes.image_context.ImageContext"
NamedArrays = dict[str, np.ndarray]
Area = Literal["whole", "foreground", "background"]
Distance = Literal["chi2", "l2", "cosine"]


class Block(Settings):
    """The settings of one named feature vector, and the interface that a descriptor implements.

    A subclass declares its settings as fields, and implements `size` and `extract_features`. If
    it needs a vocabulary (arrays that are fitted to the collection), it also sets
    `sample_image_counts` and implements `sample_rows` and `fit`. It calls its numerical code
    through the lazily loading package `foveal.descriptors`, so that reading a recipe imports
    neither OpenCV nor Numba.

    The fields are the keys of recipe files, and manifests store and hash them. The names, order
    and defaults of the fields of a released block type must therefore not change.

    Attributes
    ----------
    name : str
        The name of the block, which is unique in its recipe.
    descriptor : str
        The key of the block's type in `recipe.DESCRIPTORS`.
    distance : {"chi2", "l2", "cosine"}
        The distance between two vectors of this block.
    weight : float
        The weight of the block in retrieval. A block with weight 0 is not used for ranking.
    concepts : bool
        Whether concept training uses the block by default.
    sample_image_counts : tuple of int
        The number of images to sample for each round of vocabulary fitting. It is empty if the
        block has no vocabulary.
    """

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    descriptor: str
    distance: Distance
    weight: float = Field(1.0, ge=0)
    concepts: bool = False

    sample_image_counts: ClassVar[tuple[int, ...]] = ()

    @property
    def size(self) -> int:
        """The length of the stored vector."""
        raise NotImplementedError

    @property
    def vocabulary_key(self) -> str:
        """The key of the vocabulary. It is fitted once for all blocks with the same key."""
        return self.name

    def extract_features(self, context: ImageContext, vocabulary: NamedArrays) -> np.ndarray:
        """Compute the feature vector of one image.

        Parameters
        ----------
        context : ImageContext
            The image, with its saliency map and foreground mask.
        vocabulary : dict of str to array
            The results of `load_pretrained_arrays` and `fit`. It is empty if the block has neither.

        Returns
        -------
        1-D float32 array
            The vector. Its length is `size`, unless the block overrides `project_vectors`.
        """
        raise NotImplementedError

    def project_vectors(self, vectors: np.ndarray, vocabulary: NamedArrays) -> np.ndarray:
        """Convert a batch of `vectors` from `extract_features` to shape (len(vectors), size).

        Override this for a final step that is faster on a batch than on each image.
        """
        return vectors

    def load_pretrained_arrays(self) -> NamedArrays:
        """Return the vocabulary's arrays that do not depend on the collection, such as weights.

        They are loaded once, before fitting, and stored in the index.
        """
        return {}

    def sample_rows(
        self, context: ImageContext, vocabulary: NamedArrays, round_index: int
    ) -> NamedArrays:
        """Compute the training rows that one image contributes to a round of fitting.

        Parameters
        ----------
        context : ImageContext
            The sampled image.
        vocabulary : dict of str to array
            The pretrained arrays and the results of the earlier rounds.
        round_index : int
            An index into `sample_image_counts`.

        Returns
        -------
        dict of str to array
            Arrays whose first axis is the row. Every image must return the same keys.
        """
        raise NotImplementedError

    def fit(self, samples: NamedArrays, vocabulary: NamedArrays, round_index: int) -> NamedArrays:
        """Run one round of vocabulary fitting. The result must be deterministic.

        Parameters
        ----------
        samples : dict of str to array
            The results of `sample_rows`, concatenated over the sampled images.
        vocabulary : dict of str to array
            The pretrained arrays and the results of the earlier rounds.
        round_index : int
            An index into `sample_image_counts`.

        Returns
        -------
        dict of str to array
            The arrays to add to `vocabulary`. The index stores them under these keys.
        """
        raise NotImplementedError


class AttachedBlock(Block):
    """User-supplied vectors, which are joined to the items by id and not computed from pixels.

    Attributes
    ----------
    length : int
        The length of each vector.
    table, column : str
        The location of the Parquet file, and the column that holds the vectors.
    revision : str
        A token that changes each time vectors are attached. It invalidates the models that were
        trained on the previous vectors.
    """

    distance: Distance = "cosine"
    length: int = Field(ge=1)
    table: str
    column: str
    revision: str

    @property
    def size(self) -> int:
        return self.length
