"""How Argo CD and Flux judge an object's health."""

import yaml
from lupa.lua51 import LuaRuntime

from gpuslice_sandbox.layout import MANIFESTS

# Argo CD's Lua is 5.1, with the base, table and package libraries and a little of os, and it stops a long script.
_RUN = """
function(script, obj)
  local env = {obj = obj, os = {time = os.time, date = os.date}}
  for name, value in pairs(_G) do
    local is_base = type(value) == "function" or name == "table" or name == "package"
    if is_base then env[name] = value end
  end
  debug.setmetatable("", nil)
  debug.sethook(function() error("ran too long") end, "", 100000)
  return setfenv(assert(loadstring(script)), env)()
end
"""


def run_as_argo(script, body):
    lua = LuaRuntime()
    return dict(lua.eval(_RUN)(script, lua.table_from(body, recursive=True)))


def argo_health(body):
    scripts = yaml.safe_load((MANIFESTS / "argocd/health-checks.yaml").read_text())["data"]
    health = run_as_argo(scripts[f"resource.customizations.health.gpuslice.dev_{body['kind']}"], body)
    assert health["message"]
    return health["status"]


def flux_status(body):
    """kstatus's rules for a kind that it does not know."""
    status = body.get("status", {})
    conditions = {each["type"]: each["status"] for each in status.get("conditions", [])}
    if "deletionTimestamp" in body["metadata"]:
        return "Terminating"
    if status.get("observedGeneration", body["metadata"]["generation"]) != body["metadata"]["generation"]:
        return "InProgress"
    if conditions.get("Reconciling") == "True":
        return "InProgress"
    if conditions.get("Stalled") == "True":
        return "Failed"
    return "Current" if conditions.get("Ready", "True") == "True" else "InProgress"
