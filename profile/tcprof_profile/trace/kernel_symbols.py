"""The names of a guest kernel's functions."""

import bisect
import re
from functools import cache, cached_property

from tcprof_core import files
from tcprof_core.documents.trace import CodeRange
from tcprof_core.saved import Address
from tcprof_kernels.fetch.image import KernelImage
from tcprof_kernels.machine import Machine

# ffffffff81e02a40 T __x86_indirect_thunk_rcx
_TEXT = re.compile(rb"^([0-9a-f]{16}) [tTwW] (?!__pfx_|__cfi_)(\S+)$", re.MULTILINE)
# /sys/module/nf_conntrack/sections/.text:0xffffffffc0a00000
_MODULE_SECTION = re.compile(r"^/sys/module/(\w+)/sections/(\S*text\S*):(0x[0-9a-f]+)$", re.MULTILINE)
#: Names that mark a stretch of code, and share an address with its first function.
_MARKER = re.compile(r"_(start|end|array|begin)$|^_[se]text$|^__start_")
_TIMEOUT_S = 300


class KernelSymbols:
    def __init__(self, machine: Machine, image: KernelImage) -> None:
        """Read the symbols, which takes a guest seconds. It boots with nokaslr, so they are cached."""
        self._machine, self._image = machine, image
        self._functions_of = cache(self._read_functions)
        cached = files.cache_dir("symbols") / image.sha256
        if not cached.exists():
            listed = machine.run(["cat", "/proc/kallsyms"], timeout=_TIMEOUT_S).check().stdout
            text = b"".join(sorted(b"%s %s\n" % symbol for symbol in _TEXT.findall(listed)))
            files.write_atomic(cached, text, overwrite=True)
        self._lines = cached.read_text().splitlines()

    def holding(self, address: int) -> CodeRange | None:
        end = bisect.bisect_right(self._lines, f"{address:016x}~")
        if not 0 < end < len(self._lines):
            return self._in_module(address)
        start = self._lines[end - 1][:16]
        names = [line[17:] for line in self._lines[bisect.bisect_left(self._lines, start) : end]]
        name = min(names, key=lambda name: (bool(_MARKER.search(name)), len(name)))
        return CodeRange(Address(start, 16), int(self._lines[end][:16], 16) - int(start, 16), name)

    def _in_module(self, address: int) -> CodeRange | None:
        """Find a function in the module's own file, since /proc/kallsyms is slow and gives no sizes."""
        below = [section for section in self._module_sections if section[0] <= address]
        if not below:
            return None
        start, module, section = max(below)
        for offset, size, name in self._functions_of(module, section):
            if 0 <= address - start - offset < size:
                return CodeRange(Address(start + offset), size, name)
        return None

    @cached_property
    def _module_sections(self) -> list[tuple[int, str, str]]:
        """The address, the module and the name of each section of code that the guest has loaded."""
        listed = self._machine.run(["sh", "-c", "grep -r . /sys/module/*/sections"], timeout=_TIMEOUT_S).text
        return [(int(at, 16), module, name) for module, name, at in _MODULE_SECTION.findall(listed)]

    def _read_functions(self, module: str, section: str) -> list[tuple[int, int, str]]:
        # pyelftools is slow to import, and most traces run no module's code.
        from tcprof_kernels.fetch import modules

        path = modules.paths(self._image).get(module)
        return modules.read(path).functions(section) if path else []

    def address(self, name: str) -> int | None:
        return next((int(line[:16], 16) for line in self._lines if line[17:] == name), None)
