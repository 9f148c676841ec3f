"""Saliency from the spectral residual of the log amplitude spectrum (Hou and Zhang 2007)."""

import cv2
import numpy as np

from foveal.primitives.jit import kernel
from foveal.primitives.resize import resize_image
from foveal.saliency.maps import normalize_range
from foveal.saliency.scene import Scene

SIDE = 128  # The image is resized to a square with this side, in pixels.
NYQUIST_INDEX = SIDE // 2
BLUR_SIGMA = 8.0  # The final Gaussian has this standard deviation in pixels, as in the paper.
BLUR_SIDE = 32  # So wide a Gaussian can be applied at this lower resolution without loss.


def detect(scene: Scene) -> np.ndarray:
    """Return the 128×128 spectral residual map of `scene`, regardless of its aspect ratio.

    The paper's exp(residual + i·phase) equals the spectrum times exp(−local mean of the log
    amplitude), so the phase is never computed. That gain is symmetric, so both transforms are real
    and half of the spectrum is sufficient.
    """
    gray = resize_image(scene.gray, SIDE, SIDE)
    if gray.min() == gray.max():
        return np.zeros((SIDE, SIDE), np.float32)
    spectrum = cv2.dft(gray.astype(np.float32))
    power = _compute_padded_power(spectrum)
    log_gain = _compute_log_gain(cv2.log(power, power))
    _apply_gain(spectrum, cv2.exp(log_gain, log_gain))
    residual = cv2.idft(spectrum, spectrum, cv2.DFT_REAL_OUTPUT)
    energy = resize_image(np.square(residual, out=residual), BLUR_SIDE, BLUR_SIDE)
    smoothed = cv2.GaussianBlur(energy, (0, 0), BLUR_SIGMA * BLUR_SIDE / SIDE)
    return normalize_range(resize_image(smoothed, SIDE, SIDE))


@kernel
def _compute_padded_power(spectrum: np.ndarray) -> np.ndarray:
    """Return half of the power spectrum, padded periodically by one frequency on each side.

    `spectrum` has OpenCV's packed (CCS) layout: its rows hold (real, imaginary) pairs, except that
    the pairs of the horizontal frequencies 0 and `NYQUIST_INDEX` are in the first and last column.
    """
    power = np.empty((SIDE + 2, NYQUIST_INDEX + 3), np.float32)
    # The spectra of synthetic images have zeros, whose logarithm is −∞.
    epsilon = np.float32(1)
    for y in range(SIDE):
        pairs, power_row = spectrum[y, 1:], power[y + 1, 2:]
        for x in range(NYQUIST_INDEX - 1):
            power_row[x] = (
                pairs[2 * x] * pairs[2 * x] + pairs[2 * x + 1] * pairs[2 * x + 1] + epsilon
            )
    for packed_x, power_x in ((0, 1), (SIDE - 1, NYQUIST_INDEX + 1)):
        power[1, power_x] = spectrum[0, packed_x] ** 2 + epsilon
        power[NYQUIST_INDEX + 1, power_x] = spectrum[SIDE - 1, packed_x] ** 2 + epsilon
        for y in range(1, NYQUIST_INDEX):
            value = spectrum[2 * y - 1, packed_x] ** 2 + spectrum[2 * y, packed_x] ** 2 + epsilon
            power[y + 1, power_x] = power[SIDE - y + 1, power_x] = value
    # The padding columns follow from conjugate symmetry, and the padding rows from periodicity.
    for y in range(SIDE):
        mirror_y = (SIDE - y) % SIDE + 1
        power[y + 1, 0] = power[mirror_y, 2]
        power[y + 1, NYQUIST_INDEX + 2] = power[mirror_y, NYQUIST_INDEX]
    for x in range(NYQUIST_INDEX + 3):
        power[0, x], power[SIDE + 1, x] = power[SIDE, x], power[1, x]
    return power


@kernel
def _compute_log_gain(log_power: np.ndarray) -> np.ndarray:
    """Return the negated 3×3 mean of the log amplitude, which is half of the padded `log_power`."""
    log_gain = np.empty((SIDE, NYQUIST_INDEX + 1), np.float32)
    for y in range(SIDE):
        above, row, below, gain_row = log_power[y], log_power[y + 1], log_power[y + 2], log_gain[y]
        for x in range(NYQUIST_INDEX + 1):
            total = np.float32(0)
            for offset in range(3):
                total += above[x + offset] + row[x + offset] + below[x + offset]
            gain_row[x] = total * np.float32(-0.5 / 9)
    return log_gain


@kernel
def _apply_gain(spectrum: np.ndarray, gain: np.ndarray) -> None:
    """Multiply the packed `spectrum` in place by the (SIDE, NYQUIST_INDEX + 1) `gain`."""
    for y in range(SIDE):
        pairs, gain_row = spectrum[y, 1:], gain[y, 1:]
        for x in range(NYQUIST_INDEX - 1):
            pairs[2 * x] *= gain_row[x]
            pairs[2 * x + 1] *= gain_row[x]
        spectrum[y, 0] *= gain[(y + 1) // 2, 0]
        spectrum[y, SIDE - 1] *= gain[(y + 1) // 2, NYQUIST_INDEX]
