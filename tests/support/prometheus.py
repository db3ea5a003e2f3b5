"""A real Prometheus, which scrapes targets or is given a past."""

import asyncio
import struct
import subprocess
from contextlib import contextmanager

import requests
import yaml

from gpuslice_sandbox import binaries
from gpuslice_sandbox.shell import free_port
from tests.support.cluster import eventually

GIB, HOUR, DAY = 2**30, 3600, 86400
# One block for all, so that it takes samples of any age.
_TAKES_A_PAST = ["--web.enable-remote-write-receiver", "--storage.tsdb.retention.time=1y"]
_TAKES_A_PAST += [f"--storage.tsdb.{end}-block-duration=200d" for end in ("min", "max")]


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        reply = requests.get(f"{self.url}/api/v1/query", params={"query": expression}, timeout=30)
        assert reply.ok, f"{expression}: {reply.text}"
        return reply.json()["data"]["result"]

    def write(self, name, labels, samples):
        """One series, by the remote write protocol. `samples` are seconds and values."""
        pairs = sorted(({"__name__": name} | labels).items())
        series = b"".join(_field(1, _field(1, key.encode()) + _field(2, value.encode())) for key, value in pairs)
        series += b"".join(
            _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(round(at * 1000))) for at, value in samples
        )
        message = _field(1, series)
        as_snappy = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message  # One literal.
        headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
        reply = requests.post(f"{self.url}/api/v1/write", data=as_snappy, headers=headers, timeout=60)
        assert reply.ok, reply.text

    def is_ready(self):
        try:
            return requests.get(f"{self.url}/-/ready", timeout=30).ok
        except requests.ConnectionError:
            return False


class Past:
    """What the agent of one card would have been scraped for, between two times and outside its gaps."""

    def __init__(self, prometheus, node, model, gib, start, end, every=60, gaps=(), **target):
        self._prometheus, self._labels = prometheus, {"node": node, "uuid": f"GPU-{node}"} | target
        scrapes = (at + 0.37 for at in range(int(start), int(end), every))
        self._times = [at for at in scrapes if not any(low <= at < high for low, high in gaps)]
        self.series("device_memory_capacity_bytes", {"model": model}, gib * GIB, start, end)

    def series(self, name, labels, value, start, end):
        samples = [(at, value(at) if callable(value) else value) for at in self._times if start <= at < end]
        self._prometheus.write(f"gpuslice_{name}", self._labels | labels, samples)

    def slice(self, namespace, workload, start, end, held, used=None, booked=0.0, busy=None, pod=None):
        pod = workload.partition("/")[2] if pod is None else pod
        labels = {"namespace": namespace, "workload": workload, "allocation": f"{pod}-main-{workload}"}
        values = {"memory_held_bytes": held * GIB, "compute_held_ratio": booked, "compute_used_ratio": busy}
        for name, value in (values | {"memory_used_bytes": used and used * GIB}).items():
            if value is not None:
                self.series(f"slice_{name}", labels | ({"pod": pod} if pod else {}), value, start, end)


@contextmanager
def running(folder, targets=(), rule_files=()):
    program = asyncio.run(binaries.from_conda_forge("prometheus", ["prometheus"], print)) / "prometheus"
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(each) for each in rule_files],
        "scrape_configs": [
            {"job_name": "gpuslice", "honor_labels": True, "static_configs": [{"targets": list(targets)}]}
        ],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    address = f"127.0.0.1:{free_port()}"
    with subprocess.Popen([program, f"--web.listen-address={address}", *_TAKES_A_PAST], cwd=folder) as process:
        try:
            prometheus = Prometheus(f"http://{address}")
            eventually(prometheus.is_ready)
            yield prometheus
        finally:
            process.kill()


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number):
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])
