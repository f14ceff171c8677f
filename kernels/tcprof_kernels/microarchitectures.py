"""Name a CPU's microarchitecture from its CPUID numbers.

The numbers are those of Linux's arch/x86/kernel/cpu/amd.c and arch/x86/include/asm/intel-family.h.
"""

from collections.abc import Collection, Mapping

_AMD, _INTEL = "AuthenticAMD", "GenuineIntel"


def _spans(*bounds: tuple[int, int]) -> set[int]:
    return {model for first, last in bounds for model in range(first, last + 1)}


_MODELS: Mapping[tuple[str, int], Mapping[str, Collection[int]]] = {
    (_AMD, 0x17): {
        "Zen 1": _spans((0x00, 0x2F), (0x50, 0x5F)),
        "Zen 2": _spans((0x30, 0x4F), (0x60, 0x7F), (0x90, 0x91), (0xA0, 0xAF)),
    },
    (_AMD, 0x19): {
        "Zen 3": _spans((0x00, 0x0F), (0x20, 0x5F)),
        "Zen 4": _spans((0x10, 0x1F), (0x60, 0xAF)),
    },
    (_AMD, 0x1A): {
        "Zen 5": _spans((0x00, 0x2F), (0x40, 0x4F), (0x60, 0x7F), (0xD0, 0xD7)),
        "Zen 6": _spans((0x50, 0x5F), (0x80, 0xAF), (0xC0, 0xCF), (0xD8, 0xEF)),
    },
    (_INTEL, 6): {
        "Nehalem": (0x1A, 0x1E, 0x1F, 0x2E),
        "Westmere": (0x25, 0x2C, 0x2F),
        "Sandy Bridge": (0x2A, 0x2D),
        "Ivy Bridge": (0x3A, 0x3E),
        "Haswell": (0x3C, 0x3F, 0x45, 0x46),
        "Broadwell": (0x3D, 0x47, 0x4F, 0x56),
        "Skylake": (0x4E, 0x55, 0x5E),
        "Kaby Lake": (0x8E, 0x9E),
        "Comet Lake": (0xA5, 0xA6),
        "Cannon Lake": (0x66,),
        "Ice Lake": (0x6A, 0x6C, 0x7D, 0x7E),
        "Rocket Lake": (0xA7,),
        "Tiger Lake": (0x8C, 0x8D),
        "Sapphire Rapids": (0x8F,),
        "Emerald Rapids": (0xCF,),
        "Granite Rapids": (0xAD, 0xAE),
        "Alder Lake": (0x97, 0x9A),
        "Raptor Lake": (0xB7, 0xBA, 0xBF),
        "Bartlett Lake": (0xD7,),
        "Meteor Lake": (0xAA, 0xAC),
        "Arrow Lake": (0xB5, 0xC5, 0xC6),
        "Lunar Lake": (0xBD,),
        "Panther Lake": (0xCC,),
        "Silvermont": (0x37, 0x4A, 0x4D),
        "Goldmont": (0x5C, 0x5F),
        "Goldmont Plus": (0x7A,),
        "Tremont": (0x86, 0x96, 0x9C),
        "Gracemont": (0xBE,),
        "Crestmont": (0xAF, 0xB6),
        "Darkmont": (0xDD,),
    },
}
#: Intel's models that cover several generations, which differ in their mitigations.
_STEPPINGS: Mapping[int, Mapping[str, Collection[int]]] = {
    0x55: {"Cascade Lake": (5, 6, 7), "Cooper Lake": (10, 11)},
    0x8E: {"Coffee Lake": (10,), "Whiskey Lake": (11,), "Whiskey or Comet Lake": (12,)},
    0x9E: {"Coffee Lake": (10, 11, 12, 13)},
}


def name(vendor: str, family: int, model: int, stepping: int | None) -> str:
    """Name the design, or return "" for an unlisted CPU: a neighbouring number is often another design."""
    steppings = _STEPPINGS.get(model, {}) if (vendor, family) == (_INTEL, 6) else {}
    designs = [design for design, numbers in steppings.items() if stepping in numbers]
    designs += [design for design, numbers in _MODELS.get((vendor, family), {}).items() if model in numbers]
    return designs[0] if designs else ""
