"""From a data frame to features and targets, and the models that carry that preparation."""
