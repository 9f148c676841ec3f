"""SLIC superpixels (Achanta et al. 2012)."""

import numpy as np

from foveal.primitives.jit import kernel
from foveal.saliency.regions.regions import Regions
from foveal.saliency.regions.union_find import get_grid_edges, merge_nodes
from foveal.saliency.scene import Scene

COMPACTNESS = 15
ITERATION_COUNT = 3


def superpixels(scene: Scene, count: int) -> Regions:
    """Segment `scene` into approximately `count` compact, connected regions of uniform color.

    As in gSLIC, a pixel is compared only with the cluster centers that were seeded in the 3×3 grid
    cells around it, which allows whole rows to be vectorized. There are 3 iterations where the
    paper has 10.
    """
    height, width = scene.shape
    spacing = max(2.0, (height * width / count) ** 0.5)
    row_count, column_count = max(1, round(height / spacing)), max(1, round(width / spacing))
    spatial_weight = COMPACTNESS / spacing

    # Each pixel is the point (L, a, b, y, x), with y and x multiplied by `spatial_weight`.
    y, x = np.arange(height)[:, None], np.arange(width)
    points = np.empty((5, height, width), np.float32)
    points[:3] = scene.lab.transpose(2, 0, 1)
    points[3], points[4] = y * spatial_weight, x * spatial_weight
    grid_columns = x * column_count // width
    labels = (y * row_count // height * column_count + grid_columns).astype(np.int32)
    centers = np.zeros((row_count * column_count, 5), np.float32)
    for iteration in range(ITERATION_COUNT):
        _update_centers(points, labels, centers)
        # Centers are estimated from the even rows, so only the last iteration assigns every row.
        y_stride = 1 if iteration == ITERATION_COUNT - 1 else 2
        _assign_pixels(points, centers, row_count, column_count, grid_columns, y_stride, labels)

    # Split disconnected clusters, and merge small fragments into a neighbor.
    boundary_mask = np.append(labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1])
    areas, edges = np.ones(labels.size), get_grid_edges(height, width)
    return Regions(scene, merge_nodes(areas, edges, boundary_mask, min_size=spacing**2 / 4))


@kernel
def _update_centers(points: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> None:
    """Move each center to the mean of its pixels in the even rows."""
    sums = np.zeros((len(centers), 6), np.float32)  # The last column is the pixel count.
    for y in range(0, labels.shape[0], 2):
        for x in range(labels.shape[1]):
            label = np.uint32(labels[y, x])
            for axis in range(5):
                sums[label, axis] += points[axis, y, x]
            sums[label, 5] += np.float32(1)
    for i in range(len(centers)):
        if sums[i, 5] > 0:
            for axis in range(5):
                centers[i, axis] = sums[i, axis] / sums[i, 5]


@kernel
def _assign_pixels(
    points: np.ndarray,
    centers: np.ndarray,
    row_count: int,
    column_count: int,
    grid_columns: np.ndarray,
    y_stride: int,
    labels: np.ndarray,
) -> None:
    """Set `labels` to the nearest candidate center, in every `y_stride`-th pixel row.

    The seed grid has `row_count` × `column_count` cells. `grid_columns` maps x to a grid column.
    """
    _, height, width = points.shape
    min_distances = np.full((height, width), np.inf, np.float32)
    candidate_centers, candidates = np.empty((5, width), np.float32), np.empty(width, np.int32)
    for grid_row in range(row_count):
        top = (max(grid_row - 1, 0) * height + row_count - 1) // row_count
        bottom = (min(grid_row + 2, row_count) * height + row_count - 1) // row_count
        for column_offset in range(-1, 2):
            for x in range(width):
                grid_column = min(max(grid_columns[x] + column_offset, 0), column_count - 1)
                candidates[x] = grid_row * column_count + grid_column
                for axis in range(5):
                    candidate_centers[axis, x] = centers[np.uint32(candidates[x]), axis]
            for y in range(top + top % y_stride, bottom, y_stride):
                for x in range(width):
                    distance = np.float32(0)
                    for axis in range(5):
                        distance += (points[axis, y, x] - candidate_centers[axis, x]) ** 2
                    # Loading both labels before the comparison lets the loop be vectorized.
                    candidate, current_label = candidates[x], labels[y, x]
                    labels[y, x] = candidate if distance < min_distances[y, x] else current_label
                    min_distances[y, x] = min(distance, min_distances[y, x])
