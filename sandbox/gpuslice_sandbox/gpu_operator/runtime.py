"""What NVIDIA's runtime does to a container before runc creates it. Usage: runtime.py CONFIG RUNC_ARGUMENT...

It runs for each container of the runtime class, so it imports nothing of ours.
"""

import json
import os
import sys
import tomllib
from pathlib import Path
from typing import Any

import yaml

Json = dict[str, Any]


class Unresolvable(Exception):
    pass


def requested(container: Json, config: Json) -> list[str]:
    process = container["process"]
    trusted = config.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True)
    privileged = "CAP_SYS_ADMIN" in process.get("capabilities", {}).get("bounding", [])
    value = dict(each.partition("=")[::2] for each in process.get("env", [])).get("NVIDIA_VISIBLE_DEVICES", "")
    names = [name.strip() for name in value.split(",") if name.strip()]
    if "void" in names or not (trusted or privileged):
        return []
    kind = config["nvidia-container-runtime"]["modes"]["cdi"]["default-kind"]
    return [name if "=" in name else f"{kind}={name}" for name in names]


def resolve(names: list[str], config: Json) -> list[Json]:
    """The edits of each device, after those of its spec."""
    folders = config["nvidia-container-runtime"]["modes"]["cdi"]["spec-dirs"] if names else []
    paths = [path for folder in folders for path in Path(folder).glob("*") if path.suffix in (".json", ".yaml")]
    known = {
        f"{spec['kind']}={device['name']}": [spec.get("containerEdits", {}), device["containerEdits"]]
        for spec in (yaml.safe_load(path.read_bytes()) for path in paths if not path.name.startswith("gpuslice"))
        for device in spec["devices"]
    }
    if missing := [name for name in names if name not in known]:
        raise Unresolvable(f"failed to inject CDI devices: unresolvable CDI devices {', '.join(missing)}")
    return [edits for name in names for edits in known[name]]


def apply(container: Json, edits: Json) -> None:
    for entry in edits.get("env", []):
        prefix = entry[: entry.index("=") + 1]
        container["process"]["env"] = [*(e for e in container["process"]["env"] if not e.startswith(prefix)), entry]
    for mount in edits.get("mounts", []):
        added = {"source": mount["hostPath"], "destination": mount["containerPath"], "options": mount["options"]}
        _put(container, "mounts", "destination", added)
    for node in edits.get("deviceNodes", []):
        number = Path(node.get("hostPath", node["path"])).stat().st_rdev
        device = {"type": "c", "major": os.major(number), "minor": os.minor(number)}
        _put(container["linux"], "devices", "path", device | {"path": node["path"], "fileMode": 0o666})
        rules = container["linux"].setdefault("resources", {}).setdefault("devices", [])
        rules.append(device | {"allow": True, "access": "rwm"})
    for hook in edits.get("hooks", []):
        hooks = container.setdefault("hooks", {}).setdefault(hook["hookName"], [])
        hooks.append({field: value for field, value in hook.items() if field != "hookName"})


def _put(parent: Json, field: str, key: str, item: Json) -> None:
    parent[field] = [*(each for each in parent.get(field, []) if each[key] != item[key]), item]


def main(config_path: str, *arguments: str) -> None:
    def option(name: str) -> Path:
        return Path(arguments[arguments.index(name) + 1])

    config, file = tomllib.loads(Path(config_path).read_text()), option("--bundle") / "config.json"
    container = json.loads(file.read_bytes())
    try:
        for edits in resolve(requested(container, config), config):
            apply(container, edits)
    except Unresolvable as error:
        if "--log" in arguments:  # containerd takes the reason from there.
            with option("--log").open("a") as log:
                print(json.dumps({"level": "error", "msg": str(error)}), file=log)
        sys.exit(str(error))
    file.write_text(json.dumps(container))


if __name__ == "__main__":
    main(*sys.argv[1:])
