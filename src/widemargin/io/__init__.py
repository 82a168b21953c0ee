"""Files: data, models, and writing them safely."""
