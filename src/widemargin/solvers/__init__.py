"""Solving the dual problem: arrays in, coefficients and a report out.

Read `problem` first, and then `driver`. `solver` is the way in.
"""
