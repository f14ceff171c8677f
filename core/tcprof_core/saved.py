"""Saved documents: JSON with a format name, a format version and a checksum."""

import copy
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec

from tcprof_core import escaping, files
from tcprof_core.errors import BadInput

SIZE_LIMIT = 256 * files.MIB

_FORMAT = re.compile(r'"format"\s*:\s*"(tcprof-[a-z-]+)"')
_FIRST_KEY = re.compile(r'^[^\S\n]*\{\s*"\w+"\s*:', re.MULTILINE)
#: Room for a title and a prompt above the first key, in UTF-16.
_HEAD = 16384
_BATCH = 4096
_JSON_START = re.compile(r"^[ \t]*(?=\{|\[\s*[{\]])", re.MULTILINE)
_JSON_END = re.compile(r"[}\]][ \t]*$", re.MULTILINE)


Body = dict[str, Any]


class Hex(bytes):
    """Bytes that are saved as hexadecimal text."""


class Address(int):
    """An address that is saved as "0x...", because many JSON readers round 64-bit numbers."""


class Document(msgspec.Struct, kw_only=True):
    """Base of everything that tcprof saves. `FORMAT` starts with "tcprof-"."""

    FORMAT: ClassVar[str]
    #: A step for each older version, from 1 on, that changes a body of it into one of the next.
    UPGRADES: ClassVar[tuple[Callable[[Body], None], ...]] = ()
    VERSION: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        cls.VERSION = len(cls.UPGRADES) + 1


D = TypeVar("D", bound=Document)


def _encode_value(value: object) -> object:
    if isinstance(value, Hex):
        return value.hex()
    if isinstance(value, Address):
        return hex(value)
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, float):  # numpy's float64
        return float(value)
    raise NotImplementedError(f"cannot save a {type(value).__name__}")


def _decode_value(kind: type, value: Any) -> object:
    if kind is Hex:
        return Hex.fromhex(value)
    if kind is Address:
        address = Address(value, 16)
        if not 0 <= address < 1 << 64:
            raise ValueError("not a 64-bit address")
        return address
    raise NotImplementedError(f"cannot load a {kind.__name__}")


def _unicode(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unicode(key): _unicode(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_unicode, value))
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", lambda match: escaping.printable(match[0]), value)
    return value


def _encoded(value: object, hook: Callable[[object], object] = _encode_value) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=hook)
    except UnicodeEncodeError:
        # A file's name need not be UTF-8, and JSON must be.
        return msgspec.json.encode(_unicode(msgspec.to_builtins(value, enc_hook=hook)))


def json_pieces(value: object) -> Iterator[bytes]:
    """Yield a value as indented JSON, in pieces. An iterator in it becomes a list that is never held."""
    streams: dict[bytes, Iterator[object]] = {}
    mark = os.urandom(8).hex()

    def placeholder(member: object) -> object:
        if not isinstance(member, Iterator):
            return _encode_value(member)
        streams[b"%d" % id(member)] = member
        return f"{mark}{id(member)}"

    text, done = msgspec.json.format(_encoded(value, placeholder), indent=1), 0
    for match in re.finditer(rb'"%b(\d+)"' % mark.encode(), text) if streams else ():
        line = text[text.rfind(b"\n", 0, match.start()) + 1 : match.start()]
        newline = b"\n" + b" " * (len(line) - len(line.lstrip()))
        yield text[done : match.start()] + b"["
        separator, done = b"", match.end()
        while batch := list(itertools.islice(streams[match[1]], _BATCH)):
            yield separator + msgspec.json.format(_encoded(batch), indent=1)[1:-2].replace(b"\n", newline)
            separator = b","
        yield newline + b"]" if separator else b"]"
    yield text[done:] + b"\n"


def to_json(value: object) -> bytes:
    return b"".join(json_pieces(value))


def parse_json(text: str, name: str) -> Any:
    """Parse the JSON in `text`, which may have a shell prompt or a title above it and a prompt below."""
    start = _JSON_START.search(text)
    end = max(
        (match.start() + 1 for match in _JSON_END.finditer(text, max(len(text) - 4096, 0))), default=None
    )
    try:
        return msgspec.json.decode(text[start.end() if start else 0 : end])
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{name} is cut off or corrupt: {error}", "Copy or produce it again.") from error


def _checksum(body: object) -> str:
    return hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()


def pack(document: Document) -> Body:
    """Pack a document to go inside another. It keeps its version, but only the file names a format."""
    body = msgspec.json.decode(_encoded(document))
    return {"version": document.VERSION, "sha256": _checksum(body), **body}


def encode(document: Document) -> bytes:
    return to_json({"format": document.FORMAT, **pack(document)})


def may_be_document(start: str) -> bool:
    """Return whether text that begins so may be a saved document. A tool may have put "format" last."""
    return bool(_FORMAT.search(start, 0, _HEAD) or _FIRST_KEY.search(start, 0, _HEAD))


def format_in(text: str) -> str | None:
    """Return the format that a saved document names, or None for any other text."""
    match = _FORMAT.search(text)
    return match[1] if match else None


def format_of(path: Path) -> str | None:
    """Return the format that a saved file or pipe names, or None. Read no more of it than needed."""
    start = files.decode_text(files.head(path, _HEAD))
    if not may_be_document(start):
        return None
    return format_in(start) or format_in(files.decode_text(files.head(path, SIZE_LIMIT)))


def decode(text: str, kind: type[D], name: str) -> D:
    """Decode a document of the given kind. Errors call the file `name`."""
    named_format = format_in(text)
    if named_format != kind.FORMAT:
        what = f"a {named_format} file, not" if named_format else "not"
        raise BadInput(f"{name} is {what} a {kind.FORMAT} file", "Name a file that was saved with -o.")
    body = parse_json(text, name)
    if not isinstance(body, dict) or body.pop("format", None) != named_format:
        raise BadInput(f"{name} is not a whole {kind.FORMAT} file", "Name a file that was saved with -o.")
    return unpack(body, kind, name)


def unpack(packed: Body, kind: type[D], name: str) -> D:
    """Check and upgrade what `pack` made, in this or an older version. `packed` is not changed."""
    body = dict(packed)
    version, checksum = body.pop("version", None), body.pop("sha256", None)
    if type(version) is not int or version < 1:
        raise BadInput(f"{name} is corrupt: its format version is {version!r}", "Copy or produce it again.")
    if version > kind.VERSION:
        raise BadInput(
            f"{name} has format version {version}, and this tcprof reads up to {kind.VERSION}",
            "Upgrade tcprof.",
        )
    if checksum is not None and checksum != _checksum(body):
        raise BadInput(
            f"{name} is corrupt: its contents do not match its checksum",
            'Copy or produce it again. If you edited it on purpose, delete its "sha256" key.',
        )
    try:
        for upgrade in kind.UPGRADES[version - 1 :]:
            upgrade(body := copy.deepcopy(body))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BadInput(
            f"{name} is corrupt: it is not what version {version} holds ({error!r})",
            "Copy or produce it again.",
        ) from error
    try:
        return msgspec.convert(body, kind, dec_hook=_decode_value)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name} is corrupt: {error}", "Copy or produce it again.") from error


def load(path: Path | str, kind: type[D]) -> D:
    return decode(files.read_text(Path(path), limit=SIZE_LIMIT), kind, str(path))


def save(path: Path | str, document: Document, *, overwrite: bool = False) -> None:
    files.write_atomic(Path(path), encode(document), overwrite=overwrite)
