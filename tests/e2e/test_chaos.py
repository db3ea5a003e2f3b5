from tests.chaos.churn import traceable
from tests.chaos.run import FLEET, SETTINGS, Run
from tests.support import sandboxes
from tests.support.cluster import eventually
from tests.support.manifests import STAY, pod


def test_a_short_run_breaks_no_invariant_and_its_checker_sees_a_planted_fault(tmp_path):
    with sandboxes.running(tmp_path, FLEET, kubelets=True, settings=SETTINGS) as sandbox:
        run = Run(sandbox, seed=1, pods=30, faults=5)
        run.play()
        assert not run.violations, run.complaint()

        run.cluster.create(pod("planted", traceable("main", STAY, {"mem": 1000})))
        run.cluster.received("planted")
        for operator in ("operator", "operator-2"):
            sandbox.kill(operator)  # Or it would mend the record.
        held = run.cluster.allocations_of("planted")["main"]
        devices = [held["status"]["devices"][0] | {"memoryMiB": 999}]
        run.cluster.patch("GPUAllocation", f"{held['metadata']['name']}/status", {"status": {"devices": devices}})
        eventually(lambda: run.check() and "does not match its allocation" in run.complaint())
