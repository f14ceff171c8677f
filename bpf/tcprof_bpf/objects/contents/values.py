"""From a value, as a user types it or bpftool prints it, to the bytes of its BTF type."""

import ipaddress
import json
import re
from dataclasses import dataclass
from typing import Any

from tcprof_bpf.bytecode.btf import Btf, BtfKind, Member, Type
from tcprof_bpf.objects import names
from tcprof_core.errors import BadInput

_BYTES = re.compile(r"(?:0[xX][0-9a-fA-F]{2} )*")
_MAC = re.compile(r"[0-9a-f]{2}(?::[0-9a-f]{2}){5}", re.IGNORECASE)
_STEP = re.compile(r"\.(\w+)|\[\s*(\w+)\s*\]")
#: A string, or what bpftool leaves unquoted without -j: a number in hexadecimal, or a null pointer.
_STRING_OR_BARE = re.compile(r'"(?:[^"\\]|\\.)*+"?|(0x[0-9a-fA-F]+|\(nil\))')
_AGGREGATES = (BtfKind.STRUCT, BtfKind.UNION)
_ENUMS = (BtfKind.ENUM, BtfKind.ENUM64)


def parse_json(text: str) -> Any:
    """Parse JSON as bpftool prints it, or raise ValueError."""
    try:
        return JSON.decode(quote_bare_words(text))
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def quote_bare_words(text: str) -> str:
    """Make JSON of what bpftool prints without -j. The text must not start inside a string."""
    return _STRING_OR_BARE.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], text)


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. As in C, the members of an anonymous struct, named "", are its owner's."""
    merged: dict[str, Any] = {}
    for name, value in pairs:
        if name:
            merged[name] = value
        elif isinstance(value, dict):
            merged |= value
    return merged


JSON = json.JSONDecoder(object_pairs_hook=_members)


def raw_bytes(value: Any) -> bytes | None:
    """Read a list such as ["0x0a", "0x00"] as bytes. Return None for anything else."""
    if not isinstance(value, list):
        return None
    try:
        text = " ".join([*value, ""])
    except TypeError:
        return None
    if len(text) != 5 * len(value) or not _BYTES.fullmatch(text):
        return None
    return bytes.fromhex(text.lower().replace("0x", ""))


def unsigned(btf: Btf, size: int) -> int:
    """Add a type for bytes that the object does not describe, and return its id."""
    return btf.add(Type(BtfKind.INT, f"u{8 * size}", size=size))


