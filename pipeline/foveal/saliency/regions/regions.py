"""The result of a segmentation, its region statistics, and pairwise measures between regions."""

from functools import cached_property, lru_cache

import numpy as np

from foveal.primitives.jit import kernel
from foveal.saliency.scene import Scene


class Regions:
    """A partition of an image into N regions, with statistics that are computed on first use.

    Parameters
    ----------
    scene : Scene
        The image, of height H and width W.
    labels : (H, W) or (H * W,) int array
        The region of each pixel. Every label from 0 to N − 1 must occur.

    Attributes
    ----------
    labels : (H, W) int array
        The region of each pixel.
    shape : tuple of int
        H and W.
    areas : (N,) float32 array
        The pixel count of each region.
    count : int
        N.
    """

    def __init__(self, scene: Scene, labels: np.ndarray) -> None:
        self.labels, self.shape = labels.reshape(scene.shape), scene.shape
        self.areas = np.bincount(labels.ravel()).astype(np.float32)
        self.count = len(self.areas)
        # The scene caches this object, so a reference to the scene would form a cycle and delay
        # freeing both.
        self._lab = scene.lab

    def map_to_pixels(self, values: np.ndarray) -> np.ndarray:
        """Return the image in which each pixel has its region's entry of (N, ...) `values`."""
        return values.take(self.labels, axis=0)

    def compute_means(self, image: np.ndarray) -> np.ndarray:
        """Average an (H, W) or (H, W, C) `image` over each region, as (N,) or (N, C) float32."""
        values = np.ascontiguousarray(image, np.float32).reshape(self.labels.size, -1)
        sums = np.zeros((self.count, values.shape[1]), np.float32)
        _accumulate_by_label(self.labels.ravel(), values, sums)
        return (sums / self.areas[:, None]).reshape(self.count, *image.shape[2:])

    def compute_histograms(self, codes: np.ndarray, bin_count: int) -> np.ndarray:
        """Return each region's histogram of the (H, W) integers `codes` in [0, `bin_count`).

        The result is (N, bin_count) float32, and each row sums to 1.
        """
        keys = (self.labels * bin_count + codes).ravel()
        counts = np.bincount(keys, minlength=self.count * bin_count).reshape(self.count, bin_count)
        return counts.astype(np.float32) / self.areas[:, None]

    def compute_squared_edge_distances(self, features: np.ndarray) -> np.ndarray:
        """Return the squared distance of (N, D) `features` along each edge of `boundaries`."""
        edges = self.boundaries[0]
        return ((features[edges[0]] - features[edges[1]]) ** 2).sum(axis=1)

    @cached_property
    def colors(self) -> np.ndarray:
        """The (N, 3) mean Lab colors."""
        return self.compute_means(self._lab)

    @cached_property
    def color_distances(self) -> np.ndarray:
        """The (N, N) Euclidean distances between the mean Lab colors."""
        return compute_distances(self.colors, self.colors)

    @cached_property
    def centroids(self) -> np.ndarray:
        """The (N, 2) centroids (y, x), in the coordinates of `get_pixel_coordinates`."""
        return self.compute_means(get_pixel_coordinates(*self.shape))

    @cached_property
    def mean_squared_radii(self) -> np.ndarray:
        """The (N,) means of y² + x², a pixel's squared distance from the image center."""
        squares = get_pixel_coordinates(*self.shape) ** 2
        return self.compute_means(squares[..., 0] + squares[..., 1])

    @cached_property
    def border_counts(self) -> np.ndarray:
        """The (N, 4) pixel counts in the top row, bottom row, left column and right column."""
        sides = self.labels[0], self.labels[-1], self.labels[:, 0], self.labels[:, -1]
        return np.stack([np.bincount(side, minlength=self.count) for side in sides], axis=1)

    @cached_property
    def border_mask(self) -> np.ndarray:
        """The (N,) mask of the regions that touch the image border."""
        return self.border_counts.sum(axis=1) > 0

    @cached_property
    def boundaries(self) -> tuple[np.ndarray, np.ndarray]:
        """The (2, E) edges between adjacent regions, and their (E,) boundary lengths in pixels."""
        keys, lengths = np.unique(_list_boundary_keys(self.labels, self.count), return_counts=True)
        return np.array(np.divmod(keys, self.count), np.intp), lengths.astype(np.float32)

    @cached_property
    def adjacency_mask(self) -> np.ndarray:
        """The symmetric (N, N) bool adjacency matrix, whose diagonal is False."""
        edges, mask = self.boundaries[0], np.zeros((self.count, self.count), bool)
        mask[edges[0], edges[1]] = mask[edges[1], edges[0]] = True
        return mask


