"""Mean-shift segmentation (Comaniciu and Meer 2002)."""

import numpy as np

from foveal.primitives.jit import kernel
from foveal.saliency.regions import union_find
from foveal.saliency.regions.regions import Regions
from foveal.saliency.scene import Scene

RADIUS_PIXELS = 3  # This spatial bandwidth corresponds to the usual 7 at a longer side of 400.
COLOR_BANDWIDTH = 8.0  # The range bandwidth is in Lab units.
MIN_AREA_FRACTION = 200 / (400 * 300)
MAX_ITERATIONS = 10


def segment_by_mean_shift(scene: Scene) -> Regions:
    """Group the pixels of `scene` by the mode that they reach in the joint spatial-Lab domain.

    As in the fast setting of the EDISON implementation, a trajectory ends early when it reaches a
    pixel of similar color whose mode is known. Similar adjacent regions are then merged in a single
    pass, where EDISON iterates.
    """
    height, width = scene.shape
    # The padding is outside the bandwidth of every color, so windows need no bounds checks.
    padded = np.full((height + 2 * RADIUS_PIXELS, width + 2 * RADIUS_PIXELS, 3), 1e4, np.float32)
    padded[RADIUS_PIXELS:-RADIUS_PIXELS, RADIUS_PIXELS:-RADIUS_PIXELS] = scene.lab
    modes = np.full((height, width, 3), np.nan, np.float32)
    _find_modes(padded, COLOR_BANDWIDTH, modes)

    # A basin of attraction is a connected set of pixels with nearly equal modes.
    edges = union_find.get_grid_edges(height, width)
    boundary_mask = union_find.compute_grid_distances(modes) > 1
    basins = Regions(scene, union_find.merge_nodes(np.ones(height * width), edges, boundary_mask))
    distances = np.sqrt(basins.compute_squared_edge_distances(basins.compute_means(modes)))
    edges, distances = union_find.sort_edges(basins.boundaries[0], distances)
    boundary_mask, min_area = distances > COLOR_BANDWIDTH / 3, MIN_AREA_FRACTION * height * width
    labels = union_find.merge_nodes(basins.areas, edges, boundary_mask, min_size=min_area)
    return Regions(scene, basins.map_to_pixels(labels))


@kernel
def _find_modes(padded: np.ndarray, bandwidth: float, modes: np.ndarray) -> None:
    """Fill `modes`, which starts as NaN, with the Lab color at which each trajectory ends."""
    squared_bandwidth = np.float32(bandwidth**2)
    for start_y in range(modes.shape[0]):
        for start_x in range(modes.shape[1]):
            y, x = start_y, start_x
            color = _get_color(padded, y + RADIUS_PIXELS, x + RADIUS_PIXELS)
            for _ in range(MAX_ITERATIONS):
                mean_y, mean_x, mean = _compute_window_mean(padded, y, x, color, squared_bandwidth)
                if mean_y == y and mean_x == x and _is_near(mean, color, squared_bandwidth / 100):
                    color = mean
                    break
                y, x, color = mean_y, mean_x, mean
                pixel_color = _get_color(padded, y + RADIUS_PIXELS, x + RADIUS_PIXELS)
                has_mode = not np.isnan(modes[y, x, 0])
                if has_mode and _is_near(pixel_color, color, squared_bandwidth / 4):
                    color = _get_color(modes, y, x)
                    break
            for channel in range(3):
                modes[start_y, start_x, channel] = color[channel]


@kernel
def _compute_window_mean(
    padded: np.ndarray, y: int, x: int, color: tuple, squared_bandwidth: np.float32
) -> tuple[int, int, tuple]:
    """Return the mean y, x and color of the pixels within both bandwidths of (y, x, color)."""
    pixel_count = y_sum = x_sum = l_sum = a_sum = b_sum = np.float32(0)
    for row in range(2 * RADIUS_PIXELS + 1):
        for column in range(2 * RADIUS_PIXELS + 1):
            if (row - RADIUS_PIXELS) ** 2 + (column - RADIUS_PIXELS) ** 2 <= RADIUS_PIXELS**2:
                neighbor = _get_color(padded, y + row, x + column)
                weight = np.float32(_is_near(neighbor, color, squared_bandwidth))
                pixel_count += weight
                y_sum += weight * np.float32(row - RADIUS_PIXELS)
                x_sum += weight * np.float32(column - RADIUS_PIXELS)
                l_sum += weight * neighbor[0]
                a_sum += weight * neighbor[1]
                b_sum += weight * neighbor[2]
    if pixel_count == 0:
        return y, x, color
    mean = l_sum / pixel_count, a_sum / pixel_count, b_sum / pixel_count
    return y + int(np.rint(y_sum / pixel_count)), x + int(np.rint(x_sum / pixel_count)), mean


@kernel
def _get_color(image: np.ndarray, y: int, x: int) -> tuple:
    row, column = np.uint64(y), np.uint64(x)  # Numba skips wraparound checks for unsigned indices.
    return image[row, column, 0], image[row, column, 1], image[row, column, 2]


@kernel
def _is_near(p: tuple, q: tuple, squared_radius: np.floating) -> bool:
    """Return whether the squared distance between the colors p and q is below `squared_radius`."""
    return (p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2 + (p[2] - q[2]) ** 2 < squared_radius
