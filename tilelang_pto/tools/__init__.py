"""`check`, `explain`, `diff` and `run` as functions. They return records and print nothing."""