@lru_cache(maxsize=16)
def get_pixel_coordinates(height: int, width: int) -> np.ndarray:
    """Return each pixel's (y, x) as (height, width, 2) float32. Both span the image as [−½, ½]."""
    y, x = ((np.arange(side, dtype=np.float32) + 0.5) / side - 0.5 for side in (height, width))
    return np.stack(np.broadcast_arrays(y[:, None], x), axis=2)


def compute_distances(origins: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (M, N) float32 Euclidean distances from (M, D) `origins` to (N, D) `points`."""
    origins, columns = (np.ascontiguousarray(array, np.float32) for array in (origins, points.T))
    squares = np.zeros((len(origins), len(points)), np.float32)
    _accumulate_squares(origins, columns, squares)
    return np.sqrt(squares, out=squares)


def compute_chi_squared(histograms: np.ndarray) -> np.ndarray:
    """Return the (N, N) χ² distances between the rows of `histograms`, which each sum to 1.

    The distance of the rows h and g is ½ Σ (h − g)² / (h + g), which lies in [0, 1].
    """
    # The distance equals 1 − 2 Σ hg / (h + g), a form in which empty bins can be skipped.
    overlaps = _sum_overlaps(np.ascontiguousarray(histograms.T, np.float32), use_minimum=False)
    return np.maximum(1 - 2 * overlaps, 0)


def compute_intersections(histograms: np.ndarray) -> np.ndarray:
    """Return the (N, N) intersections Σ min(h, g) of all rows h and g of `histograms`."""
    return _sum_overlaps(np.ascontiguousarray(histograms.T, np.float32), use_minimum=True)


@kernel
def _accumulate_by_label(labels: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for pixel in range(len(labels)):
        for channel in range(values.shape[1]):
            sums[np.uint32(labels[pixel]), channel] += values[pixel, channel]


@kernel
def _list_boundary_keys(labels: np.ndarray, region_count: int) -> np.ndarray:
    """Return i * region_count + j for each pair of adjacent pixels with the labels i < j."""
    height, width = labels.shape
    keys, key_count = np.empty(2 * labels.size, np.uint32), 0
    for y in range(height):
        for x in range(width):
            label = labels[y, x]
            for neighbor in (labels[y, min(x + 1, width - 1)], labels[min(y + 1, height - 1), x]):
                keys[key_count] = min(label, neighbor) * region_count + max(label, neighbor)
                key_count += int(label != neighbor)  # This avoids an unpredictable branch.
    return keys[:key_count]


@kernel
def _accumulate_squares(origins: np.ndarray, columns: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(squares)):
        output_row = squares[i]
        for axis in range(len(columns)):
            column, coordinate = columns[axis], origins[i, axis]
            for j in range(len(output_row)):
                output_row[j] += (column[j] - coordinate) ** 2


@kernel
def _sum_overlaps(columns: np.ndarray, use_minimum: bool) -> np.ndarray:
    """Sum min(h, g) if `use_minimum`, else hg / (h + g), over the bins of all histograms h and g.

    `columns` is (bin count, N), and the result is (N, N).
    """
    overlaps = np.zeros((columns.shape[1], columns.shape[1]), np.float32)
    for i in range(len(overlaps)):
        output_row = overlaps[i]
        for bin_index in range(len(columns)):
            column, h = columns[bin_index], columns[bin_index, i]
            if h > 0 and use_minimum:
                for j in range(len(output_row)):
                    output_row[j] += min(h, column[j])
            elif h > 0:
                for j in range(len(output_row)):
                    output_row[j] += h * column[j] / (h + column[j])
    return overlaps
