"""SIMT in the simulator: its calls, its rules and its execution."""
