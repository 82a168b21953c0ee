"""Arrays in, one result record out. Nothing here knows of labels, estimators or files."""
