"""Read a denylist: take each line's networks and ranges, whatever else the line holds."""

import csv
import io
import re
import socket
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from tcprof_core import files
from tcprof_core.errors import BadInput
from tcprof_profile.rig.cidr_columns import Columns, Entry, Numbered, Pair
from tcprof_profile.rig.denylist import Cidr, Denylist, covering, dotted, pack

SIZE_LIMIT = 128 * files.MIB
#: The capacity of the trie in egress.bpf.c.
MOST_CIDRS = 1 << 22

_QUAD = r"\d{1,4}+(?:\.\d{1,4}+){3}"
_START = r"(?<![\w.@])"
_GAP = r"""[ \t,;|"']"""
#: The commonest lines need none of the rules below: a host, or a CIDR with numbers or a remark after it.
_PLAIN = re.compile(r"([1-9][0-9.]{6,14})(?:/(3[0-2]|[12]?[0-9])(?:,[\d,]*+| ++[#;] [A-Za-z].*)?)?\n?")
#: Other ways to write a dot, a slash and a dash: defanged, escaped in JSON, and from a word processor.
_SPELLINGS = {"[.]": ".", "\\/": "/", "\xa0": " ", "\ufeff": "", "\u200b": ""} | dict.fromkeys(
    "\u2010\u2011\u2013\u2014\u2212", "-"
)
# "start": "192.0.2.0", "end": "192.0.2.99"     addr=192.0.2.0 len=24     on one line or on two
_KEYED = re.compile(
    rf"""(?P<first>{_START}{_QUAD})[\s,"']{{1,80}}+(?:set )?(?:ip|range|net|subnet)?_?(?:"""
    rf"""(?:end|last|to|stop)[_-]?(?:ip|addr|address)?["']?[ :=]++["']?(?P<last>{_QUAD})|"""
    rf"""(?:(?:prefix|mask)_?)?(?:len|length|prefix|mask|cidr|bits)["']?[ :=]++["']?"""
    rf"""(?P<length>(?=255\.){_QUAD}|\d\d?(?![\w.])))""",
    re.IGNORECASE,
)
#: An array or object of JSON that holds no other, with the key before it if that makes it a range.
_INNERMOST = re.compile(r'(?P<range>"range": *)?[\[{](?=\s*")[^\[\]{}#]{1,2000}+[\]}]')
_QUOTED_HOST = re.compile(rf'"({_QUAD})"')
_LENGTH_NAME = r"(?:prefix|(?:net|subnet)?[ _]?mask|cidr)[ _]?(?:len|length|bits)?"
_LENGTH_KEY = re.compile(rf'"{_LENGTH_NAME}": *"?(\d\d?|255\.[\d.]++)(?![\w.])', re.IGNORECASE)
#: IP2Location and Tor write a range as two whole numbers, before its country.
_NUMERIC_RANGE = re.compile(r'"?(\d{1,10})"?,"?(\d{8,10})"?,"?(?:[A-Z]{2}|-|\?\?)"?(?:,|$)')
_DELIMITER = re.compile(r"[,;|\t]")
_AS_VALUE = re.compile(rf"""[:=] *["']{_QUAD}["']""")
_END_FIRST = re.compile(rf'"(ip|range)?_?(end|last|to|stop|high)_?(ip|addr|address)?": *"{_QUAD}"', re.I)
#: A comment, a shell's prompt, the fence of a Markdown block, or the range that an ipset may hold.
_NO_ENTRY = re.compile(
    r"""\s*(["']?(#|;(?!;*["\d])|//)|```|create \S+ bitmap:|([^\s@]*@\S+[$#%]|[$%]|PS .*>)(\s|$))"""
)
_COMMENT = re.compile(
    rf"""comment[ =>]"[^"]*"|/\*[ ].{{0,256}}?\*/|"""
    rf"""(?P<text>"[^"]*"|://|(?<=[A-Za-z] )#\d++(?!\.))|(?:#|//|\s;(?!\s*"?{_QUAD})).*"""
)
_REMARK = re.compile(r"""^(\s*[\d./]++);\s(?!\s*"?\d).*""")
#: Addresses that are not entries: a route's gateway and source, and a browser's version.
_UNLISTED_ADDRESS = re.compile(
    rf"(?:(?P<route>\bip route {_QUAD} {_QUAD}) |\b(?:via|gw|link src) |\b(?:Chrome|Edg|OPR)/)"
    rf"{_QUAD}"
)
_ENTRY = re.compile(
    rf"""(?P<url>\b[a-z]++://)?{_START}(?P<first>\d{{1,4}}+(?:\.(?:\d{{1,4}}+|[*x])){{3}})(?!\w|\.\w)(?:
        [ \t]*+/[ \t]*+(?P<length>[\w.]*\w|)
      | {_GAP}++/(?P<column>\d\d?)(?![\w./])
      | [ \t"]*+(?:-|\.\.|~|to\b)[ \t"]*+(?P<last>\d++\.[\d.]*\d)
      | (?:-|[ ]-[ ](?=\d++$))(?P<octet>\d{{1,3}}+)(?![\w-])
      | {_GAP}++(?P<mask>(?:255|0)(?:\.\d{{1,3}}+){{3}})
      | (?={_GAP}++(?P<number>\d{{1,10}}+)(?:{_GAP}|$))
    )?""",
    re.VERBOSE,
)
_CUT_SHORT = re.compile(rf"{_START}(\d{{1,3}}\.){{2}}\d{{1,3}}\.?/\d|^\s*(\d{{1,3}}\.){{2}}\d{{1,3}}\.?$")
_IPV6 = re.compile(r"(?<![\w:])[0-9a-f]{0,4}+(?::[0-9a-f]{0,4}+){2,7}+(?![\w.])", re.IGNORECASE)
_LETS_THROUGH = re.compile(
    rf"^\W*!|^@@|^[\d./]+\s+(?-i:OK|DUNNO)\b|\b(allow|permit|require ip)\b(?!.*\w:\d).*\d\.\d"
    rf"|^\s*pass\b|-j (accept|return)\b"
    rf"|(?-i:\bACCEPT\b)|^\s*accept\b|\d.*\b(accept|nomatch)\b{_GAP}*$|[,;\t]\"?(allow|permit)\"?([,;\t]|$)",
    re.IGNORECASE,
)
#: A line without any of these words can match neither `_LETS_THROUGH` nor `_EXCEPTION`.
_HINT = re.compile("!|@@|ok|dunno|allow|permit|require|pass|accept|return|nomatch|except|excluding|but not")
_EXCEPTION = re.compile(
    r"(\b(except|excluding|but not)\b|(?<!\w)!=?)[\s{\[\":]*(-[-\w]+ )?\d+\.\d|^\W*except\W*$", re.I
)
_RANGE_HEADING = re.compile(
    r"(start|first|from|begin|low)[ _]?(ip|addr|address)?\"?[,;|\t] ?\"?"
    r"(ip|range)?[ _]?(end|last|to|stop|high)(?![ _]?(seen|time|date))",
    re.IGNORECASE,
)
_RECORD = re.compile(r"[^\]}]*[\]}]?")
#: Lines longer than this are whole documents, in which a word says nothing of any one entry.
_LONGEST_RULE = 1000
_REMEDY = "Write CIDRs or addresses, such as 203.0.113.0/24 or 192.0.2.7, and put # before anything else."


