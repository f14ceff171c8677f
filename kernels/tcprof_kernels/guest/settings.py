"""Parse the `@` settings of a bootable kernel."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tcprof_core.errors import BadInput

# x86 has room for 2048 bytes, and tcprof's own words take some.
_LENGTH_LIMIT = 1500
_EXAMPLE = "Write settings as in debian:bookworm@mitigations=off@bpf_jit_harden=2."


@dataclass(frozen=True)
class BootSettings:
    #: Words for the kernel command line.
    words: tuple[str, ...] = ()
    #: Sysctls by dotted name. init writes them, as kernels before 5.8 ignore `sysctl.` on the command line.
    sysctls: Mapping[str, str] = field(default_factory=dict)


def parse(settings: Iterable[str], spec: str) -> BootSettings:
    words, sysctls = [], {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if not re.fullmatch(r"\w[\w.-]*(=[!#-~]*)?", setting, re.ASCII):
            raise BadInput(f"{spec} has the setting {setting!r}, which is not NAME or NAME=VALUE", _EXAMPLE)
        if key.startswith("bpf_jit_"):
            key = f"net.core.{key}"
        if key.startswith(("sysctl.", "net.core.")):
            if not value or ".." in key:
                raise BadInput(f"{spec} has the sysctl {setting!r}, which is not NAME=VALUE", _EXAMPLE)
            sysctls[key.removeprefix("sysctl.")] = value
        else:
            words.append(setting)
    if len(" ".join(words)) > _LENGTH_LIMIT:
        raise BadInput(f"the settings of {spec[:40]}... are over {_LENGTH_LIMIT} bytes", "Give fewer.")
    return BootSettings(tuple(words), sysctls)
