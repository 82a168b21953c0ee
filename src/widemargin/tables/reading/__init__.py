"""From a file to a data frame of numbers, dates and categories."""
