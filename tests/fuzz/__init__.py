"""Random race-free kernels, compiled, simulated and compared with the reference. See `python -m tests.fuzz --help`."""
