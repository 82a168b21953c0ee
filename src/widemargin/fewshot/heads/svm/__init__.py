"""The SVM head's solver. Only `layer` and `batched` need torch."""
