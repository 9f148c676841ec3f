"""A coarse estimate of the object's location: the convex hull of color-boosted Harris corners."""

import cv2
import numpy as np

MAX_CORNERS = 30
# Both lengths are fractions of the longer side of the image.
MIN_BORDER_DISTANCE_FRACTION = 26 / 400
INTEGRATION_SIGMA = 5 / 400


def compute_corner_hull(rgb: np.ndarray) -> np.ndarray:
    """Compute the convex hull of the strongest corners that are not near the image border.

    Color gradients are whitened first, so that rare color changes have the highest weight (van de
    Weijer et al. 2006).

    Parameters
    ----------
    rgb : (H, W, 3) float32 array
        The image.

    Returns
    -------
    (H, W) bool array
        The mask of the hull, or of a central rectangle if the hull has no area. It is never empty.
    """
    height, width = rgb.shape[:2]
    response = _compute_harris_response(rgb, INTEGRATION_SIGMA * max(height, width))
    y, x = np.nonzero((response == cv2.dilate(response, np.ones((3, 3)))) & (response > 0))
    corners = np.stack([x, y], axis=1)[np.argsort(-response[y, x], kind="stable")[:MAX_CORNERS]]
    border_distances = np.minimum(corners, (width - 1, height - 1) - corners).min(axis=1)
    corners = corners[border_distances >= MIN_BORDER_DISTANCE_FRACTION * max(height, width)].astype(
        np.int32
    )

    hull_mask = np.zeros((height, width), np.uint8)
    polygon = cv2.convexHull(corners) if len(corners) > 2 else None
    if polygon is not None and cv2.contourArea(polygon) > 0:
        cv2.fillConvexPoly(hull_mask, polygon, 1)
    else:
        hull_mask[height // 4 : height - height // 4, width // 4 : width - width // 4] = 1
    return hull_mask.view(bool)


def _compute_harris_response(rgb: np.ndarray, sigma: float) -> np.ndarray:
    """Return det(M) − 0.04 trace(M)² for the structure tensor M = [[xx, xy], [xy, yy]]."""
    gradients = np.stack([cv2.Sobel(rgb, -1, 1, 0), cv2.Sobel(rgb, -1, 0, 1)]).reshape(-1, 3)
    variances, axes = np.linalg.eigh(gradients.T @ gradients / len(gradients))
    # The gradients of a gray image vary along one color axis only, so two variances are zero.
    variances = np.maximum(variances, 1e-4 * variances[-1] + 1e-6)
    dx, dy = (gradients @ (axes / np.sqrt(variances))).reshape(2, *rgb.shape)
    products = (cv2.transform(product, np.ones((1, 3))) for product in (dx * dx, dx * dy, dy * dy))
    xx, xy, yy = (cv2.GaussianBlur(product, (0, 0), sigma) for product in products)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2
