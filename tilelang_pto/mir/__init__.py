"""The machine IR: structured SSA over VMI and physical instructions."""
