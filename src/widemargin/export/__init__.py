"""Taking a model to other programs, and putting the estimators behind `sklearn.svm`."""
