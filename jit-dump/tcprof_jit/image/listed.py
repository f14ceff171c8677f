"""Finds the instructions of a listing in text: an address, then bytes, a disassembly or both.

Whatever stands before the address is a margin, such as a mail's quoting or a log's time, and whatever
follows the instruction is a remark. A line that is wrongly taken or missed breaks the run of addresses.

       5:	xor    %eax,%eax                         bpftool
        31 c0                                        ... with `opcodes`
       5:	31 c0      	xor    %eax,%eax             objdump, the selftests
    => 0xffffffffc03207ed <+5>:	xor    %eax,%eax     gdb, crash
    [  412.530121] JIT code: 00000000: 0f 1f 44 00   bpf_jit_enable=2
"""

import functools
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from iced_x86 import Decoder, Mnemonic

from tcprof_core.errors import BadInput

COPY_AGAIN = "Copy it again, whole."
#: The rest of a longer line can only be a remark.
_LONGEST_LINE = 1000

#: Only a whole 64-bit address may lack its colon. `(b7) ` starts a line of bytecode.
_ADDRESS = re.compile(
    r"(?<![\w.$%])(?:0x)?([0-9a-f]{1,16})(?:(?: <[^<>]*>)?:|(?<=[0-9a-f]{16})(?: <[^<>]*>)?)"
    r"\s++(?!\([0-9a-f]{2}\) |<|$)"
)
_BYTES = re.compile(r"(?:0x[0-9a-f]{2}(?:\s++0x[0-9a-f]{2})*|[0-9a-f]{2}(?: {1,2}[0-9a-f]{2})*)(?![\w:.])")
_SYMBOL = re.compile(
    r"(?<![\w<])(?:bpf_prog_([0-9a-f]{16})(?:_([\w.]*))?|0x[0-9a-f]{16}):\s*$"
    r"|(?:function |<)bpf_prog_([0-9a-f]{16})(?:_([\w.]*))?>?:"
)
_ELISION = re.compile(r"(?:^|\s)[\[(<]?(?:\.\.\.+|…|snip)[\])>]?\s*$")
#: Words after the start of a comment, as in the source lines that bpftool shows.
_COMMENT = re.compile(r"(?<![a-z])(?:;|//) +[a-z]")
_SIGN = re.compile(r"(?:^|[\s>|])([-+])(?:[\s\[]|$)")
#: In the kernel's line above a dump: `flen=9 proglen=107 pass=4`.
_LENGTH = re.compile(r"\bproglen=(\d{1,9})\b")
_WORD = re.compile(r"\W*+\w\S*+")

PREFIXES = r"(?:lock|rep[a-z]*|notrack|bnd|data16|cs|ds|rex(?:\.[wrxb]+)?)"
_NUMBER = r"-?(?:0x[0-9a-f]+|\d+)"
_REGISTER = r"(?:[re]?(?:[a-d]x|[sd]il?|[bs]pl?|ip)|[a-d][lh]|r\d\d?[bwd]?|[xyz]mm\d\d?)"
_ATT = rf"\*?(?:%[a-z]s:)?(?:(?:{_NUMBER})?\((?:%\w++|[\d, ])++\)|%\w+|\$?{_NUMBER})"
_INTEL = rf"(?:\w+ ptr )?(?:[a-z]s:)?(?:\[(?:{_REGISTER}\b|{_NUMBER}\b|[-+* ])++\]|{_REGISTER}|{_NUMBER})"
_LABEL = r"\.?l\d+"
#: What may follow an instruction at once: a remark, or the end of a quotation.
_END = r"""(?=[\s,;#<`"]|$)"""
_OPERAND = rf"(?:{_ATT}|{_INTEL}){_END}"
#: What needs no operand. Any other name without one is taken for prose.
_BARE = r"(?:ret|leave|nop|int3|ud2|endbr64|[lms]fence|pause|c[bwdlq][a-z]{1,2}|movs|stos|pushf|popf|rdtscp?)"
#: What the JIT never gives an operand, so that a number after it starts a remark.
_ALONE = r"(?:ret|leave|int3|ud2|endbr64|[lms]fence|pause)[lq]?(?! \$)"
_MNEMONICS = frozenset(name.lower() for name in dir(Mnemonic))
#: AT&T's own names, and both syntaxes' other names for a condition.
_ALIAS = re.compile(r"movabs|mov[sz][bwl]|sal|(?:j|set|cmov)n?(?:[abgl]e?|[ceopsz])")
BRANCH = rf"(j[a-z]{{1,4}}|callq?) ({_LABEL}|(?:0x)?[0-9a-f]+){_END}"
_NAMED = rf"([a-z][a-z0-9]+) {_OPERAND}(?: ?, ?{_OPERAND})*+(?! ?,(?! [a-z]+ [a-z]))"
_INSTRUCTION = re.compile(
    rf"(?:({_LABEL}): )?[↓↑→←]? ?"
    rf"((?:{PREFIXES} )*(?:{_ALONE}{_END}|{BRANCH}|{_NAMED}|(?:{_BARE}[bwlq]?|{PREFIXES}){_END}))"
)