@dataclass(frozen=True)
class VariablePart:
    """A variable, or a part of one."""

    btf: Btf
    type: int
    #: How the user would write it, such as `config.ports[1]`.
    name: str
    bit_offset: int = 0
    #: The width of a bitfield, or 0.
    bitfield: int = 0

    @property
    def size(self) -> int:
        return self.btf.size_of(self.type)

    def follow(self, steps: str) -> "VariablePart":
        """Find the part that text such as `.ports[1]` names."""
        place, at = self, 0
        while at < len(steps):
            step = _STEP.match(steps, at)
            if not step:
                raise BadInput(f"{self.name}{steps} is not a name", "Write parts as in config.ports[1].")
            place, at = place._member(step[1]) if step[1] else place._element(step[2]), step.end()
        return place

    def assign(self, data: bytearray, text: str) -> None:
        """Write what was typed after the = into `data`, which holds the whole variable."""
        try:
            value = parse_json(text) if text.startswith(("[", "{", '"')) else text
        except ValueError as error:
            raise BadInput(
                f"the value of {self.name} is not JSON: {error}", 'Write [1, 2], or {"port": 80}.'
            ) from error
        self.write(data, value)

    def write(self, data: bytearray, value: Any) -> None:
        """Write a value. Omitted members stay as they are, and the rest of an array becomes zero."""
        resolved = self.btf.resolve(self.type)
        exact = self._exact_bytes(resolved, value)
        if exact is not None:
            self._store(data, int.from_bytes(exact, "little"))
        elif resolved.kind in _AGGREGATES and isinstance(value, dict):
            parts = [(self._member(name), inner) for name, inner in value.items()]
            # bpftool prints every member of a union. Text and truth values lose bytes, so the others win.
            parts.sort(key=lambda part: (not isinstance(part[1], str | bool), part[0]._bits))
            for place, inner in parts:
                place.write(data, inner)
        elif resolved.kind == BtfKind.ARRAY and isinstance(value, list) and len(value) <= resolved.count:
            self._store(data, 0)
            for index, inner in enumerate(value):
                self._element(str(index)).write(data, inner)
        elif (number := self._number(resolved, value)) is not None:
            self._store(data, number)
        else:
            shown = value if isinstance(value, str) else json.dumps(value)
            raise BadInput(f"{self.name} cannot be {shown:.60}", f"It takes {self._takes(resolved)}.")

    @property
    def _bits(self) -> int:
        return self.bitfield or 8 * self.size

    def _store(self, data: bytearray, number: int) -> None:
        start, shift = divmod(self.bit_offset, 8)
        end = start + (shift + self._bits + 7) // 8
        if end > len(data):
            raise BadInput(f"the object's BTF puts {self.name} past its variable's end", "Compile it again.")
        mask = (1 << self._bits) - 1 << shift
        merged = int.from_bytes(data[start:end], "little") & ~mask | number << shift & mask
        data[start:end] = merged.to_bytes(end - start, "little")

    def _is_text(self, resolved: Type) -> bool:
        return resolved.kind == BtfKind.ARRAY and self.btf.resolve(resolved.type).name == "char"

    def _exact_bytes(self, resolved: Type, value: Any) -> bytes | None:
        """Encode text, an address, or all of the part's bytes in hexadecimal."""
        if not isinstance(value, str):
            exact = raw_bytes(value)
        elif self._is_text(resolved):
            exact = value.encode(errors="replace").ljust(self.size, b"\0")
        elif _MAC.fullmatch(value):
            exact = bytes.fromhex(value.replace(":", ""))
            # A MAC address is often in a union that pads it to 8 bytes.
            exact = exact.ljust(8, b"\0") if self.size == 8 else exact
        else:
            try:
                exact = ipaddress.ip_address(value).packed
            except ValueError:
                return None
        return exact if exact is not None and 8 * len(exact) == self._bits else None

    def _range(self, resolved: Type) -> range:
        if resolved.boolean:
            return range(2)
        half = 1 << self._bits - 1
        if resolved.kind in _ENUMS:
            # Before clang 15, BTF does not say whether an enum is signed.
            return range(-half, 2 * half)
        return range(-half, half) if resolved.signed else range(2 * half)

    def _number(self, resolved: Type, value: Any) -> int | None:
        if resolved.kind not in (BtfKind.INT, BtfKind.PTR, *_ENUMS) or not self._bits:
            return None
        allowed = self._range(resolved)
        if isinstance(value, str):
            named = {"false": 0, "true": 1, "(nil)": 0}
            named |= {member.name: member.value for member in resolved.members}
            if value.lower().startswith("0x") and not resolved.boolean:
                allowed = range(1 << self._bits)
            if value in named:
                return named[value]
            # bpftool prints a char as itself. GCC marks such a type, and only then is "5" not a number.
            if resolved.name == "char" and len(value) == 1 and (resolved.character or not value.isdigit()):
                return ord(value) if ord(value) < 256 else None
            value = names.integer(value)
        return int(value) if isinstance(value, int) and int(value) in allowed else None

    def _takes(self, resolved: Type) -> str:
        address = {4: ", or an IPv4 address", 6: ", or a MAC address", 16: ", or an IPv6 address"}
        also = "" if self.bitfield else address.get(self.size, "")
        if self._is_text(resolved):
            return f"text of at most {resolved.count} bytes"
        if resolved.kind == BtfKind.ARRAY:
            return f"a list of at most {resolved.count} values, such as [1, 2]{also}"
        if resolved.kind in _AGGREGATES:
            return f"a JSON object with any of the members {names.listed(list(self._fields(resolved)))}{also}"
        if resolved.kind in _ENUMS:
            return f"a number, or one of {names.listed([member.name for member in resolved.members])}"
        if resolved.boolean:
            return "true or false"
        if resolved.kind in (BtfKind.INT, BtfKind.PTR) and self._bits:
            allowed = self._range(resolved)
            return f"a number from {allowed.start} to {allowed.stop - 1}{also}"
        return f'its {self.size} bytes, as in ["0x01", "0x00"]'

    def _fields(self, resolved: Type, depth: int = 0) -> dict[str, Member]:
        fields: dict[str, Member] = {}
        for member in resolved.members if resolved.kind in _AGGREGATES and depth < 32 else ():
            if member.name:
                fields[member.name] = member
                continue
            for name, inner in self._fields(self.btf.resolve(member.type), depth + 1).items():
                fields[name] = Member(name, inner.type, member.bit_offset + inner.bit_offset, inner.bits)
        return fields

    def _member(self, name: str) -> "VariablePart":
        fields = self._fields(self.btf.resolve(self.type))
        names.check_name("member", name, fields, self.name)
        member = fields[name]
        return VariablePart(
            self.btf, member.type, f"{self.name}.{name}", self.bit_offset + member.bit_offset, member.bits
        )

    def _element(self, word: str) -> "VariablePart":
        array, index = self.btf.resolve(self.type), names.integer(word)
        if array.kind != BtfKind.ARRAY:
            raise BadInput(f"{self.name} is not an array", f"It takes {self._takes(array)}.")
        if index is None or index >= array.count:
            raise BadInput(f"there is no {self.name}[{word}]", f"It has {array.count}, which count from 0.")
        offset = self.bit_offset + 8 * index * self.btf.size_of(array.type)
        return VariablePart(self.btf, array.type, f"{self.name}[{index}]", offset)
