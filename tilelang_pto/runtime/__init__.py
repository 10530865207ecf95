"""Builds one kernel and calls it: its text, its signature, its host code and its run in the simulator."""