@dataclass(slots=True)
class ListedLine:
    number: int
    address: int
    #: None where the listing gives no bytes.
    code: bytes | None
    #: All that follows the address and the bytes, in lower case.
    rest: str
    #: The name and tag of the function, if a line just above gave them.
    symbol: tuple[str, str] | None = None
    #: Whether a line just above says that something was left out.
    after_elision: bool = False
    #: How many times a mail quotes it.
    quoted: int = 0
    #: The `+` or `-` of a patch.
    sign: str = ""

    @property
    def is_code(self) -> bool:
        return bool(self.code or disassembly(self.rest))


@functools.lru_cache(1 << 12)
def disassembly(rest: str) -> tuple[str, str] | None:
    """Return the label and the instruction that the text starts with, or None if it is no instruction."""
    match = _INSTRUCTION.match(" ".join(rest.split()))
    if not match:
        return None
    name = match[3] or match[5]
    stems = (name, name[:-1] if name[-1] in "bwlq" else name) if name else ()
    if stems and not any(stem in _MNEMONICS or _ALIAS.fullmatch(stem) for stem in stems):
        return None
    return match[1] or "", match[2]


def symbol_in(line: str) -> tuple[str, str] | None:
    """Return the name and the tag in `bpf_prog_2e93ca9757293b1a_link1:`."""
    match = _SYMBOL.search(line)
    return (match[2] or match[4] or "", match[1] or match[3] or "") if match else None


def past_margin(line: str, margin: str) -> str:
    """Drop as many leading words from a line as another line's margin has."""
    for _ in _WORD.findall(margin):
        line = line[word.end() :] if (word := _WORD.match(line)) else ""
    return line


def _bytes(match: re.Match[str]) -> bytes:
    return bytes.fromhex(match[0].replace("0x", ""))


def _own_line_of_bytes(line: str, margin: str) -> bytes | None:
    line = past_margin(line, margin).lstrip(" \t>+-|#*/:")
    match = _BYTES.match(line)
    if not match:
        return None
    code, remark = _bytes(match), line[match.end() :].rstrip()
    if not remark:
        return code
    # A remark may start with a word such as "be", and a sentence with a number.
    first = Decoder(64, code).decode()
    is_prose = (first.is_invalid or len(code) == 1) and remark[0] == " " and remark[1].isalpha()
    return None if is_prose else code[: first.len]


