"""The errors that users are meant to see, and how any error is put into one line."""


class PiMemoryError(Exception):
    """A request failed. The message is one line: what happened, and what to do next."""


class HelperError(PiMemoryError):
    """The helper model gave no usable answer."""

    def __init__(self, message: str, helper: str = "") -> None:
        super().__init__(message)
        self.helper = helper
        """The model and server that could not be asked. Empty when the fault lies in what it answered."""


def describe(error: BaseException) -> str:
    """One line on any failure, for a user who must not be shown a traceback."""
    if isinstance(error, PiMemoryError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())
