"""The operator's reason codes, as conditions, Events and metrics carry them. Programs read these, never a message."""

from enum import StrEnum


class Reason(StrEnum):
    # A request that waiting may help.
    NO_ROOM = "NoRoom"
    PREEMPTING = "Preempting"
    QUOTA_EXCEEDED = "QuotaExceeded"
    NODE_UNAVAILABLE = "NodeUnavailable"
    KUBELET_BEHIND = "KubeletBehind"
    RECOVERING = "Recovering"
    REFUSED = "Refused"
    INCOMPLETE = "Incomplete"
    WAITING = "Waiting"
    GANG_INCOMPLETE = "GangIncomplete"
    GANG_DOES_NOT_FIT = "GangDoesNotFit"
    GANG_BINDING = "GangBinding"

    # One that must change, or needs other hardware.
    BAD_REQUEST = "BadRequest"
    TOO_LARGE = "TooLarge"
    TOO_FEW_DEVICES = "TooFewDevices"
    NO_MATCHING_DEVICE = "NoMatchingDevice"
    NO_MATCHING_NODE = "NoMatchingNode"
    NOT_PENDING = "NotPending"

    # A pod that names a declared allocation.
    ALLOCATION_MISSING = "AllocationMissing"
    ALLOCATION_DELETED = "AllocationDeleted"
    ALLOCATION_PENDING = "AllocationPending"
    ALLOCATION_NOT_READY = "AllocationNotReady"
    ALLOCATION_IN_USE = "AllocationInUse"
    ALLOCATION_ELSEWHERE = "AllocationElsewhere"

    # A pod that has a ResourceClaim.
    CLAIM_MISSING = "ClaimMissing"
    CLAIM_PENDING = "ClaimPending"
    CLAIM_NOT_READY = "ClaimNotReady"
    CLAIM_ELSEWHERE = "ClaimElsewhere"

    # An allocation, or the pods on it.
    RESERVED = "Reserved"
    TEMPLATE = "Template"
    DELETED = "Deleted"
    IN_USE = "InUse"
    DEVICE_FAILED = "DeviceFailed"
    DEVICE_UNAVAILABLE = "DeviceUnavailable"
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    IDLE = "Idle"
    EVICTED_IDLE = "EvictedIdle"
    MOVED = "Moved"
    GANG_EVICTED = "GangEvicted"
    GAVE_WAY = "GaveWay"
    OLD_SHAPE = "OldShape"
    WRITE_REFUSED = "WriteRefused"

    # A node. Its agent adds reasons of its own.
    READY = "Ready"
    NO_USABLE_DEVICE = "NoUsableDevice"
    CORDONED = "Cordoned"
    NODE_GONE = "NodeGone"
    NODE_NOT_READY = "NodeNotReady"
    NOT_MANAGED = "NotManaged"
    AGENT_NOT_READY = "AgentNotReady"
    AGENT_NOT_CONNECTED = "AgentNotConnected"
    OTHER_PLUGINS_PODS = "OtherPluginsPods"
