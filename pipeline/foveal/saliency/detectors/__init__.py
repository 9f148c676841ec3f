"""Saliency detectors, one per module.

Each module defines `detect(scene)`, which takes a `Scene` and returns a 2-D float32 map in [0, 1].
The map covers the whole image, at a resolution that the detector chooses.
"""
