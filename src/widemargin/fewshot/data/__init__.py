"""From files to training batches: `folders`, `images`, `episodes`, then `batches`."""
