"""Feature extraction for a sequence of decoded images."""

from collections import defaultdict

import numpy as np

from foveal.recipes.block import NamedArrays
from foveal.recipes.image_context import ImageContext
from foveal.recipes.recipe import Recipe

_PROJECTION_BATCH_SIZE = 128


class FeatureExtractor:
    """Computes the blocks of images that are added one at a time, and projects them in batches.

    Parameters
    ----------
    recipe : Recipe
        The recipe whose computed blocks are extracted. Attached blocks are ignored.
    vocabularies : dict of str to dict of str to array
        The arrays of each block that has a vocabulary, by `Block.vocabulary_key`.
    """

    def __init__(self, recipe: Recipe, vocabularies: dict[str, NamedArrays]) -> None:
        self._recipe = recipe
        self._blocks = blocks = recipe.computed_blocks
        self._vocabularies = defaultdict(dict, vocabularies)
        self._unprojected_rows: list[NamedArrays] = []
        self._batches = {block.name: [np.empty((0, block.size), np.float32)] for block in blocks}

    def add_image(self, rgb: np.ndarray) -> ImageContext:
        """Extract the features of one image.

        Parameters
        ----------
        rgb : (height, width, 3) uint8 array
            The image, already reduced so that no side exceeds the recipe's `size`.

        Returns
        -------
        ImageContext
            The context of the image, from which its saliency map and mask can be rendered.
        """
        context = ImageContext(rgb, self._recipe)
        row = {
            block.name: block.extract_features(context, self._vocabularies[block.vocabulary_key])
            for block in self._blocks
        }
        self._unprojected_rows.append(row)
        if len(self._unprojected_rows) == _PROJECTION_BATCH_SIZE:
            self._project_batch()
        return context

    def get_blocks(self) -> NamedArrays:
        """Return an (image_count, size) float32 array by block name, with rows in input order."""
        if self._unprojected_rows:
            self._project_batch()
        return {
            name: np.concatenate(batches, dtype=np.float32)
            for name, batches in self._batches.items()
        }

    def _project_batch(self) -> None:
        for block in self._blocks:
            vectors = np.array([row[block.name] for row in self._unprojected_rows])
            projected = block.project_vectors(vectors, self._vocabularies[block.vocabulary_key])
            self._batches[block.name].append(projected)
        self._unprojected_rows.clear()
