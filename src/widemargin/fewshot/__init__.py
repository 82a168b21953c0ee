"""Few-shot learning: differentiable heads, learners, and a classifier from a few examples.

`FewShotClassifier` on feature vectors, `Dataset` and the two regularisers need no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin.extras import require

if TYPE_CHECKING:
    from widemargin.fewshot.adaptation import MAML, Reptile
    from widemargin.fewshot.backbones import Conv4, ResNet12
    from widemargin.fewshot.batches import Batches
    from widemargin.fewshot.classifier import FewShotClassifier
    from widemargin.fewshot.data import load_images
    from widemargin.fewshot.episodes import Dataset
    from widemargin.fewshot.evaluation import Accuracy, embed, evaluate, evaluate_features
    from widemargin.fewshot.heads import ProtoHead, RidgeHead, SVMHead
    from widemargin.fewshot.learners import Classical, Episodic, Learner
    from widemargin.fewshot.photos import find_photos, read_folder
    from widemargin.fewshot.recipes import Trained, train_method
    from widemargin.fewshot.regularisers import feature_clustering, hyperplane_variation
    from widemargin.fewshot.training import keep_freed_memory, train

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
    "adaptation": ("MAML Reptile", "torch"),
    "backbones": ("Conv4 ResNet12", "torch"),
    "batches": ("Batches", "torch"),
    "classifier": ("FewShotClassifier", None),
    "data": ("load_images", "PIL"),
    "episodes": ("Dataset", None),
    "evaluation": ("Accuracy embed evaluate evaluate_features", "torch"),
    "heads": ("ProtoHead RidgeHead SVMHead", "torch"),
    "learners": ("Classical Episodic Learner", "torch"),
    "photos": ("find_photos read_folder", "PIL"),
    "recipes": ("Trained train_method", "torch"),
    "regularisers": ("feature_clustering hyperplane_variation", None),
    "training": ("keep_freed_memory train", "torch"),
}


def __getattr__(name: str) -> Any:
    for module, (names, needed) in _MODULES.items():
        if name in names.split():
            if needed:
                require("fewshot", needed)
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
