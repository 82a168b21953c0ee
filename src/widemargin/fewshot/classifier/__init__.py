"""`FewShotClassifier`: `encoders` give features, and `selection` chooses among the `rules`."""

from widemargin.fewshot.classifier.estimator import EMBEDDING_WIDTH, FewShotClassifier

__all__ = ["EMBEDDING_WIDTH", "FewShotClassifier"]
