"""LIBSVM's tools and files. Only `estimators` imports scikit-learn."""
