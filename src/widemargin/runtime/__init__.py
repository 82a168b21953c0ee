"""What compiled code stands on: the compiler's settings, vectors, threads and memory."""
