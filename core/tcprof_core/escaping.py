"""Names from users' files, made safe to show."""

import re

#: Controls but tab and newline; what reorders or breaks a line; bytes that were not UTF-8; non-characters.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
#: Where Python's "surrogateescape" puts such a byte.
_BYTES = range(0xDC80, 0xDD00)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code & 0xFF:02x}" if code < 0x100 or code in _BYTES else f"\\u{code:04x}"


def printable(text: str) -> str:
    """Escape, as in \\x1b, each character that a terminal, a browser or a spreadsheet would obey."""
    return text if text.isprintable() else _UNSAFE.sub(_escape, text)


def one_line(text: str) -> str:
    """Escape text as `printable` does, and its tabs and newlines too."""
    return text if text.isprintable() else printable(text).replace("\t", "\\t").replace("\n", "\\n")


def without_colours(text: str) -> str:
    """Remove a terminal's colour codes, which pasted and redirected output may hold."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", text)
