"""Few-shot learning: differentiable heads, learners, and a classifier from a few examples.

`FewShotClassifier` on feature vectors, `Dataset` and the two regularisers need no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin.extras import require

if TYPE_CHECKING:
    from widemargin.fewshot.classifier import FewShotClassifier
    from widemargin.fewshot.data.batches import Batches
    from widemargin.fewshot.data.episodes import Dataset
    from widemargin.fewshot.data.folders import find_photos, read_folder
    from widemargin.fewshot.data.images import load_images
    from widemargin.fewshot.heads.modules import ProtoHead, RidgeHead, SVMHead
    from widemargin.fewshot.learners.adaptation import MAML, Reptile
    from widemargin.fewshot.learners.backbones import Conv4, ResNet12
    from widemargin.fewshot.learners.base import Classical, Episodic, Learner
    from widemargin.fewshot.learners.evaluation import Accuracy, embed, evaluate, evaluate_features
    from widemargin.fewshot.learners.recipes import Trained, train_method
    from widemargin.fewshot.learners.regularisers import feature_clustering, hyperplane_variation
    from widemargin.fewshot.learners.training import keep_freed_memory, train

__all__ = [
    "MAML",
    "Accuracy",
    "Batches",
    "Classical",
    "Conv4",
    "Dataset",
    "Episodic",
    "FewShotClassifier",
    "Learner",
    "ProtoHead",
    "Reptile",
    "ResNet12",
    "RidgeHead",
    "SVMHead",
    "Trained",
    "embed",
    "evaluate",
    "evaluate_features",
    "feature_clustering",
    "find_photos",
    "hyperplane_variation",
    "keep_freed_memory",
    "load_images",
    "read_folder",
    "train",
    "train_method",
]

# Each module's public names, and what it needs of the extra. Imported on first use.
_MODULES = {
    "classifier": ("FewShotClassifier", None),
    "data.batches": ("Batches", "torch"),
    "data.episodes": ("Dataset", None),
    "data.folders": ("find_photos read_folder", "PIL"),
    "data.images": ("load_images", "PIL"),
    "heads.modules": ("ProtoHead RidgeHead SVMHead", "torch"),
    "learners.adaptation": ("MAML Reptile", "torch"),
    "learners.backbones": ("Conv4 ResNet12", "torch"),
    "learners.base": ("Classical Episodic Learner", "torch"),
    "learners.evaluation": ("Accuracy embed evaluate evaluate_features", "torch"),
    "learners.recipes": ("Trained train_method", "torch"),
    "learners.regularisers": ("feature_clustering hyperplane_variation", None),
    "learners.training": ("keep_freed_memory train", "torch"),
}


def __getattr__(name: str) -> Any:
    for module, (names, needed) in _MODULES.items():
        if name in names.split():
            if needed:
                require("fewshot", needed)
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
