"""Instants and spans, which the engine counts in microseconds."""

from datetime import datetime, timedelta, timezone

Span = timedelta | float | str
"""A length of time: a `timedelta`, a number of seconds, or text such as `"500ms"` or `"5m"`."""

# The engine's requests refer to this name.
UTC = timezone.utc

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def from_micros(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


def to_micros(time: datetime) -> int:
    if time.utcoffset() is None:
        raise ValueError(f"the time {time} has no zone: give it one, such as `timezone.utc`")
    return (time - _EPOCH) // _MICROSECOND


def span_micros(span: Span) -> int:
    if isinstance(span, str):
        number = span.rstrip("mshd")
        try:
            span = float(number) * _UNIT_SECONDS[span[len(number) :]]
        except (KeyError, ValueError):
            raise ValueError(
                f"{span!r} is no length of time: write a number and ms, s, m, h or d"
            ) from None
    if not isinstance(span, timedelta):
        span = timedelta(seconds=span)
    return span // _MICROSECOND
