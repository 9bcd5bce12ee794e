"""The one exception that blames the input rather than the library."""


class UserError(Exception):
    """A mistake the user can fix. Its message names the file, the cause and the fix."""


def first_line(error: BaseException) -> str:
    """A library's own error, short enough to quote in a one-line message."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0][:200]
