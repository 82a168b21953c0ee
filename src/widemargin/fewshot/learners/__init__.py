"""Training and evaluating feature extractors. `recipes` puts the parts together by name."""
