"""A stream of pods, Jobs and declared allocations of every kind."""

from tests.support.manifests import FOREIGN, STAY, allocation, container, job, pod

RESERVATIONS = {"r0": "Exclusive", "r1": "Shared", "r2": "PerPod"}
_OWN_UID = {"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}


class Churn:
    def __init__(self, cluster, nodes, random):
        self.created = 0
        self._cluster = cluster
        self._nodes = nodes
        self._random = random

    def arrive(self):
        choice, name = self._random.choice, f"p{self.created}"
        ends = choice([STAY, f"sleep {choice([1, 5])}"])
        where = choice([{}, {}, {}, FOREIGN, {"nodeName": choice(self._nodes)}]) | {"restartPolicy": "OnFailure"}
        mib, shape = (
            choice([1000, 3000, 7000]),
            choice(["plain"] * 4 + ["two", "volcano", "gpushare", "whole", "named"]),
        )
        containers = {
            "plain": [{"mem": mib}],
            "two": [{"mem": mib}, {"mem": 1000}],
            "volcano": [{"vgpu": 2, "vpercent": 20}],
            "gpushare": [{"share": 2}],
            "whole": [{"gpu": 1}],
            "named": [{}],
        }[shape]
        members = [container(f"c{at}", then=ends, **amounts) for at, amounts in enumerate(containers)]
        for each in members:
            each["env"] = [_OWN_UID, {"name": "CONTAINER", "value": each["name"]}]
        labels = {"plain-mib": str(mib)} if shape == "plain" else {}
        body = pod(
            name, *members, uses=choice(list(RESERVATIONS)) if shape == "named" else None, labels=labels, spec=where
        )
        is_job = ends != STAY and self._random.random() < 0.2
        self.created += 1
        if is_job:
            body = job(body, parallelism=2)
            body["spec"] |= {"ttlSecondsAfterFinished": 0, "activeDeadlineSeconds": 60}
        self._cluster.create(body)

    def leave(self, pods):
        """Ended pods go, and now and then one that has not; by force too, so that its container outlives it."""
        staying = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
        ended = [each for each in staying if each["status"]["phase"] in ("Succeeded", "Failed")]
        for each in ended or self._random.sample(staying, min(1, len(staying))):
            self._cluster.delete("Pod", each["metadata"]["name"], force=self._random.random() < 0.2)

    def declare(self):
        name = self._random.choice(list(RESERVATIONS))
        if self._cluster.get("GPUAllocation", name) is None:
            self._cluster.create(allocation(name, memory="4Gi", sharing=RESERVATIONS[name]))
        elif self._random.random() < 0.2:
            self._cluster.delete("GPUAllocation", name)
