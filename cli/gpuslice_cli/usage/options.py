"""Reads the period and the prices as people type them."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from gpuslice_cli.usage.history import Span

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)([smhdw])", re.ASCII)
LONGEST_DAYS = 400


def moment(text: str, now: float) -> int:
    """A time ago, such as 30d; or a date, which is in UTC unless it has a zone."""
    compact = "".join(text.split())
    if compact and not _PART.sub("", compact):
        return int(now - sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(compact)))
    try:
        given = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(
            f"{text!r} is no time; write 30d, 12h or 90m for that long ago, or a date as 2026-01-31"
        ) from None
    return int((given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp())


def period(start: int, end: int, now: float) -> Span:
    """It ends now at the latest."""
    span = Span(start, min(end, int(now)))
    if span.seconds < 1:
        raise ValueError("it must be in the past, and before --until")
    if span.seconds > LONGEST_DAYS * _UNITS["d"]:
        raise ValueError(f"a period has at most {LONGEST_DAYS} days; write 30d, say")
    return span


def prices(texts: Iterable[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for text in texts:
        model, _, amount = (part.strip() for part in text.rpartition("="))
        is_number = re.fullmatch(r"\d+\.?\d*|\.\d+", amount, re.ASCII) and math.isfinite(float(amount))
        if not is_number or not any(map(str.isalnum, model)):
            raise ValueError(f"{text!r} is no price; write MODEL=PER_HOUR with a point and no currency, as A100=2.50")
        if found.setdefault(model.lower(), float(amount)) != float(amount):
            raise ValueError(f"{model} has two prices; keep one")
    return found
