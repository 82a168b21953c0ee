"""The estimators. Each poses a problem to the solver and reads the answer."""
