"""The linear estimators, whose intercept is a penalised constant feature, as in LIBLINEAR."""
