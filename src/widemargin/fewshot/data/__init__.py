"""From files to training batches: `folders`, `images` or `lazy`, `episodes`, then `batches`."""
