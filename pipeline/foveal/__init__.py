"""Foveal: a saliency-aware search index that stays synchronized with images and video.

The public names, which `__init__.pyi` lists, are imported on first use.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
