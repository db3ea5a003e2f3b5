"""`gpuslice demo`: a short tour, on a sandbox that it starts and removes."""

import json
import select
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from gpuslice_agent.delivery.cdi import variables
from gpuslice_cli.output import progress
from gpuslice_cli.sandbox import clean_up_when_terminated
from gpuslice_crds.allocation import GPUAllocation
from gpuslice_crds.base import Json
from gpuslice_sandbox import fleet, image, shell
from gpuslice_sandbox.errors import SandboxError
from gpuslice_sandbox.layout import MANIFESTS, Layout
from gpuslice_sandbox.product import GPUSLICE
from gpuslice_sandbox.sandbox import Sandbox

_EXAMPLES = ("reservation.yaml", "slice.yaml", "replicas.yaml")
_LATECOMER = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "latecomer"},
    "spec": {
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": image.IMAGE, "resources": {"limits": {"nvidia.com/gpumem": 14000}}}],
    },
}
_OFFER_SECONDS = 30
_INSPECT = "env | grep ^GPUSLICE_ | sort; echo /dev/nvidia[0-9]*; list-gpus"


def run(*, kubelets: bool) -> None:
    clean_up_when_terminated()
    report = progress()
    folder = Path(tempfile.mkdtemp(prefix="gpuslice-demo-"))
    sandbox = Sandbox(folder)
    has_kubelets = sandbox.up(fleet.DEFAULT, report, kubelets=kubelets)
    try:
        Tour(sandbox.layout, has_kubelets).show()
        _offer_page(sandbox.layout)
    finally:
        report("Stopping the sandbox")
        sandbox.down()
    shutil.rmtree(folder)  # After a failure, the logs stay.
    report("Done. To explore by hand: gpuslice sandbox up --dir /tmp/gpuslice")
    print("To see it as a live page, then run: gpuslice ui --kubeconfig /tmp/gpuslice/kubeconfig")


