"""The names of a guest kernel's functions."""

import bisect
import re

from tcprof_core import files
from tcprof_core.documents.trace import CodeRange
from tcprof_core.saved import Address
from tcprof_kernels.machine import Machine

# ffffffff81e02a40 T __x86_indirect_thunk_rcx
_TEXT = re.compile(rb"^([0-9a-f]{16}) [tTwW] (?!__pfx_|__cfi_)(\S+)$", re.MULTILINE)
#: Names that mark a stretch of code, and share an address with its first function.
_MARKER = re.compile(r"_(start|end|array|begin)$|^_[se]text$|^__start_")
_TIMEOUT_S = 300


class KernelSymbols:
    def __init__(self, machine: Machine, image_sha256: str) -> None:
        """Read the symbols, which takes a guest seconds. It boots with nokaslr, so they are cached."""
        cached = files.cache_dir("symbols") / image_sha256
        if not cached.exists():
            listed = machine.run(["cat", "/proc/kallsyms"], timeout=_TIMEOUT_S).check().stdout
            text = b"".join(sorted(b"%s %s\n" % symbol for symbol in _TEXT.findall(listed)))
            files.write_atomic(cached, text, overwrite=True)
        self._lines = cached.read_text().splitlines()

    def holding(self, address: int) -> CodeRange | None:
        end = bisect.bisect_right(self._lines, f"{address:016x}~")
        if not 0 < end < len(self._lines):
            return None
        start = self._lines[end - 1][:16]
        names = [line[17:] for line in self._lines[bisect.bisect_left(self._lines, start) : end]]
        name = min(names, key=lambda name: (bool(_MARKER.search(name)), len(name)))
        return CodeRange(Address(start, 16), int(self._lines[end][:16], 16) - int(start, 16), name)

    def address(self, name: str) -> int | None:
        return next((int(line[:16], 16) for line in self._lines if line[17:] == name), None)
