"""Differentiable classifiers: the torch `modules`, and the solver behind the `svm` one."""
