"""Files as the first release leaves them on a node. Later ones must keep opening them: never edit version-1/."""

import fcntl
import json
import re
import shutil
from pathlib import Path

import pytest

from gpuslice_agent.delivery.store import Store
from gpuslice_agent.inventory.monitor import stored_inventory
from gpuslice_agent.limits.limiter import Limiter
from gpuslice_agent.vendors.vendor import Edits

FIXTURES = Path(__file__).with_name("version-1")
WHOLE, PART = "1" * 32, "2" * 32
BUDGET = "c4e8f2a6-90b1-4d37-a5c9-1f7e3b6d8a20.e84009c0"
EDITS = Edits({"deviceNodes": [{"path": "/dev/nvidia0"}]}, {})


def from_hex(name):
    return bytes.fromhex(re.sub("#.*", "", (FIXTURES / name).read_text()))


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "state")


def agent(state, code=b"a build"):
    (state.parent / "build.so").write_bytes(code)
    limiter = Limiter(state, 256, state.parent / "build.so")
    store = Store(state, state.parent / "cdi", limiter)
    store.apply_limits()
    return store, limiter


def test_the_inventory_loads_with_its_fault(state):
    assert list(stored_inventory(state).faults.values()) == ["Xid 48"]


def test_the_records_give_the_same_budget_and_spec(state):
    store, _ = agent(state)
    store.open(store.deliveries[PART], EDITS)

    assert store.deliveries[WHOLE].devices[0].whole
    assert [path.name for path in state.glob("budgets/*")] == [BUDGET]
    assert (state / "budgets" / BUDGET / "limits").read_bytes() == from_hex("limits.hex")
    spec = (state.parent / f"cdi/gpuslice.dev-{PART}.json").read_text().replace(str(state), "/var/lib/gpuslice")
    assert json.loads(spec) == json.loads((FIXTURES / "cdi-spec.json").read_text())


def test_the_limiter_and_the_agent_read_a_budget_that_is_in_use(rig):
    old = rig.slice(1)
    (old.budget.folder / "limits").write_bytes(from_hex("limits.hex"))
    with (old.budget.folder / "ledger").open("r+b", buffering=0) as ledger:
        ledger.write(from_hex("ledger.hex"))
        fcntl.lockf(ledger, fcntl.LOCK_EX, 1, 1)
        assert old.use_gpu("info").finish() == ["2720 of 4000 MiB free"]
        assert old.budget.booked_mib(rig.uuid) == 1024


def test_a_new_build_goes_beside_the_old_which_stays_while_its_containers_may(state):
    def files():
        return {path.name: path.stat().st_ino for path in (*state.glob("limiter/*.so"), *state.glob("budgets/*/*"))}

    store, _ = agent(state)
    store.open(store.deliveries[PART], EDITS)
    before = files()

    store, limiter = agent(state, b"the next build")
    store.open(store.deliveries[PART], EDITS)
    store.collect([WHOLE, PART])
    assert files().items() > before.items()

    for ticket in (WHOLE, PART):
        store.close(ticket)
        store.erase(ticket)
    store.collect([])
    assert (len(files()), files().keys() & before.keys(), limiter.budgets) == (1, set(), {})
