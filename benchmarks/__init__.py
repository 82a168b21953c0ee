"""Side-by-side timings, at independently checked accuracy."""
