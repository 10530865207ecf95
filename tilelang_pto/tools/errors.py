"""The error for a request that cannot be followed."""


class UsageError(ValueError):
    """A file or an argument is wrong. The message is one line."""
