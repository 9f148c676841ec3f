"""A bag of visual words over SIFT features (Lowe 2004; Sivic and Zisserman 2003)."""

import cv2
import numpy as np

# With Lowe's thresholds, the foreground of a thumbnail has fewer keypoints than there are words.
# `nfeatures` bounds the cost of a highly textured image.
_SIFT = cv2.SIFT.create(nfeatures=600, contrastThreshold=0.01, edgeThreshold=20)


def extract_sift_features(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Detect SIFT keypoints and compute their descriptors.

    Parameters
    ----------
    rgb : (height, width, 3) uint8 array
        The image.

    Returns
    -------
    coordinates : (keypoint_count, 2) integer array
        The row and the column of each keypoint.
    descriptors : (keypoint_count, 128) float32 array
        The descriptor of each keypoint.
    """
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    keypoints, descriptors = _SIFT.detectAndCompute(gray, None)
    if not keypoints:
        return np.empty((0, 2), np.intp), np.empty((0, 128), np.float32)
    return np.asarray(cv2.KeyPoint.convert(keypoints))[:, ::-1].astype(np.intp), descriptors


def fit_words(descriptors: np.ndarray, word_count: int) -> np.ndarray:
    """Cluster SIFT descriptors into visual words by seeded k-means.

    Parameters
    ----------
    descriptors : (descriptor_count, 128) array
        The training descriptors. If there are no more distinct ones than `word_count`, they are
        repeated as the centers.
    word_count : int
        The number of clusters.

    Returns
    -------
    (word_count, 128) float32 array
        The cluster centers.
    """
    # scikit-learn is slow to import, and feature extraction does not need it.
    from sklearn.cluster import KMeans

    distinct = np.unique(descriptors.astype(np.float32), axis=0)
    if len(distinct) <= word_count:
        return np.resize(distinct, (word_count, 128))
    return KMeans(word_count, n_init=1, max_iter=50, random_state=0).fit(distinct).cluster_centers_


def count_words(
    descriptors: np.ndarray, foreground_mask: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Assign each descriptor to its nearest visual word, and count the words of each area.

    Parameters
    ----------
    descriptors : (keypoint_count, 128) float32 array
        The SIFT descriptors of one image.
    foreground_mask : (keypoint_count,) bool array
        True for the keypoints in the foreground.
    centers : (word_count, 128) float32 array
        The result of `fit_words`.

    Returns
    -------
    (2, word_count) int32 array
        The counts of the background in row 0 and those of the foreground in row 1.
    """
    word_indices = np.argmin((centers**2).sum(axis=1) - 2 * descriptors @ centers.T, axis=1)
    words_by_area = word_indices[~foreground_mask], word_indices[foreground_mask]
    counts = [np.bincount(words, minlength=len(centers)) for words in words_by_area]
    return np.array(counts, np.int32)
