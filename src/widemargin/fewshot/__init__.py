"""Few-shot learning: differentiable heads, learners, and a classifier from a few examples.

`FewShotClassifier` on feature vectors, `Dataset` and the two regularisers need no torch.
"""

from typing import Any

import lazy_loader

from widemargin.extras import require

# The public names are listed in __init__.pyi, and each is imported on first use.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    try:
        return _import(name)
    except ModuleNotFoundError as error:
        require("fewshot", str(error.name))
        raise
