"""Recipes, the block types that they are made of, and feature extraction for decoded images."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
