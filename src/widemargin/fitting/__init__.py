"""From rows and labels to a kernel model: the formulations, class pairs and probabilities.

Nothing here imports scikit-learn, which takes longer to load than most fits take to run.
"""
