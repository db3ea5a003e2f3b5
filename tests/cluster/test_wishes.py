"""What the webhooks honour, or warn of, beyond a well-formed request; and who reads a pod after them."""

from tests.support.manifests import FOREIGN, pod


def test_the_marker_for_driver_upgrades_is_stored_and_no_scheduler_minds_it(cluster):
    cluster.create(pod("ours", share=2), pod("foreign", vgpu=1, vmem=1000, spec=FOREIGN))

    for name in ("ours", "foreign"):
        cluster.bound(name)
        limits = cluster.get("Pod", name)["spec"]["containers"][0]["resources"]["limits"]
        assert limits["nvidia.com/gpu-slice-holder"] == "0"
