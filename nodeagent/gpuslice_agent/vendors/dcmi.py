"""What the agent needs of Huawei's libdcmi.so, through ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char, c_int, c_uint, c_uint64
from pathlib import Path
from typing import NamedTuple

from gpuslice_crds.quantity import MIB

_NO_DEVICE = -8008
_NOT_SUPPORTED = -8255
_ERRORS = {
    -8002: "no permission",
    -8006: "timeout",
    _NO_DEVICE: "no such device",
    -8012: "not ready",
    -8013: "not allowed in a container",
    -8020: "busy",
    _NOT_SUPPORTED: "not supported",
}
_MAX_CARDS = 64
_MAX_PROCESSES = 1024  # The call takes no length, so this is far above the 32 that a chip is known to carry.
_VDIE = 1
_VNPUS, _ONE_VNPU, _LIST_VNPUS = 52, 0, 1


class DcmiError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call}: {_ERRORS.get(code, 'error')} ({code})")
        self.lost = code == _NO_DEVICE


class Address(NamedTuple):
    card: int
    chip: int


class Vnpu(NamedTuple):
    id: int
    template: str
    in_use: bool
    """By a container."""


class _ChipInfo(ctypes.Structure):
    """The second version. The first is the same without `npu_name`."""

    _fields_ = (
        ("type", c_char * 32),
        ("name", c_char * 32),
        ("version", c_char * 32),
        ("ai_cores", c_uint),
        ("npu_name", c_char * 32),
    )


class _HbmInfo(ctypes.Structure):
    _fields_ = (("size_mib", c_uint64), ("rest", c_char * 24))


class _MemoryInfo(ctypes.Structure):
    _fields_ = (("size_mib", c_uint64), ("rest", c_char * 104))


class _PcieInfo(ctypes.Structure):
    _fields_ = (
        ("ids", c_uint * 4),
        ("domain", c_int),
        ("bus", c_uint),
        ("device", c_uint),
        ("function", c_uint),
        ("rest", c_char * 32),
    )


class _Process(ctypes.Structure):
    _fields_ = (("pid", c_int), ("bytes", c_uint64))


class _VnpuList(ctypes.Structure):
    _fields_ = (("count", c_uint), ("ids", c_uint * 32), ("rest", c_char * 228))


class _Vnpu(ctypes.Structure):
    _fields_ = (
        ("id", c_uint),
        ("padding", c_uint),
        ("template", c_char * 16),
        ("status", c_uint),
        ("is_container_used", c_uint),
        ("rest", c_char * 232),
    )


class Dcmi:
    def __init__(self, candidates: Sequence[str | Path]) -> None:
        """Loads the first that can be loaded. Raises OSError or DcmiError."""
        errors = []
        for candidate in candidates:
            try:
                self._library = ctypes.CDLL(str(candidate))
            except OSError as error:
                errors.append(error)
                continue
            self._call("init")
            return
        raise errors[0]

    def cards(self) -> list[int]:
        count, cards = c_int(), (c_int * _MAX_CARDS)()
        self._call("get_card_list", byref(count), cards, _MAX_CARDS)
        return cards[: count.value]

    def chips_on(self, card: int) -> list[Address]:
        count = c_int()
        self._call("get_device_num_in_card", card, byref(count))
        return [Address(card, chip) for chip in range(count.value)]

    def physical_id(self, at: Address) -> int:
        logical, physical = c_int(), c_uint()
        self._call("get_device_logic_id", byref(logical), *at)
        self._call("get_device_phyid_from_logicid", logical.value, byref(physical))
        return physical.value

    def die_id(self, at: Address) -> str:
        """Spelled as HAMi spells it, so that the UUID lists in manifests still match."""
        words = (c_uint * 5)()
        self._call("get_device_die_v2", *at, _VDIE, words)
        return "-".join(f"{word:08X}" for word in words)

    def chip_name(self, at: Address) -> str:
        info = _ChipInfo()
        if not self._offers("get_device_chip_info_v2", *at, byref(info)):
            self._call("get_device_chip_info", *at, byref(info))
        return bytes(info.name).decode(errors="replace")

    def memory_mib(self, at: Address) -> int:
        """0 if the driver does not say. The 910s have HBM, and the others plain memory."""
        for call, info in (("get_device_hbm_info", _HbmInfo()), ("get_device_memory_info_v3", _MemoryInfo())):
            if self._offers(call, *at, byref(info)) and info.size_mib:
                return int(info.size_mib)
        return 0

    def health(self, at: Address) -> int:
        level = c_uint()
        self._call("get_device_health", *at, byref(level))
        return level.value

    def bus_id(self, at: Address) -> str:
        info = _PcieInfo()
        self._call("get_device_pcie_info_v2", *at, byref(info))
        return f"{info.domain:x}:{info.bus:02x}:{info.device:02x}.{info.function:x}"

    def processes(self, at: Address) -> dict[int, int]:
        """MiB in use, by host PID."""
        count, found = c_int(), (_Process * _MAX_PROCESSES)()
        self._call("get_device_resource_info", *at, found, byref(count))
        return {each.pid: each.bytes // MIB for each in found[: count.value]}

    def vnpus(self, at: Address) -> list[Vnpu]:
        def ask(question: int, answer: ctypes.Structure) -> None:
            self._call("get_device_info", *at, _VNPUS, question, byref(answer), byref(c_uint(ctypes.sizeof(answer))))

        listed = _VnpuList()
        ask(_LIST_VNPUS, listed)
        vnpus = [_Vnpu(id=each) for each in listed.ids[: listed.count]]
        for vnpu in vnpus:
            ask(_ONE_VNPU, vnpu)
        return [Vnpu(each.id, each.template.decode(errors="replace"), bool(each.is_container_used)) for each in vnpus]

    def destroy_vnpu(self, at: Address, vnpu: int) -> None:
        self._call("set_destroy_vdevice", *at, c_uint(vnpu))

    def _call(self, name: str, *arguments: object) -> None:
        if not self._offers(name, *arguments):
            raise DcmiError(f"dcmi_{name}", _NOT_SUPPORTED)

    def _offers(self, name: str, *arguments: object) -> bool:
        """Makes the call, unless this driver or chip lacks it."""
        function = getattr(self._library, f"dcmi_{name}", None)
        code = function(*arguments) if function else _NOT_SUPPORTED
        if code not in (0, _NOT_SUPPORTED):
            raise DcmiError(f"dcmi_{name}", code)
        return code == 0
