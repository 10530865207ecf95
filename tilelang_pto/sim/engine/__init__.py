"""Executes a traced program and checks it."""
