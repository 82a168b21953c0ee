"""Linear models, in time and memory linear in the rows. Callers hold BLAS to one thread."""