def _address(text: str) -> int:
    # An address padded throughout, as in ipfilter.dat, is decimal. Any other leading zero may mean octal.
    if len(text) == len("000.000.000.000"):
        return int.from_bytes(bytes(map(int, text.split("."))))
    return int.from_bytes(socket.inet_pton(socket.AF_INET, text))


def _is_ipv6(word: str) -> bool:
    try:
        IPv6Network(word)
    except ValueError:
        return False
    return True


def _cells(line: str) -> list[str]:
    first = _DELIMITER.search(line)
    rows = csv.reader(
        [line[:_LONGEST_RULE].replace("\r", " ")], delimiter=first[0] if first else ",", skipinitialspace=True
    )
    return [cell.strip() for cell in next(rows)]


def _joined(match: re.Match[str]) -> str:
    rest = f"-{match['last']}" if match["last"] else f"/{match['length']}"
    return match["first"] + rest + "\n" * match[0].count("\n")


def _pair_on_one_line(match: re.Match[str]) -> str:
    """Put a JSON object's addresses on one line, so that indentation and key order do not matter."""
    text, hosts = match[0], list(_QUOTED_HOST.finditer(match[0]))
    if len(hosts) == 1 and (length := _LENGTH_KEY.search(text)) and "/" not in text:
        return text.replace(hosts[0][0], f'"{hosts[0][1]}/{length[1]}"')
    if len(hosts) != 2:
        return text
    first, second = hosts[0][1], hosts[1][1]
    if _END_FIRST.search(text, 0, hosts[0].end()):
        return f"{second}-{first}" + "\n" * text.count("\n")
    return (f"{first}-{second}" if match["range"] else text.replace("\n", " ")) + "\n" * text.count("\n")


