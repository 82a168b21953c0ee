"""`FewShotClassifier`: `encoders` give features, and `selection` chooses among the `rules`."""

from widemargin.fewshot.classifier.estimator import MOST_EXAMPLES, FewShotClassifier
from widemargin.fewshot.classifier.rules import EMBEDDING_WIDTH

__all__ = ["EMBEDDING_WIDTH", "MOST_EXAMPLES", "FewShotClassifier"]
