"""What a component raises to say what an error means, and how any error is told to the engine."""

import os
from typing import Literal, NamedTuple

_PACKAGE = os.path.dirname(__file__) + os.sep
# The innermost frames that an error shows. The engine cuts long errors short.
_MAX_FRAMES = 12


class Reject(Exception):
    """The record is bad, and no retry would mend it.

    It goes with the message to the component's `__errors` stream, or becomes a dead letter.
    """


class Outage(Exception):
    """An outside service is down.

    The same call is made again, with back-off, for as long as it takes. That uses up no retries.
    """


class Failure(NamedTuple):
    """An exception as the engine's error policy sees it."""

    kind: Literal["retry", "outage", "reject"]
    text: str
    error: BaseException

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, Reject):
            return cls("reject", _printable(str(error)) or explain(error), error)
        if isinstance(error, Outage):
            return cls("outage", _printable(str(error)) or explain(error), error)
        return cls("retry", explain(error), error)


def explain(error: BaseException) -> str:
    """Gives the error with its file and line, and then its traceback without our own frames."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    frames = [it for it in report.stack if not it.filename.startswith((_PACKAGE, "<"))]
    report.stack = traceback.StackSummary.from_list(frames[-_MAX_FRAMES:])
    headline = f"{type(error).__name__}: {error}"
    if not frames:
        return _printable(headline)
    folder = os.getcwd() + os.sep
    own = [it for it in frames if it.filename.startswith(folder)]
    place = (own or frames)[-1]
    headline += f" ({place.filename.removeprefix(folder)}, line {place.lineno}, in {place.name})"
    details = "".join(report.format()).replace(f'File "{folder}', 'File "')
    return _printable(f"{headline}\n{details.rstrip()}")


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
