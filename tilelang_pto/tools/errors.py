"""The error for a request that cannot be followed."""


class UsageError(ValueError):
    """A file or an argument is wrong. The message is one line."""


def one_line(error: BaseException) -> str:
    """An exception's type and the first line of its message."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