class _ListReader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.columns = Columns(name)
        self.widened = self.ipv6 = self.unsized = 0
        #: The numbers of the lines that were left out, by reason.
        self.skipped: dict[str, list[int]] = {}
        self.braces = self.brackets = 0
        #: The columns that a heading calls a prefix length or a mask, and a range's number of addresses.
        self.length_column: int | None = None
        self.count_column: int | None = None

    def add_network(self, address: int, length: int) -> None:
        self.entries.append(cidr := pack(address, length))
        self.widened += cidr >> 8 != address

    # 192.0.2.0/24 ; SBL256894
    # -A INPUT -s 203.0.113.0/255.255.255.0 -j DROP
    # Lab 7, second floor:198.51.100.32-198.51.100.47
    def add_line(self, number: int, line: str) -> None:
        """Add a line's entries. Raise ValueError or OSError for a line that could be misread."""
        if plain := _PLAIN.fullmatch(line):
            self.add_network(_address(plain[1]), int(plain[2] or 32))
            return
        if _NO_ENTRY.match(line):
            self.add_heading(line)
            return
        text = _REMARK.sub(r"\1", _COMMENT.sub(lambda comment: comment["text"] or "", line.rstrip()))
        text = self.by_heading(_UNLISTED_ADDRESS.sub(lambda route: route["route"] or "", text))
        if (ends := _NUMERIC_RANGE.match(text)) and int(ends[1]) <= int(ends[2]) < 1 << 32:
            self.entries += covering(int(ends[1]), int(ends[2]))
            return
        hint = _HINT.search(text.lower())
        is_rule = hint and len(text) < _LONGEST_RULE
        if is_rule and _LETS_THROUGH.search(text) and _ENTRY.search(text):
            self.skipped.setdefault("they let addresses through", []).append(number)
            return
        if hint and _EXCEPTION.search(text):
            raise BadInput(
                f"{self.name}, line {number}: {line.strip()[:60]!r} is not a CIDR, but an exception to one",
                "A list can hold no exception. Write the networks that are left.",
            )
        before = len(self.entries), self.ipv6
        self.ipv6 += sum(map(_is_ipv6, _IPV6.findall(text))) if ":" in text else 0
        for record in filter(None, _RECORD.findall(text)):
            self.braces += record.count("{")
            self.brackets += record.count("[")
            self.add_record(number, record)
            self.braces -= record.endswith("}") and self.braces > 0
            self.brackets -= record.endswith("]") and self.brackets > 0
        if before == (len(self.entries), self.ipv6) and any(map(str.isalnum, text)):
            self.add_heading(text)
            self.skipped.setdefault("they hold no address", []).append(number)

    def add_heading(self, line: str) -> None:
        if not self.entries:
            self.columns.has_range_heading |= bool(_RANGE_HEADING.search(line[:_LONGEST_RULE]))
            for index, name in enumerate(cells := _cells(line.lstrip("#").lower())):
                if len(cells) > 1 and re.fullmatch(_LENGTH_NAME, name):
                    self.length_column = index
                elif name in ("count", "size", "addresses") and cells[0].startswith(("start", "first")):
                    self.count_column = index

    def by_heading(self, text: str) -> str:
        """Join a row's one address to its length or count, from the column that the heading named."""
        column = self.count_column if self.length_column is None else self.length_column
        if column is None or len(cells := _cells(text)) < 2:
            return text
        size = cells.pop(column).removeprefix("/") if column < len(cells) else "missing"
        hosts = [cell for cell in cells if re.fullmatch(_QUAD, cell)]
        self.unsized += len(hosts) == 1 and not size
        # A column headed "prefix" may hold whole networks.
        if len(hosts) != 1 or not size or re.match(rf"(?!255\.){_QUAD}", size):
            return text
        size = size if size.startswith("255.") else str(int(size.removesuffix(".0")))
        last = self.length_column is None and dotted(min(_address(hosts[0]) + int(size), 1 << 32) - 1)
        cells[cells.index(hosts[0])] += f"-{last}" if last else f"/{size}"
        return ",".join(cells)

    def add_record(self, number: int, text: str) -> None:
        matches = list(_ENTRY.finditer(text))
        if _CUT_SHORT.search(text) and not any(match["url"] for match in matches):
            raise ValueError("too few numbers")
        # In a firewall's rule, 0.0.0.0/0 is the other side.
        matches = [match for match in matches if match[0] != "0.0.0.0/0" or len(matches) == 1]
        hosts = [
            match for match in matches if match[0] == match["first"] and match[0].replace(".", "").isdigit()
        ]
        if any(host[0].startswith("255.255.") and host[0] != "255.255.255.255" for host in hosts):
            raise ValueError("a mask apart from its address")
        # nftables prints a set's elements two to a line, and a flat array is a list whatever its length.
        listed = (self.brackets == 1 or (self.braces and not self.brackets)) and not _AS_VALUE.search(text)
        self.columns.lists_hosts |= len(hosts) > 2
        if len(hosts) == 2 and not listed:
            first, second = (_address(host[0]) for host in hosts)
            self.entries.append(Pair(number, first, second, labelled=any(map(str.isalpha, text))))
            matches = [match for match in matches if match not in hosts]
        for entry in matches:
            self.add_entry(number, entry)

    def add_entry(self, number: int, entry: re.Match[str]) -> None:
        text = entry["first"].replace("x", "*")
        if "*" in text:
            if not re.fullmatch(r"[\d.]+(\.[*x])+", entry[0]):
                raise ValueError("a wildcard before a number")
            self.add_network(_address(text.replace("*", "0")), 32 - 8 * text.count("*"))
            return
        first, mask = _address(text), entry["mask"]
        if entry["url"]:
            self.add_network(first, 32)
        elif last := entry["last"] or (entry["octet"] and f"{text.rpartition('.')[0]}.{entry['octet']}"):
            self.entries += covering(first, _address(last))
        elif mask == "255.255.255.255" and first >> 28 >= 0xE:
            # The last row of a table of ranges.
            self.entries += covering(first, _address(mask))
        elif mask or entry["column"] or entry["length"] is not None:
            # An access list's wildcard of zeros is one host.
            length = "32" if mask == "0.0.0.0" else mask or entry["column"] or entry["length"]
            self.add_network(first, IPv4Network(f"0.0.0.0/{length}").prefixlen)
        elif entry["number"] and entry.string.endswith("ipv4|", 0, entry.start()):
            # The registries' delegation files count addresses.
            self.entries += covering(first, first + int(entry["number"]) - 1)
        elif entry["number"] and int(entry["number"]) <= 32:
            self.entries.append(Numbered(number, first, int(entry["number"])))
        elif first:
            self.add_network(first, 32)

    def notes(self, repeated: int) -> Iterator[str]:
        if repeated:
            yield f"duplicates left out: {repeated:,}"
        if self.widened:
            yield f"CIDRs whose host bits were cleared: {self.widened:,}"
        if self.unsized:
            yield f"rows with no length or count, each taken as one host: {self.unsized:,}"
        if self.ipv6:
            yield f"IPv6 entries left out, because the rig is IPv4: {self.ipv6:,}"
        for reason, lines in self.skipped.items():
            yield f"lines left out because {reason}: {len(lines):,}, the first being line {lines[0]}"
        yield from self.columns.readings


