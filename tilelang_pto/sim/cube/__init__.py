"""The cube core: its calls, its memories, and the steps that run the entries of `isa/cube.py`."""
