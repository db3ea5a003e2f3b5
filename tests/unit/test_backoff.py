from hypothesis import given
from hypothesis import strategies as st

from gpuslice_kube.backoff import Backoff, pause_seconds
from gpuslice_kube.client import ApiError

BUSY, DOWN = ApiError(429, "busy"), ApiError(None, "down")


@given(st.integers(0, 10**9), st.floats(0, 1), st.integers(0, 300))
def test_a_pause_is_bounded_and_never_shorter_than_the_server_asked(earlier, chance, asked):
    assert max(asked, 0.5) <= pause_seconds(ApiError(429, "", retry_after=asked), earlier, chance) <= asked + 16
    assert 0.5 <= pause_seconds(DOWN, earlier, chance) <= 2


def test_clients_that_were_refused_together_come_back_apart():
    pauses = [Backoff().after(ApiError(429, "", retry_after=5)) for _ in range(100)]

    assert max(pauses) - min(pauses) > 0.25


def test_a_long_outage_does_not_lengthen_the_pause_after_the_first_refusal():
    backoff = Backoff()
    for _ in range(50):
        backoff.after(DOWN)

    assert backoff.after(BUSY) <= 1
    assert [backoff.after(BUSY) for _ in range(5)][-1] >= 8
    backoff.reset()
    assert backoff.after(BUSY) <= 1
