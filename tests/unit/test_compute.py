"""How compute is shared, on model cards that are sampled as coarsely as real ones. Every run is seeded."""

import pytest

from gpuslice_agent.usage.pacing import Observation, Pacer
from gpuslice_crds.compute_mode import ComputeMode
from tests.support.model_cards import Model, Tenant

CEILING = ComputeMode.CEILING
HOG = Tenant()
LIGHT = Tenant(duty=0.1)


def settled(seconds=120, **setting):
    model = Model(**setting)
    model.shares(10)
    return model.shares(seconds)


def job(cards, neighbour, percent=30, **how):
    ranks = Tenant(percent, cards=tuple(range(cards)), in_step=True, **how)
    return {"job": ranks} | {f"on{card}": Tenant(neighbour, cards=(card,)) for card in range(cards)}


@pytest.mark.parametrize("period", [1 / 6, 1])
@pytest.mark.parametrize(
    ("booked", "hog"),
    [
        (Tenant(70), HOG),
        (Tenant(70), Tenant(processes=4)),
        (Tenant(70), Tenant(batch=2)),
        (Tenant(70, batch=2), HOG),
        (Tenant(70, counted=False), Tenant(counted=False)),
        (Tenant(30), Tenant(processes=8)),
    ],
    ids=["a hog", "of four processes", "of long kernels", "its own long kernels", "old limiters", "of eight"],
)
def test_a_slice_gets_what_it_booked_and_the_hog_a_part_of_the_rest(booked, hog, period):
    got = settled(period=period, booked=booked, hog=hog)
    assert got["booked"] >= booked.percent
    assert got["hog"] >= (100 - booked.percent) / 2
    assert sum(got.values()) > 98


@pytest.mark.parametrize(
    ("percents", "expected"),
    [((30, 30), (50, 50)), ((30, 70), (30, 70)), ((90, 0), (90, 10)), ((50, 20, 0, 0), (55, 27, 9, 9))],
)
def test_the_rest_is_shared_and_none_is_left_idle(percents, expected):
    got = list(settled(**{f"t{at}": Tenant(percent) for at, percent in enumerate(percents)}).values())
    assert got == pytest.approx(expected, abs=3)
    assert sum(got) > 98


@pytest.mark.parametrize("mode", ComputeMode)
@pytest.mark.parametrize(
    "tenants", [{"a": Tenant(30)}, {"a": Tenant(30), "b": Tenant(70, duty=1e-6)}, {"a": HOG, "b": Tenant(processes=3)}]
)
def test_nobody_is_paused_on_a_card_that_is_uncontested_or_unbooked(mode, tenants):
    model = Model(mode, **tenants)
    model.shares(10)
    before = model.paused_seconds.copy()
    assert sum(model.shares(60).values()) == pytest.approx(100, abs=0.1)
    assert model.paused_seconds == before


def test_a_light_neighbour_is_not_paused_for_a_slice_that_could_use_everything():
    model = Model(booked=Tenant(50), light=LIGHT)
    model.shares(120)
    assert model.paused_seconds["light"] == 0


@pytest.mark.parametrize("period", [1 / 6, 1])
@pytest.mark.parametrize("booked", [Tenant(70, duty=0.02), Tenant(70, duty=0.1), Tenant(70, duty=0.1, counted=False)])
def test_a_booking_that_is_not_used_is_not_kept_idle(booked, period):
    got = settled(period=period, booked=booked, hog=HOG)
    assert got["booked"] > 70 * booked.duty
    assert sum(got.values()) > 97


@pytest.mark.parametrize("duty", [0.3, 0.6, 0.8, 0.9])
def test_a_slice_that_waits_for_its_input_runs_at_about_its_booked_part_of_full_speed(duty):
    got = settled(booked=Tenant(70, duty=duty), hog=HOG)
    assert got["booked"] / duty > 65
    assert sum(got.values()) > 88


def test_a_light_slice_does_not_hold_up_those_who_fill_the_card():
    got = settled(busy=Tenant(50), light=Tenant(30, duty=0.1), hog=HOG)
    assert got["busy"] >= 50
    assert sum(got.values()) > 95


def test_a_light_slice_that_becomes_busy_soon_has_its_booking():
    model = Model(booked=Tenant(70, duty=0.1, busy_from=10), hog=HOG)
    model.shares(15)
    assert model.shares(15)["booked"] >= 70