def _offer_page(layout: Layout) -> None:
    """Only to someone at a terminal, and not for long, since the sandbox runs meanwhile."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return
    print(
        f"\nOpen this cluster as a live page, with gpuslice ui? [Y/n, and no after {_OFFER_SECONDS} s] ",
        end="",
        flush=True,
    )
    answer = sys.stdin.readline() if select.select([sys.stdin], [], [], _OFFER_SECONDS)[0] else ""
    if not answer or answer.strip().lower() not in ("", "y", "yes"):
        print()
        return
    with subprocess.Popen([*GPUSLICE, "ui", f"--kubeconfig={layout.kubeconfig}"]) as page:
        try:
            with suppress(KeyboardInterrupt):  # That ends the page, and the demo then cleans up.
                page.wait()
        finally:
            page.terminate()


class Tour:
    def __init__(self, layout: Layout, has_kubelets: bool) -> None:
        self._layout = layout
        self._has_kubelets = has_kubelets
        self._console = Console(highlight=False, markup=False, soft_wrap=True)

    def show(self) -> None:
        self._heading("One node with two different cards. The cluster is real; the cards are simulated.")
        self._command("get", "gpunodes")

        self._heading("A declared GPUAllocation with its pod, a pod in HAMi's format, and two replicas of a template.")
        for example in _EXAMPLES:
            self._apply(example)
            self._wait("the pods to get their slices", lambda: all(map(self._allocation_of, self._get("pods"))))
        self._wait("four pods to start", lambda: sum(map(self._has_started, self._get("pods"))) == 4)
        self._wait("the GPUNode to count them", lambda: self._get("gpunodes")[0]["status"]["slices"] == 4)
        self._command("get", "gpuallocations")
        self._gpuslice("top")

        received = "really received" if self._has_kubelets else "would receive, had the node a kubelet"
        self._heading(f"What each container {received}:")
        for pod in self._get("pods"):
            self._show_received(pod)
        self._show_claim()
        self._show_waiting()
        if self._has_kubelets:
            self._show_usage()

    def _show_claim(self) -> None:
        if "deviceclass" not in self._kubectl("api-resources", "--api-group=resource.k8s.io", "--output=name"):
            return
        self._heading("A ResourceClaim asks in Kubernetes' newer way, and shares a card with those requests:")
        self._apply("dra/claim.yaml")
        self._wait("its pod to start", lambda: self._has_started(self._pod("embedder")))
        self._show_received(self._pod("embedder"))
        self._gpuslice("top")

    def _apply(self, example: str) -> None:
        self._console.print(f"$ kubectl apply -f manifests/examples/{example}", style="cyan")
        self._console.print(self._kubectl("apply", "-f", str(MANIFESTS / "examples" / example)), end="")

    def _show_usage(self) -> None:
        self._heading("Two of the pods now take some memory. The report says what they could give back:")
        for name, mib in {"notebook": 6000, "latecomer": 11000}.items():
            self._kubectl("exec", name, "--", "sh", "-c", f"use-gpu take={mib} hold >/dev/null 2>&1 &")

        def peaks() -> list[int]:
            return [each["status"].get("peakMiB", 0) for each in self._get("gpuallocations")]

        self._wait("the agent to measure them", lambda: sum(peak >= 6000 for peak in peaks()) == 2)
        self._gpuslice("usage")

    def _show_waiting(self) -> None:
        self._heading("One more pod asks for 14000 MiB. It waits, and says why:")
        self._kubectl("apply", "-f", "-", stdin=json.dumps(_LATECOMER))
        self._wait("the scheduler's answer", lambda: bool(self._pod("latecomer")["status"].get("conditions")))
        self._console.print(self._pod("latecomer")["status"]["conditions"][0]["message"].partition(". ")[0])
        self._gpuslice("why", "latecomer")

        self._heading("When room appears, it starts by itself:")
        self._empty_small_card()
        self._wait("the waiting pod to start", lambda: self._has_started(self._pod("latecomer")))
        self._command("get", "pods")
        self._show_received(self._pod("latecomer"))

    def _empty_small_card(self) -> None:
        """Who is on it is up to the packing policy."""
        pods = {pod["metadata"]["name"]: self._allocation_of(pod) for pod in self._get("pods")}
        leaving = [name for name, held in pods.items() if held and held.status.devices[0].index == 1]
        self._command("delete", "pod/inference" if "inference" in leaving else "deployment/worker", "--wait=false")
        if not self._has_kubelets:  # Nobody would confirm their end.
            self._kubectl("delete", "pod", *leaving, "--force", "--ignore-not-found")

    def _show_received(self, pod: Json) -> None:
        name = pod["metadata"]["name"]
        if self._has_kubelets:
            text = self._kubectl("exec", name, "--", "sh", "-c", _INSPECT)
        else:
            held = self._allocation_of(pod)
            delivered = variables(held.metadata.name, held.status.devices) if held else {}
            text = "".join(f"{variable}={value}\n" for variable, value in sorted(delivered.items()))
        self._console.print(f"{name}\n{textwrap.indent(text, '    ')}", end="")

    def _allocation_of(self, pod: Json) -> GPUAllocation | None:
        for allocation in map(GPUAllocation.model_validate, self._get("gpuallocations")):
            holders = {allocation.pod_uid, *(user.uid for user in allocation.status.pods)}
            if allocation.bound and pod["metadata"]["uid"] in holders:
                return allocation
        return None

    def _has_started(self, pod: Json) -> bool:
        return pod["status"]["phase"] == "Running" if self._has_kubelets else self._allocation_of(pod) is not None

    def _pod(self, name: str) -> Json:
        return next(pod for pod in self._get("pods") if pod["metadata"]["name"] == name)

    def _wait(self, what: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 120
        while not holds():
            if time.monotonic() > deadline:
                raise SandboxError(f"waited two minutes for {what}; the logs are in {self._layout.logs}")
            time.sleep(0.3)

    def _heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def _command(self, *arguments: str) -> None:
        self._console.print(f"$ kubectl {' '.join(arguments)}", style="cyan")
        self._console.print(self._kubectl(*arguments), end="")

    def _gpuslice(self, *arguments: str) -> None:
        self._console.print(f"$ gpuslice {' '.join(arguments)}", style="cyan")
        self._console.print(shell.run(*GPUSLICE, *arguments, f"--kubeconfig={self._layout.kubeconfig}"), end="")

    def _get(self, kind: str) -> list[Json]:
        return list(json.loads(self._kubectl("get", kind, "--output=json"))["items"])

    def _kubectl(self, *arguments: str, stdin: str = "") -> str:
        return shell.run(*self._layout.kubectl, *arguments, stdin=stdin)
