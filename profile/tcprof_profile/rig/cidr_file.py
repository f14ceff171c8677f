"""Reads a denylist as people write one."""

import io
import re
import socket
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Network, summarize_address_range
from pathlib import Path

from tcprof_core import files
from tcprof_core.errors import BadInput
from tcprof_profile.rig.denylist import Cidr, Denylist, from_network, pack

SIZE_LIMIT = 128 * files.MIB
LINE_LIMIT = 1 << 20
#: What egress.bpf.c's trie holds.
MOST_CIDRS = 1 << 22

_PLAIN = re.compile(r"([0-9.]{7,15})/(3[0-2]|[12]?[0-9])\n?")
_COMMENT = re.compile(r"#|//|;(?!\"?\d|\s*\"?\d+\.\d+\.)")
_SEPARATORS = re.compile(r"""[\s,;"'\[\]\ufeff]+""")
_JOINT = re.compile(r"(?<=\d)[ \t]{0,8}([-/])[ \t]{0,8}(?=\d{1,3}(?:\.\d|\b))")
_SPACED_MASK = re.compile(r"(?<![\d./-])(\d+(?:\.\d+){3})[ \t,;]+(?=(?:255|0\.0)\.\d+\.\d)")
_ADDRESS = re.compile(r"(?<![\w.@-])\d+\.\d+\.\d+\.\d+(?![\w.])")
#: A shell's prompt, or the fence of a Markdown block, that was copied along.
_PROMPT = re.compile(r"\s*([^\s@]*@\S+[$#%]|[$%]|PS .*>|```\w*)(\s|$)")
_REMEDY = "Write CIDRs or addresses, such as 203.0.113.0/24 or 192.0.2.7, and put # before anything else."


def _is_ipv6(word: str) -> bool:
    try:
        IPv6Network(word, strict=False)
    except ValueError:
        return False
    return True


class _ListReader:
    def __init__(self) -> None:
        self.cidrs: dict[Cidr, None] = {}
        self.entries = self.widened = self.ipv6 = 0

    def add(self, cidr: Cidr) -> None:
        self.cidrs[cidr] = None
        self.entries += 1

    def add_masked(self, address: int, length: int) -> None:
        self.add(cidr := pack(address, length))
        self.widened += cidr >> 8 != address

    def add_word(self, word: str) -> None:
        if _is_ipv6(word):
            self.ipv6 += 1
        elif "-" in word:
            first, _, last = word.partition("-")
            for network in summarize_address_range(IPv4Address(first), IPv4Address(last)):
                self.add(from_network(network))
        else:
            length = IPv4Network(word, strict=False).prefixlen
            self.add_masked(int(IPv4Address(word.partition("/")[0])), length)

    # 192.0.2.0/24 ; SBL256894
    # 198.51.100.7, 198.51.100.16 - 198.51.100.31   # two entries
    # 203.0.113.0 255.255.255.0 the lab
    def add_line(self, line: str) -> None:
        """Raises ValueError or OSError for a line that is not understood."""
        if plain := _PLAIN.fullmatch(line):
            self.add_masked(int.from_bytes(socket.inet_pton(socket.AF_INET, plain[1])), int(plain[2]))
            return
        if _PROMPT.match(line):
            return
        text = _SPACED_MASK.sub(r"\1/", _JOINT.sub(r"\1", _COMMENT.split(line, 1)[0]))
        words = [word for word in _SEPARATORS.split(text.lstrip().removeprefix("- ")) if word]
        is_title = not (self.entries or self.ipv6 or _ADDRESS.search(text) or any(map(_is_ipv6, words)))
        if is_title and not re.match(r"\s*\d+\.\d+", text):
            return
        for index, word in enumerate(words):
            is_remark = index and not word[0].isdigit() and word[0] not in "/-." and not _is_ipv6(word)
            if is_remark and not _ADDRESS.search(" ".join(words[index:])):
                return
            self.add_word(word)

    def notes(self, name: str) -> Iterator[str]:
        if repeated := self.entries - len(self.cidrs):
            yield f"{name}: duplicates left out: {repeated:,}"
        if self.widened:
            yield f"{name}: CIDRs whose host bits were cleared: {self.widened:,}"
        if self.ipv6:
            yield f"{name}: IPv6 entries left out, because the rig is IPv4: {self.ipv6:,}"


def parse(text: str, name: str) -> tuple[Denylist, list[str]]:
    """The list, and what to tell the user about it. `name` is what messages call the file."""
    reader = _ListReader()
    for number, line in enumerate(io.StringIO(text), 1):
        if len(line) > LINE_LIMIT:
            raise BadInput(
                f"{name}, line {number}, is over {LINE_LIMIT:,} characters", "Write a CIDR a line."
            )
        try:
            reader.add_line(line)
        except (ValueError, OSError) as error:
            raise BadInput(f"{name}, line {number}: {line.strip()[:60]!r} is not a CIDR", _REMEDY) from error
        if len(reader.cidrs) > MOST_CIDRS:
            raise BadInput(f"{name} holds over {MOST_CIDRS:,} CIDRs", "Use a shorter list.")
    if not reader.cidrs:
        raise BadInput(f"{name} holds no IPv4 CIDR", _REMEDY)
    return Denylist(list(reader.cidrs)), list(reader.notes(name))


def read(path: Path) -> tuple[Denylist, list[str]]:
    return parse(files.read_text(path, limit=SIZE_LIMIT), str(path))
