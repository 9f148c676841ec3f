"""The command line: argument parsing and presentation of results.

The commands reach the rest of Foveal lazily, so that `foveal --help` loads no heavy library.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
