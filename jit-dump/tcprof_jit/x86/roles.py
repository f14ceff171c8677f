"""What each instruction of an image is for."""

from enum import StrEnum


class Role(StrEnum):
    LANDING_PAD = "landing pad"
    HOOK = "trace hook"
    FRAME = "frame"
    SAVE = "save register"
    COUNTER = "counter"
    BODY = "body"
    MAP = "map pointer"
    KEY = "key"
    CALL = "call"
    BOUNDS = "bounds check"
    SLOT = "slot load"
    SLOT_CHECK = "slot check"
    UNWIND = "unwind"
    TARGET = "target"
    PATCH = "patch point"
    FENCE = "fence"
    TRANSFER = "transfer"
    THUNK = "thunk"
    #: Reached only by speculation: a retpoline's loop, or the int3 after a return.
    TRAP = "trap"
    EPILOGUE = "epilogue"
    RETURN = "return"

    @property
    def part(self) -> str:
        """The coarse name that flame graphs use."""
        return _PARTS.get(self, "transfer")


_PARTS = {
    **dict.fromkeys((Role.LANDING_PAD, Role.HOOK, Role.FRAME, Role.SAVE), "prologue"),
    **dict.fromkeys((Role.BODY, Role.MAP, Role.KEY, Role.CALL), "body"),
    **dict.fromkeys((Role.THUNK, Role.TRAP), "thunk"),
    **dict.fromkeys((Role.EPILOGUE, Role.RETURN), "epilogue"),
    Role.COUNTER: "counter",
    Role.UNWIND: "unwind",
}


class Kind(StrEnum):
    """How a site transfers control."""

    DIRECT_JMP = "direct-jmp"
    DIRECT_NOP = "direct-nop"
    RETPOLINE_INLINE = "retpoline-inline"
    RETPOLINE_THUNK = "retpoline-thunk"
    ITS_THUNK = "its-thunk"
    LFENCE_JMP = "lfence-jmp"
    INDIRECT_JMP = "indirect-jmp"
    UNKNOWN_THUNK = "unknown-thunk"
    #: A BPF-to-BPF call, which is no site of a tail call.
    DIRECT_CALL = "direct-call"

    @property
    def direct(self) -> bool:
        return self in (Kind.DIRECT_JMP, Kind.DIRECT_NOP, Kind.DIRECT_CALL)
