"""The public API, which the CLI and the web server also call. Import it from `foveal`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
