"""The kernels, each beside its inputs, its NumPy golden and its cases.

The ST kernels follow the T.Parallel sensitivity suite of PTO-ISA/tilelang. Their loop nests are the test, so they
stay as published even where a simpler nest computes the same thing. Python conditions in a body choose the arm while
the kernel is built; they leave nothing in the program.
"""
