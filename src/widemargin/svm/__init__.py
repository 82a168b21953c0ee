"""The estimators, under the names of `sklearn.svm`. Each poses a problem and reads the answer."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
