"""Image descriptors: functions that compute feature vectors from pixels and saliency maps.

Most submodules import OpenCV, Numba or ONNX, so each one is loaded on first access.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