def _addressed(line: str, number: int, expected: int | None) -> tuple[ListedLine, str] | None:
    """Parse a line with an address. Also return its margin, which may hold what looks like an address."""
    fallback = None
    for address in _ADDRESS.finditer(line):
        if _COMMENT.search(line, 0, address.start()):
            break
        rest, code = line[address.end() :], None
        if listed := _BYTES.match(rest):
            rest, code = rest[listed.end() :], _bytes(listed)
        result = ListedLine(number, int(address[1], 16), code, rest.strip()), line[: address.start()]
        if (code and (result[0].address == expected or len(code) > 3)) or disassembly(result[0].rest):
            return result
        fallback = fallback if code else result
    return fallback


def beside(line: ListedLine) -> int | None:
    """Return the address of another instruction that is listed on the same line."""
    other = _addressed(line.rest, 0, None)
    return other[0].address if other and other[0].is_code else None


@functools.lru_cache(1 << 8)
def _marks(margin: str) -> tuple[int, str]:
    """Return a margin's depth of quotation and its sign. gdb's `=>` and the kernel's `<3>` do not quote."""
    quotes = margin[: len(margin) - len(margin.lstrip("> \t"))]
    return quotes.count(">"), sign[1] if (sign := _SIGN.search(margin)) else ""


def _fitted(line: ListedLine, wrapped: bytes, *ends: int | None) -> ListedLine:
    """Make a line end at one of `ends`: add bytes that a mail wrapped, or drop one that began a remark."""
    if not line.code or (end := line.address + len(line.code)) in ends:
        return line
    if end + len(wrapped) in ends:
        line.code += wrapped
    elif end - 1 in ends and line.rest and not disassembly(line.rest):
        line.code = line.code[:-1]
    return line


def listed_lines(text: str, name: str) -> Iterator[ListedLine]:
    # The last line is held back, since its bytes may follow. Without bytes, it must read as an instruction.
    held: ListedLine | None = None
    margin, symbol, elided, wrapped = "", None, False, b""
    # The length that the kernel gave the function which is being read, and the next one.
    length = next_length = None
    # How many instructions in a row had no bytes. After two, what looks like bytes is something else.
    bare = 0
    for number, whole in enumerate(io.StringIO(text), 1):
        if whole.isspace():
            continue
        line = (whole := whole[:_LONGEST_LINE]).lower()
        # A title can look like an instruction, and must not take the bytes of a line with its own address.
        awaits_bytes = held and not held.code and bare < 2 and (held.is_code or not _ADDRESS.search(line))
        if given := _LENGTH.search(line):
            next_length = int(given[1])
        elif held and awaits_bytes and (code := _own_line_of_bytes(line, margin)):
            held.code = code
        elif parsed := _addressed(line, number, held.address + len(held.code or b"") if held else None):
            if held and held.is_code:
                bare = 0 if held.code or held.quoted != _marks(parsed[1])[0] else bare + 1
                yield _fitted(held, wrapped, parsed[0].address, length)
            elif held:
                symbol, elided = symbol or held.symbol, elided or held.after_elision
            if held and parsed[0].address < held.address:
                bare = 0
            if parsed[0].code and not parsed[0].address:
                length, next_length = next_length, None
            (held, margin), wrapped = parsed, b""
            held.symbol, held.after_elision, symbol, elided = symbol, elided, None, False
            held.quoted, held.sign = _marks(margin)
        elif (more := _BYTES.match(line.lstrip(" \t>"))) and held and held.code and not held.rest:
            wrapped += _bytes(more)
        else:
            symbol = symbol_in(whole) or symbol
            elided = elided or (";" not in line and bool(_ELISION.search(line)))
    if held and held.is_code:
        yield _fitted(held, wrapped, length)
        if symbol:
            raise BadInput(f"{name} is cut off: its last function has no code", COPY_AGAIN)


def lists_code(start: str) -> bool:
    """Return whether the start of a file lists an instruction."""
    parsed_lines = (_addressed(line[:_LONGEST_LINE].lower(), 0, None) for line in start.split("\n"))
    return any(parsed and parsed[0].is_code for parsed in parsed_lines)
