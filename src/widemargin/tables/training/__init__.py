"""The steps of `widemargin train`: load, split, search, estimate and fit."""
