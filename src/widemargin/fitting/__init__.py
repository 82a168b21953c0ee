"""From checked rows and targets to a kernel model. `fit.fit_models` is the way in.

`fold_examples` turns the rows into class pairs, a formulation poses each to the solver, and the
answers are gathered into a `Model`. Nothing here imports scikit-learn, which takes longer to load
than most fits take to run.
"""
