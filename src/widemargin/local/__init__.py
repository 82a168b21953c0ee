"""Local models: an exact SVM for each cell of the data, in time that is linear in the rows."""
