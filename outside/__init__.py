"""Runs other projects' test suites, unedited, on the virtual NPU."""
