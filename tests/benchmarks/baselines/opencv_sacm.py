"""A baseline for indexing speed: saliency-aware color moments using only OpenCV and NumPy.

It follows Redi and Merialdo (2011), and stores the descriptors but not the saliency maps.

Usage: python opencv_sacm.py IMAGE_DIRECTORY OUTPUT.npy
"""

import sys
from pathlib import Path

import cv2
import numpy as np


def split_into_windows(array):
    """Return the windows of a 5×5 grid over `array`, in row-major order."""
    rows = np.array_split(array, 5)
    return [window for row in rows for window in np.array_split(row, 5, axis=1)]


def extract_features(path, detector):
    """Return the 225 saliency-aware color moments of the image at `path`."""
    bgr = cv2.imread(str(path))
    saliency_windows = split_into_windows(detector.computeSaliency(bgr)[1])
    moments = []
    for window, saliency in zip(split_into_windows(bgr), saliency_windows, strict=True):
        pixels = window.reshape(-1, 3).astype(np.float32) / 255
        mean = pixels.mean(axis=0)
        centered = pixels - mean
        # Multiplication is several times faster than `** 3`.
        squared_deviations = centered * centered
        third_moment = (squared_deviations * centered).mean(axis=0)
        moments += [
            mean * saliency.mean(),
            np.sqrt(squared_deviations.mean(axis=0)),
            np.cbrt(third_moment),
        ]
    return np.concatenate(moments)


def main(image_directory, output_path):
    cv2.setNumThreads(1)
    detector = cv2.saliency.StaticSaliencySpectralResidual_create()
    detector.setImageWidth(128)
    detector.setImageHeight(128)
    paths = sorted(Path(image_directory).rglob("*.jpg"))
    np.save(output_path, [extract_features(path, detector) for path in paths])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