def parse(text: str, name: str) -> tuple[Denylist, list[str]]:
    """Parse a list, and return it with notes for the user. `name` is what messages call the file."""
    if "\0" in text:
        raise BadInput(f"{name} is not text", "Unpack an archive, and export a database as CSV.")
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    reader = _ListReader(name)
    too_many = BadInput(f"{name} holds over {MOST_CIDRS:,} CIDRs", "Use a shorter list.")
    for number, line in enumerate(
        io.StringIO(_KEYED.sub(_joined, _INNERMOST.sub(_pair_on_one_line, text))), 1
    ):
        try:
            reader.add_line(number, line)
        except (ValueError, OSError) as error:
            raise BadInput(f"{name}, line {number}: {line.strip()[:60]!r} is not a CIDR", _REMEDY) from error
        if len(reader.entries) > SIZE_LIMIT // len("1.1.1.1 "):
            raise too_many
    cidrs: dict[Cidr, None] = {}
    count = 0
    for cidr in reader.columns.cidrs(reader.entries):
        cidrs[cidr] = None
        count += 1
        if len(cidrs) > MOST_CIDRS:
            raise too_many
    notes = list(reader.notes(count - len(cidrs)))
    if not cidrs:
        raise BadInput(f"{name} holds no IPv4 CIDR", _REMEDY, detail="\n".join(notes))
    return Denylist(list(cidrs)), [f"{name}: {note}" for note in notes]


def read(path: Path) -> tuple[Denylist, list[str]]:
    return parse(files.read_text(path, limit=SIZE_LIMIT), str(path))