def test_time_that_was_spare_is_not_paid_back_and_a_slice_that_leaves_holds_nobody():
    model = Model(booked=Tenant(70, during=(60, 90)), hog=HOG)
    assert model.shares(60)["hog"] > 99
    assert model.shares(30) == pytest.approx({"booked": 80, "hog": 20}, abs=5)
    model.shares(1)
    assert model.shares(5)["hog"] > 99


def test_on_a_fully_booked_card_an_unbooked_slice_is_not_stopped_for_good():
    model = Model(a=Tenant(30), b=Tenant(70), hog=HOG)
    assert all(0 < model.shares(60)["hog"] < 3 for _ in range(3))


def test_a_process_that_cannot_be_paused_leaves_no_time_idle():
    got = settled(a=Tenant(70), b=HOG, outsider=Tenant(limited=False))
    assert got["a"] > 40
    assert sum(got.values()) > 98


@pytest.mark.parametrize("mode", ComputeMode)
@pytest.mark.parametrize("cards", [2, 4, 8])
@pytest.mark.parametrize("skew", [0, 0.01], ids=["in step", "paused between two ranks"])
def test_a_job_whose_ranks_wait_for_each_other_does_not_starve(mode, cards, skew):
    got = settled(60, mode=mode, **job(cards, 0 if mode == CEILING else 70, skew=skew))
    assert 20 <= got.pop("job") <= 35
    assert min(got.values()) >= 63


def test_a_jobs_neighbours_give_way_on_all_its_cards_together():
    assert settled(60, **job(4, 0, percent=70))["job"] >= 70


@pytest.mark.parametrize("mode", ComputeMode)
def test_a_slice_of_two_cards_is_not_paused_on_one_that_it_has_to_itself(mode):
    assert settled(mode=mode, wide=Tenant(30, cards=(0, 1)), other=Tenant(70)) == pytest.approx(
        {"wide": (30 + 100) / 2, "other": 70}, abs=3
    )


@pytest.mark.parametrize("counted", [True, False], ids=["new limiter", "old limiter"])
@pytest.mark.parametrize("duty", [0.1, 0.3, 1])
def test_the_ceiling_holds_beside_a_light_neighbour_too(duty, counted):
    got = settled(mode=CEILING, booked=Tenant(30), other=Tenant(duty=duty, counted=counted))
    assert got["booked"] == pytest.approx(30, abs=4)


@pytest.mark.parametrize("other", [LIGHT, HOG], ids=["light", "hog"])
def test_slow_samples_do_not_lower_the_ceiling(other):
    assert settled(900, mode=CEILING, period=1, booked=Tenant(30), other=other)["booked"] == pytest.approx(30, abs=3)


def test_the_ceiling_never_pauses_one_that_booked_nothing():
    assert settled(mode=CEILING, booked=Tenant(70), hog=HOG) == pytest.approx({"booked": 50, "hog": 50}, abs=2)


def test_a_display_server_does_not_bring_the_ceiling_down():
    assert settled(mode=CEILING, booked=Tenant(30), display=Tenant(duty=0.02, limited=False))["booked"] > 95


@pytest.mark.parametrize("mode", ComputeMode)
def test_pauses_end_when_the_samples_do(mode):
    pacer, percents = Pacer(mode), {"a": 30, "b": 70}
    both = {"percents": percents, "launched": dict.fromkeys(percents, True)}
    for step in range(10):
        pauses = pacer.step({"GPU-0": Observation(window=0.2, busy={"a": 1}, **both)}, step * 0.2)
    assert (pauses["a", "GPU-0"] > 0, pauses["b", "GPU-0"]) == (True, 0)

    for step in range(10, 50):
        pauses = pacer.step({"GPU-0": Observation(**both)}, step * 0.2)
    assert set(pauses.values()) == {0}


@pytest.mark.parametrize(
    "tenants",
    [
        {"a": LIGHT},
        {"a": LIGHT, "b": Tenant(duty=0.3)},
        {"a": LIGHT, "b": HOG},
        {"a": LIGHT, "b": Tenant(duty=0.5, batch=1)},
        {"a": Tenant(70), "b": HOG},
    ],
    ids=["light", "two light", "beside a hog", "beside long bursts", "with pauses"],
)
def test_the_time_that_is_measured_is_the_time_that_was_used(tenants):
    """Over half an hour, in which chance alone moves a light tenant's figure by about 3 percent."""
    model = Model(**tenants)
    model.shares(1800)
    assert model.measured == pytest.approx(model.work, rel=0.08)
    assert model.measured.total() == pytest.approx(model.work.total(), rel=0.02)
