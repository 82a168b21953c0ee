"""Fast, exact support vector machines whose every answer is certified."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. Each is imported on first use, so that
# `widemargin --help` waits for neither scikit-learn nor Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
