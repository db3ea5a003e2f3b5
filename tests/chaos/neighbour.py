"""A second team, which borrows: its gangs and Deployments come and go beside the first team's pods."""

import itertools

from tests.chaos.churn import traceable
from tests.support.cluster import PATHS, Cluster
from tests.support.manifests import STAY, allocation, container, deployment, guarantee, in_gang, pod

GUARANTEE_MIB = 20000
_PREFIX = "n-"
_MOST_DEPLOYMENTS = 2


class TwoTeams(Cluster):
    """It lists both namespaces, and tells by an object's name which it is in."""

    def __init__(self, sandbox):
        self.neighbour = Cluster(sandbox, has_kubelets=True)
        super().__init__(sandbox, has_kubelets=True)

    def _request(self, method, kind, name="", **options):
        if (name or options.get("json", {}).get("metadata", {}).get("name", "")).startswith(_PREFIX):
            return self.neighbour._request(method, kind, name, **options)
        if method == "DELETE" and not name:
            self.neighbour._request(method, kind, **options)
        return super()._request(method, kind, name, **options)

    def list(self, kind, **query):
        return super().list(kind, **query) + (self.neighbour.list(kind, **query) if "{}" in PATHS[kind] else [])


class Neighbour:
    def __init__(self, cluster, random):
        self.gangs = self.deployments = 0
        self._cluster = cluster.neighbour
        self._random = random
        self._numbers = itertools.count()
        self._priorities = [{}, {}, cluster.priority(10)]
        self._cluster.create(
            guarantee(mem=GUARANTEE_MIB), allocation(f"{_PREFIX}spare", memory="8Gi", reclaim="WhenUnused")
        )

    def arrive(self):
        name, chance = f"{_PREFIX}{next(self._numbers)}", self._random.random()
        if chance < 0.3:
            self._gang(name)
        elif chance < 0.45:
            self._deployment(name)

    def _gang(self, name):
        """Now and then its last member never comes."""
        choice = self._random.choice
        size, amounts = choice([2, 2, 3]), choice([{"mem": 3000}, {"mem": 12000}, {"gpu": 1}])
        members = [traceable("main", STAY, amounts) for _ in range(size - 1)]
        members += choice([[container()], [members[0]], [members[0]], [members[0]], []])
        options = {"annotations": in_gang(name, size), "labels": {"placed-by": "gpuslice"}}
        spec = choice(self._priorities) | {"dnsPolicy": "Default"}
        self.gangs += 1
        self._cluster.create(*(pod(f"{name}-{at}", each, spec=spec, **options) for at, each in enumerate(members)))

    def _deployment(self, name):
        """Spread out, so that whole cards are to be had only by moving its pods."""
        earlier = sorted(self._cluster.list("Deployment"), key=lambda each: each["metadata"]["creationTimestamp"])
        for each in earlier[: 1 - _MOST_DEPLOYMENTS]:
            self._cluster.delete("Deployment", each["metadata"]["name"])
        spread, spec = {"gpuslice.dev/policy": "spread"}, {"dnsPolicy": "Default"}
        body = deployment(pod(name, traceable("main", STAY, {"mem": 2000}), annotations=spread, spec=spec), replicas=3)
        body["spec"]["template"]["metadata"]["labels"]["placed-by"] = "gpuslice"
        self.deployments += 1
        self._cluster.create(body)
