"""How soon `gpuslice ui` shows a large fleet in a real browser, beside `kubectl get` of the same objects."""

import argparse
import itertools
import time

from gpuslice_sandbox import shell
from gpuslice_sandbox.product import GPUSLICE
from tests.benchmarks.scheduling.__main__ import alternate, bulk, report
from tests.benchmarks.scheduling.load import BOUND, Load, pods
from tests.support.browser import WALL, firefox, serving

NAMESPACES, WAITING = 20, 100
_VIEWS = {"": ".card .slice > span", "view=queue": ".queue li", "view=namespaces": ".quota", "view=usage": "tbody tr"}
_DRAWN = """
const [selector, done] = arguments;
const look = () => (document.querySelector(selector) ? requestAnimationFrame(() => done()) : setTimeout(look, 10));
look();
"""


def fill(sandbox, options):
    """Through the real operator. The pods name their nodes, so that every node has some."""
    load, nodes = Load(sandbox.layout), itertools.cycle(range(options.nodes))
    for team in range(NAMESPACES):
        bodies = list(pods(options.slices // NAMESPACES))
        for body in bodies:
            body["spec"]["nodeName"] = f"bulk-{next(nodes)}"
        load.time(f"team-{team}", bodies, BOUND)
    waiting = list(pods(WAITING))
    for body in waiting:
        body["spec"]["containers"][0]["resources"]["limits"] = {"nvidia.com/gpu": 8}
    load.time("waiting", waiting, None)
    return waiting[0]["metadata"]["name"]


def timed(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def measure(sandbox, options, waiter):
    kubeconfig = sandbox.layout.kubeconfig
    with firefox() as browser:
        browser.driver.set_script_timeout(120)

        def show(address, selector):
            browser.open(address, WALL)
            browser.driver.execute_async_script(_DRAWN, selector)

        def from_the_command(selector):
            started = time.monotonic()
            with serving(kubeconfig) as address:
                show(address, selector)
                return time.monotonic() - started

        alternate(
            "Seconds from the command to the first view",
            options.runs,
            kubectl=lambda: timed(lambda: shell.run(*sandbox.layout.kubectl, "get", "gpunodes,gpuallocations", "-A")),
            cards=lambda: from_the_command(".card"),
            slices=lambda: from_the_command(".card .slice > span"),
        )
        with serving(kubeconfig) as address:
            show(f"{address}?view=queue", ".queue li")
            chosen = {f"selected=pod/waiting/{waiter}": "aside h3", "q=team-7/": ".card"}
            for query, selector in (_VIEWS | chosen).items():
                seconds = []
                for run in range(options.runs):
                    # A change, so that no figure is left over from the last run.
                    browser.open("about:blank")
                    shell.run(*sandbox.layout.kubectl, "annotate", "--overwrite", "gpunode/bulk-0", f"run={query}{run}")
                    time.sleep(8)
                    seconds.append(timed(lambda query=query, selector=selector: show(f"{address}?{query}", selector)))
                report(f"Seconds from opening ?{query} while the command runs", page=seconds)
                browser.photograph(f"large-{query.partition('/')[0]}")
    for command in (["usage", "-A"], ["top"], ["why", waiter, "-n", "waiting"]):
        run = [*GPUSLICE, *command, f"--kubeconfig={kubeconfig}"]
        report(f"Seconds for gpuslice {command[0]}", command=[timed(lambda run=run: shell.run(*run))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--slices", type=int, default=10000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with bulk(options) as sandbox:
        measure(sandbox, options, fill(sandbox, options))
