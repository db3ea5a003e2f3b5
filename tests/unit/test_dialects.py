import copy
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuslice_crds import quantity
from gpuslice_operator.admission.mutation import mutate
from gpuslice_operator.dialects.pod import read
from gpuslice_operator.dialects.request import BadRequest
from tests.support.manifests import container, init, pod


def spec_of(**amounts):
    (ask,) = read(pod("p", **amounts)).request.asks
    return ask.spec


def mutated(manifest):
    manifest = copy.deepcopy(manifest)
    mutate(manifest, read(manifest), ["default-scheduler", "hami-scheduler"])
    return manifest


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3k", 3000),
        ("4Gi", 2**32),
        ("3000m", 3),
        ("1.5", Fraction(3, 2)),
        ("3e3", 3000),
        ("2E", 2 * 10**18),
        ("-1", -1),
    ],
)
def test_quantities_are_read_exactly(text, value):
    assert quantity.parse(text) == value


@pytest.mark.parametrize("text", ["", "8GB", "Gi", "1 Gi", "1e999", "1K", "\N{ARABIC-INDIC DIGIT THREE}", "1\n"])
def test_what_is_no_quantity_is_not_guessed_at(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        quantity.parse(text)


@pytest.mark.parametrize(
    ("text", "mib"),
    [(3000, 3000), ("3k", 3000), ("3000Mi", 3000), ("4Gi", 4096), ("16Gi", 16384), ("4G", 3815), (2**32, 4096)],
)
def test_memory_is_mib_or_a_size(text, mib):
    assert spec_of(mem=text).memory_mib == mib


@pytest.mark.parametrize(
    ("amounts", "count", "mib", "percent", "compute", "whole"),
    [
        ({"gpu": 2}, 2, None, None, 100, True),
        ({"gpu": 1, "percent": 100}, 1, None, 100, 100, True),
        ({"gpu": 1, "cores": 30}, 1, None, None, 30, True),
        ({"gpu": 1, "cores": 0}, 1, None, None, 0, True),
        ({"gpu": 1, "percent": 50}, 1, None, 50, 0, False),
        ({"mem": 3000}, 1, 3000, None, 0, False),
        ({"mem": 3000, "percent": 50}, 1, 3000, None, 0, False),
        ({"mem": 3000, "percent": 0, "cores": 100}, 1, 3000, None, 100, False),
    ],
)
def test_hamis_defaults(amounts, count, mib, percent, compute, whole):
    spec = spec_of(**amounts)
    assert (spec.count, spec.memory_mib, spec.memory_percent, spec.compute, spec.whole) == (
        count,
        mib,
        percent,
        compute,
        whole,
    )


def test_an_ignored_percentage_is_warned_about():
    (warning,) = read(pod("p", mem=3000, percent=50)).warnings
    assert "gpumem-percentage] is ignored" in warning


def test_zero_gpus_is_no_request_whatever_stands_beside_it():
    manifest = pod("p", gpu=0, mem=0, cores=30)

    assert read(manifest).request is None
    assert mutated(manifest)["spec"]["containers"][0]["resources"] == {"limits": {"nvidia.com/gpu": 0}}
    assert "schedulerName" not in mutated(manifest)["spec"]


def test_requests_count_where_there_is_no_limit_and_must_agree_where_there_is():
    only_requests = container() | {"resources": {"requests": {"nvidia.com/gpumem": "2k"}}}
    assert read(pod("p", only_requests)).request.asks[0].fixed_mib == 2000

    only_requests["resources"]["limits"] = {"nvidia.com/gpumem": "3k"}
    with pytest.raises(BadRequest, match="3k differs from its request of 2k"):
        read(pod("p", only_requests))


@given(
    st.dictionaries(
        st.sampled_from(["gpu", "mem", "percent", "cores"]),
        st.integers(-5, 120).map(str)
        | st.from_regex(r"-?[0-9]{1,14}(\.[0-9])?(|m|k|M|G|Ki|Mi|Gi|Ti|B)", fullmatch=True),
    )
)
def test_any_amounts_are_refused_or_mean_the_same_after_mutation(amounts):
    manifest = pod("p", **amounts)
    try:
        request = read(manifest).request
    except BadRequest as error:
        assert str(error).startswith("spec.containers[0].resources.limits[nvidia.com/")
        assert "; write " in str(error)
        return
    once = mutated(manifest)
    assert read(once).request == request
    assert mutated(once) == once
    assert all(ask.fixed_mib is None or ask.fixed_mib >= 100 for ask in (request.asks if request else ()))


def test_a_pod_gets_a_handle_its_totals_our_scheduler_and_no_devices_by_default():
    plain = container("plain") | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
    spec = mutated(pod("p", container(mem="4Gi"), container("b", gpu=2, percent=25), plain))["spec"]

    main, other, plain = spec["containers"]
    assert main["resources"]["limits"] == {
        "nvidia.com/gpu": "1",
        "nvidia.com/gpumem": "4096",
        "gpuslice.dev/memory": "4096",
        "gpuslice.dev/share": "1",
    }
    assert other["resources"]["requests"]["gpuslice.dev/share"] == "500"
    assert main["env"] == plain["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert (spec["schedulerName"], spec["tolerations"][0]["key"]) == ("gpuslice-scheduler", "gpuslice.dev/managed")


def test_a_pinned_pod_is_not_counted_against_the_totals():
    spec = mutated(pod("p", gpu=1, spec={"nodeName": "n1"}))["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}


@pytest.mark.parametrize(
    ("manifest", "receivers"),
    [
        (pod("p", uses="r"), "main"),
        (pod("p", container("a"), container("b", gpu=1), uses="r"), "b"),
        (pod("p", container("a", gpu=1), inits=[init("i", gpu=1)], uses="r"), "i,a"),
        (pod("p", container("a"), inits=[init("i")], uses="r"), "a"),
        (pod("p", container("a"), container("b"), uses="r", annotations={"gpuslice.dev/containers": " b, "}), "b"),
    ],
)
def test_which_containers_get_a_named_allocation(manifest, receivers):
    once = mutated(manifest)
    assert once["metadata"]["annotations"]["gpuslice.dev/containers"] == receivers
    assert mutated(once) == once


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (pod("p", container("a"), container("b"), uses="r"), "which of a, b gets the slice; add nvidia.com/gpu: 1"),
        (pod("p", uses="r", mem=3000), "GPUAllocation r sets the amounts"),
        (pod("p", uses="other/r"), "in the pod's own namespace"),
        (pod("p", uses="r", annotations={"gpuslice.dev/containers": "x"}), "no container 'x'; choose from main"),
        (pod("p", gpu=1, annotations={"gpuslice.dev/colocate": "maybe"}), 'write "true" or "false"'),
        (pod("p", container(limits={"gpuslice.dev/slot": 1})), "needs the annotation gpuslice.dev/allocation"),
    ],
)
def test_an_unclear_request_is_refused_with_a_remedy(manifest, message):
    with pytest.raises(BadRequest, match=message):
        read(manifest)
