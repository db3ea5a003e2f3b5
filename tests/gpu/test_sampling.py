"""Records how the driver samples utilisation, which the simulation can only guess at."""

import csv
import os
import time
from contextlib import suppress
from pathlib import Path

import pynvml

SECONDS = 20


def test_raw_samples_of_a_busy_and_a_light_process_are_dumped(rig, nvidia, tmp_path):
    """The file goes to $GPUSLICE_SAMPLES."""
    path = Path(os.environ.get("GPUSLICE_SAMPLES") or tmp_path / "samples.csv")
    busy, light = (rig.unlimited(f"{step}={SECONDS}").process for step in ("kernels", "bursts"))
    names, card = {busy.pid: "busy", light.pid: "light"}, pynvml.nvmlDeviceGetHandleByUUID(rig.uuid)
    rows, seen = [], time.time_ns() // 1000
    ticked = seen
    for _ in range(5 * SECONDS):
        time.sleep(0.2)
        with suppress(pynvml.NVMLError_NotFound):
            samples = pynvml.nvmlDeviceGetProcessUtilization(card, seen)
            asked = time.time_ns() // 1000
            rows += [(asked, each.timeStamp, each.pid, names.get(each.pid, ""), each.smUtil) for each in samples]
            seen = max((each.timeStamp for each in samples), default=seen)
        with suppress(pynvml.NVMLError_NotFound):
            _, ticks = pynvml.nvmlDeviceGetSamples(card, pynvml.NVML_GPU_UTILIZATION_SAMPLES, ticked)
            rows += [(time.time_ns() // 1000, each.timeStamp, "", "card", each.sampleValue.uiVal) for each in ticks]
            ticked = max((each.timeStamp for each in ticks), default=ticked)

    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("asked_us", "stamp_us", "pid", "process", "sm_percent"), *rows])
    print(f"{len(rows)} samples of driver {pynvml.nvmlSystemGetDriverVersion()} are in {path}")
    assert "busy" in {row[3] for row in rows}, "no sample has our PID; run in the host's PID namespace"
    # The agent asks for both from one time, and so takes them to be of the same ticks.
    stamps = {name: [row[1] for row in rows if row[3] == name] for name in ("busy", "card")}
    assert max(min(abs(own - tick) for tick in stamps["card"]) for own in stamps["busy"]) < 10_000
