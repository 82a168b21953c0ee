"""Kernel values on the CPU.

`catalogue` defines the kernels, and `gram` what solvers and models ask of them. `choice` picks the
implementation for a kernel and its data; the other modules are those implementations.
"""
