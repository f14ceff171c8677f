"""The text that `bpftool map dump` prints, read as a stream of elements in the shape that -j gives them.

With -j, and for a map that has BTF, bpftool prints JSON. Otherwise it prints hexadecimal:

    key: 01 00 00 00  value: 03 00 00 00
    key: 02 00 00 00  value: <no entry>
    key:
    03 00 00 00
    value (CPU 00): 00 00 00 00
    Found 2 elements
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import msgspec

from tcprof_bpf.objects.contents import values
from tcprof_core import files
from tcprof_core.errors import BadInput

HOW_TO_DUMP = "Save it with: bpftool map dump -j id ID > FILE"

_CHUNK = files.MIB
_ELEMENT_LIMIT = 256 * files.MIB
_LABEL = re.compile(r"\b(key|value)(?: \(CPU \d+\))?:")
_TOTAL = re.compile(r"Found (\d+) elements?")
#: What opens each map of `map dump name NAME`, if several have that name.
_MAP_HEADING = re.compile(r"(\d+): \w+ +(?:name|flags) .*")
#: What stands for a value that could not be read. For an entry that went away it is inside JSON too.
_NO_VALUE = re.compile(r"<no entry>|<cannot read>|Not found|No such file or directory")
_GONE = re.compile(r"key:[\s0-9a-f]+value:\s<no entry>")
_SPACE = re.compile(r"\s*")


class _Bytes(msgspec.Struct):
    """An element as -j prints most. Its "formatted" twin is skipped, which is much of the time saved."""

    key: list[str]
    value: list[str]


_DECODE_BYTES = msgspec.json.Decoder(list[_Bytes]).decode


def elements(stream: IO[str], name: object) -> Iterator[Any]:
    """Yield each element of a dump. One whose key and value are plain bytes may come as a pair of them."""
    start = stream.read(_CHUNK).lstrip()
    if not start:
        raise BadInput(f"{name} is empty", "Check the command that wrote it.")
    if _LABEL.match(start) or _TOTAL.match(start) or _MAP_HEADING.match(start):
        return _hexadecimal(itertools.chain((start + stream.readline()).splitlines(), stream), name)
    return _JsonList(start, stream, name).elements()


def _hexadecimal(lines: Iterator[str], name: object) -> Iterator[Any]:
    parts: list[list[str]] = []
    count, per_cpu = 0, False
    for number, line in enumerate(map(str.strip, lines), 1):
        if _MAP_HEADING.fullmatch(line):
            raise BadInput(f"{name} holds several maps of one name", HOW_TO_DUMP)
        if total := _TOTAL.fullmatch(line):
            if int(total[1]) > count:
                raise BadInput(f"{name} has only {count} of its {total[1]} entries", HOW_TO_DUMP)
            continue
        rest, *labelled = _LABEL.split(line)
        if not parts and line and labelled[:1] != ["key"]:
            raise BadInput(f"{name}, line {number}: a key should come first", HOW_TO_DUMP)
        if rest:
            parts[-1].append(rest)
        for label, text in zip(labelled[::2], labelled[1::2], strict=True):
            if label == "key":
                if parts:
                    yield _hexadecimal_element(parts, per_cpu, f"{name}, entry {count}")
                parts, count = [], count + 1
            parts.append([text])
            per_cpu = "(CPU " in line
    if parts:
        yield _hexadecimal_element(parts, per_cpu, f"{name}, entry {count}")


def _hexadecimal_element(parts: list[list[str]], per_cpu: bool, place: str) -> Any:
    texts = [" ".join(part).strip() for part in parts]
    if _NO_VALUE.search(texts[-1]):
        return {"key": b"", "value": {"error": "No such file or directory"}}
    try:
        key, *copies = map(bytes.fromhex, texts)
    except ValueError:
        raise BadInput(f"{place} is not hexadecimal bytes: {' '.join(texts):.80}", HOW_TO_DUMP) from None
    if not copies:
        raise BadInput(f"{place} has no value", HOW_TO_DUMP)
    if per_cpu or len(copies) > 1:
        return {"key": key, "values": [{"value": value} for value in copies]}
    return key, copies[0]


class _JsonList:
    """A JSON list that is never all in memory. `map lookup` prints one element, with no list around it."""

    def __init__(self, start: str, stream: IO[str], name: object) -> None:
        self._stream, self._name = stream, name
        self._text, self._at = start, 0
        self._lines_before = 0
        self._is_new = True

    def elements(self) -> Iterator[Any]:
        if self._next_mark() != "[":
            yield self._element()
        else:
            self._at += 1
            yield from self._members()
        if self._next_mark():
            raise self._error("more follows its end", self._at)

    def _members(self) -> Iterator[Any]:
        if self._next_mark() == "]":
            self._at += 1
            return
        while True:
            yield from self._plain_bytes()
            self._next_mark()
            yield self._element()
            mark = self._next_mark()
            if mark not in (",", "]"):
                raise self._error("a comma or a ] is missing", self._at)
            self._at += 1
            if mark == "]":
                return

    def _plain_bytes(self) -> list[tuple[bytes, bytes]]:
        """Decode all the whole elements at hand in one call, if each is a key and a value in bytes."""
        if not self._is_new:
            return []
        self._is_new = False
        end = self._text.rfind('},{"key":["0x', self._at)
        if end < 0:
            return []
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            decoded = _DECODE_BYTES(f"[{self._text[self._at : end + 1]}]")
            pairs = [(values.raw_bytes(raw.key), values.raw_bytes(raw.value)) for raw in decoded]
            if all(key is not None and value is not None for key, value in pairs):
                self._at = end + 2
                return pairs  # type: ignore[return-value]
        return []

    def _next_mark(self) -> str:
        """Skip to the next character of JSON and return it, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if gone := _GONE.match(self._text, self._at):
                self._at = gone.end()
            elif self._text[self._at : self._at + 1] not in ("", "k") or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _element(self) -> Any:
        ended = False
        while True:
            try:
                element, self._at = values.JSON.raw_decode(self._text, self._at)
            except RecursionError:
                raise self._error("it is nested too deeply", self._at) from None
            except ValueError as error:
                if self._quote_bare_words(len(self._text) if ended else self._text.rfind("\n")):
                    continue
                if ended:
                    raise self._error(getattr(error, "msg", error), getattr(error, "pos", 0)) from error
                ended = not self._read_more()
            else:
                return element

    def _quote_bare_words(self, end: int) -> bool:
        """Make JSON of the text up to `end`, and say whether that changed it."""
        if end <= self._at:
            return False
        quoted = values.quote_bare_words(self._text[self._at : end])
        changed = len(quoted) != end - self._at
        self._text = self._text[: self._at] + quoted + self._text[end:]
        return changed

    def _read_more(self) -> bool:
        left = len(self._text) - self._at
        more = self._stream.read(max(_CHUNK, left)) if left < _ELEMENT_LIMIT else ""
        if more:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at, self._is_new = self._text[self._at :] + more, 0, True
        return bool(more)

    def _error(self, reason: object, position: int) -> BadInput:
        line = self._lines_before + self._text.count("\n", 0, position) + 1
        return BadInput(f"{self._name} is not JSON, or is cut off: {reason} (line {line})", HOW_TO_DUMP)
