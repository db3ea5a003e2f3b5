"""Manifests, built in a line."""

REPORT = "env; ls /dev/nvidia* /dev/davinci* 2>/dev/null; echo end-of-report"
STAY = "trap 'exit 0' TERM; sleep infinity & wait"
UNTIL_TOLD = "until test -e /tmp/go; do sleep 0.2; done"

_LIMITS = {
    "gpu": "nvidia.com/gpu",
    "mem": "nvidia.com/gpumem",
    "percent": "nvidia.com/gpumem-percentage",
    "cores": "nvidia.com/gpucores",
    "vgpu": "volcano.sh/vgpu-number",
    "vmem": "volcano.sh/vgpu-memory",
    "vpercent": "volcano.sh/vgpu-memory-percentage",
    "vcores": "volcano.sh/vgpu-cores",
    "share": "aliyun.com/gpu-mem",
    "cards": "aliyun.com/gpu-count",
    "npu": "huawei.com/Ascend910B4",
    "npu_mem": "huawei.com/Ascend910B4-memory",
}
FOREIGN = {"schedulerName": "foreign"}


def container(name="main", then=STAY, limits=None, **amounts):
    """It reports what it received, and then runs `then`."""
    return {
        "name": name,
        "image": "localhost/sandbox:dev",
        "command": ["sh", "-c", f"{REPORT}; {then}"],
        "resources": {"limits": {_LIMITS[key]: value for key, value in amounts.items()} | (limits or {})},
    }


def init(name, **amounts):
    return container(name, then="true", **amounts)


def sidecar(name, **amounts):
    return container(name, **amounts) | {"restartPolicy": "Always"}


def pod(name, *containers, on=None, inits=(), uses=None, annotations=None, labels=None, spec=None, **amounts):
    """`on` selects a node by its label, so that the pod still goes through the scheduler."""
    annotations = ({"gpuslice.dev/allocation": uses} if uses else {}) | (annotations or {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations, "labels": labels or {}},
        "spec": {
            "containers": list(containers) or [container(**amounts)],
            "initContainers": list(inits),
            "nodeSelector": {"kubernetes.io/hostname": on} if on else {},
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 5,
        }
        | (spec or {}),
    }


def allocation(name, on=None, **spec):
    selector = {"nodeSelector": {"kubernetes.io/hostname": on}} if on else {}
    return {
        "apiVersion": "gpuslice.dev/v1alpha1",
        "kind": "GPUAllocation",
        "metadata": {"name": name},
        "spec": spec | selector,
    }


def _template(of, **spec):
    metadata = {"labels": {"app": of["metadata"]["name"]}, "annotations": of["metadata"]["annotations"]}
    return {"metadata": metadata, "spec": of["spec"] | spec}


def deployment(of, replicas=1, **spec):
    name = of["metadata"]["name"]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": _template(of)} | spec,
    }


def job(of, parallelism=1):
    spec = {"parallelism": parallelism, "completions": parallelism, "template": _template(of, restartPolicy="Never")}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": of["metadata"]["name"]}, "spec": spec}


def cron_job(of):
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(of)["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": of["metadata"]["name"]}, "spec": spec}


def quota(name="gpus", scopes=(), **limits):
    spec = {"hard": {f"limits.{_LIMITS[key]}": str(value) for key, value in limits.items()}, "scopes": list(scopes)}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec}


def guarantee(**limits):
    body = quota("guarantee", **limits)
    body["metadata"]["annotations"] = {"gpuslice.dev/borrow": "true"}
    return body


def in_gang(name, size):
    """Annotations."""
    return {"gpuslice.dev/gang": name, "gpuslice.dev/gang-size": str(size)}


def gang(name, size, count=None, **options):
    annotations = in_gang(name, size) | options.pop("annotations", {})
    return [pod(f"{name}-{at}", annotations=annotations, **options) for at in range(size if count is None else count)]


def claim(name, template=False, of="gpuslice.dev", count=1, requests=None, **parameters):
    """`requests` are parameters by request; without them it has the one request `gpu`."""
    requests = requests or {"gpu": parameters}
    devices = {
        "requests": [{"name": each, "exactly": {"deviceClassName": of, "count": count}} for each in requests],
        "config": [
            {"requests": [each], "opaque": {"driver": "gpuslice.dev", "parameters": given}}
            for each, given in requests.items()
            if given
        ],
    }
    kind, spec = (
        ("ResourceClaimTemplate", {"spec": {"devices": devices}})
        if template
        else ("ResourceClaim", {"devices": devices})
    )
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def device_class(name, driver="gpuslice.dev", **parameters):
    config = [{"opaque": {"driver": driver, "parameters": parameters}}] if parameters else []
    spec = {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}], "config": config}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def with_claim(of, local_name="gpu", request=None):
    """The container, with a claim."""
    entry = {"name": local_name} | ({"request": request} if request else {})
    return of | {"resources": of["resources"] | {"claims": [*of["resources"].get("claims", ()), entry]}}


def claiming(name, *containers, named=None, template=None, then=STAY, spec=None, **options):
    """A pod with the one claim `gpu`. With no containers it has one, which gets that."""
    source = {"resourceClaimName": named} if named else {"resourceClaimTemplateName": template}
    spec = {"resourceClaims": [{"name": "gpu"} | source]} | (spec or {})
    return pod(name, *containers or [with_claim(container(then=then))], spec=spec, **options)
