"""How long to wait before asking the API server again."""

import random

from gpuslice_kube.client import ApiError

_MOST_AFTER_REFUSAL = 16
# A server that is down bears no load, and kubelet fails pods while an agent is behind.
_MOST_AFTER_SILENCE = 2
_MOST_RETRY_AFTER = 300


def pause_seconds(error: ApiError, earlier: int, chance: float) -> float:
    """`earlier` counts the failures in a row before this one. `chance`, from 0 to 1, spreads the clients out."""
    most = _MOST_AFTER_SILENCE if error.status is None else _MOST_AFTER_REFUSAL
    half = min(1 << min(earlier, 10), most) / 2
    return max(half, min(error.retry_after, _MOST_RETRY_AFTER)) + half * chance


class Backoff:
    def __init__(self) -> None:
        self._failures: dict[bool, int] = {}

    def after(self, error: ApiError) -> float:
        # Counted apart, or the first 429 of a server that has just come back would cost the longest pause.
        answered = error.status is not None
        earlier = self._failures.get(answered, 0)
        self._failures[answered] = earlier + 1
        return pause_seconds(error, earlier, random.random())

    def reset(self) -> None:
        self._failures.clear()
