"""Decoding of images to upright sRGB arrays, and of videos to shots and their keyframes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
