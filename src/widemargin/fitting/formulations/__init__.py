"""The kinds of SVM, each as a record that poses the solver's one dual problem."""
