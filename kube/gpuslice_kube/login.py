"""Finds the cluster and the credentials for it, as kubectl does."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.config.kube_config import KubeConfigMerger

from gpuslice_crds.base import Json

_REMEDY = "set KUBECONFIG or --kubeconfig, or run in a pod"


class CredentialsError(Exception):
    pass


class Login(NamedTuple):
    configuration: Any
    namespace: str = "default"
    """The context's."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers for the kubeconfig's `as` fields. The library ignores them, which would widen a user's rights."""


async def log_in(kubeconfig: Path | None, context: str | None) -> Login:
    """With `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    configuration = Configuration()
    paths = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    try:
        if not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=configuration)
            return Login(configuration)
        paths = paths or "~/.kube/config"
        if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
            raise CredentialsError(f"no credentials for a cluster: there is no file {paths}; {_REMEDY}")
        chosen, user = _context_and_user(KubeConfigMerger(paths).config.value, context, paths)
        await config.load_kube_config(paths, context, client_configuration=configuration, persist_config=False)
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, KeyError, AttributeError) as error:
        raise CredentialsError(f"no credentials for a cluster in {paths or 'the pod'} ({error}); {_REMEDY}") from error
    return Login(configuration, chosen.get("namespace") or "default", _impersonation(user))


def _context_and_user(merged: Json, name: str | None, paths: str) -> tuple[Json, Json]:
    contexts = {each["name"]: each.value["context"] for each in merged["contexts"]}
    users = {each["name"]: each.value.get("user") for each in merged["users"]}
    name = name or merged.get("current-context")
    if name not in contexts:
        known = ", ".join(contexts) or "none"
        raise CredentialsError(f"{paths} has no context {name!r}; pass --context with one that it has: {known}")
    return contexts[name], users.get(contexts[name].get("user")) or {}


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    extras = (user.get("as-user-extra") or {}).items()
    return (
        *([("Impersonate-User", user["as"])] if user.get("as") else []),
        *(("Impersonate-Group", group) for group in user.get("as-groups") or []),
        *((f"Impersonate-Extra-{quote(key, safe='')}", value) for key, values in extras for value in values),
    )
