"""Finds the cluster and the credentials for it, as kubectl does."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from gpuslice_crds.base import Json
from gpuslice_kube.errors import CredentialsError
from gpuslice_kube.exec_plugin import ExecPlugin
from gpuslice_kube.proxies import Proxy, proxy_for

__all__ = ["CredentialsError", "Login", "log_in"]

_REMEDY = "set KUBECONFIG or --kubeconfig, or run in a pod"


class Login(NamedTuple):
    configuration: Any
    namespace: str = "default"
    """The context's."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers for the kubeconfig's `as` fields. The library ignores them, which would widen a user's rights."""
    proxy: Proxy | None = None
    """Never in a pod, whose HTTPS_PROXY is meant for the world outside."""
    plugin: ExecPlugin | None = None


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
        return await _from_kubeconfig(paths, context, configuration)
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise CredentialsError(f"no credentials for a cluster in {paths or 'the pod'} ({error}); {_REMEDY}") from error


async def _from_kubeconfig(paths: str, context: str | None, configuration: Any) -> Login:
    merged = KubeConfigMerger(paths).config
    chosen, user = _context_and_user(merged.value, context, paths)
    cluster = merged["clusters"].get_with_name(chosen["cluster"])["cluster"].value
    settings = user.pop("exec", None)  # Or the library would run it.
    await KubeConfigLoader(merged, context, config_base_path=None).load_and_set(configuration)
    proxy = proxy_for(configuration.host, cluster.get("proxy-url"), os.environ)
    plugin = None
    if settings:
        folder = Path(merged["users"].get_with_name(chosen["user"]).path).parent
        plugin = ExecPlugin(settings, folder, cluster, configuration)
        await plugin.credential()
    return Login(configuration, chosen.get("namespace") or "default", _impersonation(user), proxy, plugin)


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
