"""The code of a listing without bytes.

GNU as turns each distinct text into an instruction. The JIT does not always use the shortest encoding,
so iced-x86 then finds one that fills the room up to the next address. Only the longer encodings that JITs
do use are tried: with any other, a line that is missing from the listing would go unnoticed.
"""

import io
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile
from iced_x86 import Code, Decoder, Encoder, Instruction, Mnemonic, OpKind, Register, RegisterExt

from tcprof_core import tools
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_jit.image.listed import BRANCH, PREFIXES, ListedLine, disassembly
from tcprof_jit.x86.decode import ADDRESS_MASK, ENDS_FLOW

_WITH_OPCODES = "Copy it again, or add `opcodes`: bpftool prog dump jited id ID opcodes"
_BRANCH = re.compile(rf"((?:{PREFIXES} )*){BRANCH}")
_NOP = re.compile(rf"(?:{PREFIXES} )*(?:nop|xchg %?ax, ?%?ax$)")
#: The kernel's nops by length, from arch/x86/include/asm/nops.h.
_NOPS = "90 6690 0f1f00 0f1f4000 0f1f440000 660f1f440000 0f1f8000000000 0f1f840000000000"
#: The room that each text is assembled into.
_CELL = 16
#: An assembler's shorter form for the accumulator or a small number, and the general one: ADD_EAX_IMM32.
_SHORTER = re.compile(r"_(?:E(?P<eax>AX)|R(?P<rax>AX)|RM32|RM64)_IMM(?:8|32)$")
_CODE_NAMES = {getattr(Code, name): name for name in dir(Code) if name.isupper()}
_KERNEL_HALF = 1 << 63
_PATCH_POINT = 5
#: The most bases to try, which is a short branch's reach. More would be quadratic, and settle nothing.
_MOST_BASES = 256


@dataclass(slots=True)
class _Placed:
    number: int
    address: int
    #: The distance to the next address. None for a function's last instruction.
    size: int | None
    text: str
    #: A branch's target, as it is listed. Its `text` then branches to itself.
    target: int | None = None


def reconstruct(functions: Sequence[Sequence[ListedLine]], name: str) -> list[tuple[bytes, list[str]]]:
    """Assemble each function's listing. Return its code, and warnings about what is uncertain in it."""
    placed = [list(_placed(lines, name)) for lines in functions]
    assembled = _assemble({entry.text: entry.number for f in reversed(placed) for entry in reversed(f)}, name)
    called = {entry.target for f in placed for entry in f if entry.text.endswith("call .")}
    forms: dict[str, list[bytes]] = {}
    results = []
    for function in placed:
        base, warnings = _base(function, assembled, called, name)
        code = bytearray()
        for entry in function:
            instruction = assembled[entry.text]
            if entry.target is not None:
                encodings = list(_branches(instruction, entry, base))
            elif not (encodings := forms.get(entry.text, [])):
                encodings = forms[entry.text] = list(_encodings(instruction))
            code += _fitting(encodings, entry, name)
        results.append((bytes(code), warnings))
    return results


def _placed(lines: Sequence[ListedLine], name: str) -> Iterator[_Placed]:
    parsed = [disassembly(line.rest) or ("", "") for line in lines]
    labels = {label: line.address for line, (label, _) in zip(lines, parsed, strict=True) if label}
    prefixes, start = "", None
    for line, following, (_, text) in itertools.zip_longest(lines, lines[1:], parsed):
        start = line.address if start is None else start
        # LLVM lists `lock` as an instruction of its own.
        if following and re.fullmatch(PREFIXES, text):
            prefixes += f"{text} "
            continue
        entry = _Placed(line.number, start, following.address - start if following else None, prefixes + text)
        prefixes, start = "", None
        if _NOP.match(entry.text):
            entry.text = "nop"
        elif branch := _BRANCH.fullmatch(entry.text):
            if "l" in branch[3] and branch[3] not in labels:
                raise BadInput(f"{name} is cut off: line {line.number} branches to no label", _WITH_OPCODES)
            entry.target = labels[branch[3]] if branch[3] in labels else int(branch[3], 16)
            entry.text = f"{branch[1]}{re.sub('(?<=call|.jmp)q', '', ' ' + branch[2]).strip()} ."
        yield entry


def _assemble(numbers: dict[str, int], name: str) -> dict[str, Instruction]:
    """Assemble each text, given with its first line's number. None can hold a directive or a symbol."""
    assembler = tools.require("as", f"reconstruct the code of {name}, which lists no bytes")
    texts = sorted(numbers, key=numbers.__getitem__)
    source = "".join(
        f".{'att_syntax' if re.search('[%$]|^[^ ]+$', text) else 'intel_syntax noprefix'}; "
        f"{text}; .balign {_CELL}\n"
        for text in texts
    )
    with tempfile.TemporaryDirectory(prefix="tcprof-") as folder:
        output = Path(folder, "listing.o")
        argv: tools.Argv = [assembler, "--64", "--fatal-warnings", "-o", output]
        done = tools.run(argv, stdin=source.encode(), timeout=300, env={"LC_ALL": "C"})
        if refused := re.search(r":(\d+): (?:Error|Warning): (.*)", done.stderr.decode(errors="replace")):
            text = texts[int(refused[1]) - 1]
            raise BadInput(
                f"`{text}` on line {numbers[text]} of {name} does not assemble: {refused[2]}",
                _WITH_OPCODES,
            )
        if done.status:
            raise CannotMeasure(
                f"{assembler} cannot assemble x86-64, which is needed because {name} lists no bytes",
                "Set TCPROF_AS to GNU as for x86-64, such as x86_64-linux-gnu-as.",
                detail=last_lines(done.stderr),
            )
        sections = ELFFile(io.BytesIO(output.read_bytes())).iter_sections()
        code = next(section.data() for section in sections if section.name == ".text")
    return {text: Decoder(64, code[i * _CELL : (i + 1) * _CELL]).decode() for i, text in enumerate(texts)}


def _encoded(instruction: Instruction, address: int) -> Iterator[bytes]:
    """Yield the instruction's encoding at this address, if it has one there."""
    encoder = Encoder(64)
    with suppress(ValueError):
        encoder.encode(instruction, address)
        yield bytes(encoder.take_buffer())


def _encodings(shortest: Instruction) -> Iterator[bytes]:
    if shortest.mnemonic == Mnemonic.NOP:
        yield from map(bytes.fromhex, _NOPS.split())
        return
    for instruction in (shortest, *_general_form(shortest)):
        # A displacement from rip stays as it is listed, if the instruction stays where it was decoded.
        yield from _encoded(instruction, 0)
        if instruction.memory_base in (Register.NONE, Register.RIP):
            continue
        # The JIT always has a displacement, which LLVM does not show if it is 0. That of its own
        # accesses to the frame, such as the call counter's, has four bytes.
        registers = {RegisterExt.full_register(instruction.op_register(i)) for i in range(2)}
        own = instruction.memory_base == Register.RBP and (
            registers <= {Register.RAX, Register.NONE} or instruction.memory_displacement < 1 << 31
        )
        for size in (1, 8) if own or instruction.memory_index != Register.NONE else (1,):
            wider = instruction.copy()
            wider.memory_displ_size = size
            yield from _encoded(wider, 0)


def _general_form(instruction: Instruction) -> Iterator[Instruction]:
    """Yield the form with a 32-bit immediate and a ModRM byte, where the JIT prefers it to a shorter one."""
    name = _CODE_NAMES[instruction.code]
    if not (shorter := _SHORTER.search(name)):
        return
    frame = instruction.op0_register in (Register.RSP, Register.RBP)
    if not (shorter["eax"] or shorter["rax"] or frame or instruction.mnemonic == Mnemonic.MOV):
        return
    width = 8 * RegisterExt.size(instruction.op0_register)
    if (code := getattr(Code, f"{name[: shorter.start()]}_RM{width}_IMM32", None)) is not None:
        value = instruction.immediate(1) & 0xFFFF_FFFF
        yield Instruction.create_reg_i32(code, instruction.op0_register, value - (value >> 31 << 32))


def _branches(instruction: Instruction, entry: _Placed, base: int) -> Iterator[bytes]:
    if instruction.op0_kind != OpKind.NEAR_BRANCH64:
        return
    branch = instruction.copy()
    branch.near_branch64 = (entry.target or 0) & ADDRESS_MASK
    address = base + entry.address
    short = list(_encoded(branch, address))
    # A jump of five bytes may be a patch point. A conditional one is long only when it must be, or nearly.
    is_close = -120 < (entry.target or 0) - address < 120
    if not (entry.size is None and not is_close):
        yield from short
    if not (branch.is_jcc_short and is_close):
        branch.as_near_branch()
        yield from _encoded(branch, address)


def _fitting(encodings: Sequence[bytes], entry: _Placed, name: str) -> bytes:
    for code in encodings:
        if entry.size in (None, len(code)):
            return code
    text = entry.text if entry.target is None else f"{entry.text[:-1]}{entry.target:#x}"
    sizes = " or ".join(map(str, sorted({len(code) for code in encodings})))
    problem = f"takes {sizes} bytes, but the next address is {entry.size} further on"
    raise BadInput(
        f"{name} is cut off or corrupt: `{text}` on line {entry.number} "
        + (problem if encodings else "cannot reach its target"),
        _WITH_OPCODES,
    )


def _base(
    function: Sequence[_Placed], assembled: dict[str, Instruction], called: set[int | None], name: str
) -> tuple[int, list[str]]:
    """Find what to add to the listed addresses to get those that the branches use, with any warnings.

    bpftool lists offsets, but in newer versions its branches name kernel addresses. The function is then
    where every branch that must stay within it lands on an instruction.
    """
    local = [
        (entry, entry.target)
        for entry in function
        if entry.target is not None and (assembled[entry.text].is_jcc_short or entry.size == 2)
    ]
    if not local or function[0].address >= _KERNEL_HALF or any(t < _KERNEL_HALF for _, t in local):
        return 0, []
    starts = {entry.address for entry in function}

    def lands(entry: _Placed, offset: int) -> bool:
        return offset in starts and (entry.size != 2 or -128 <= offset - entry.address - 2 < 128)

    # A short branch leaves the fewest places to try.
    first, target = min(local, key=lambda pair: pair[0].size or 0)
    bases = [target - start for start in starts if lands(first, start)]
    bases = [base for base in bases if all(lands(entry, to - base) for entry, to in local)]
    bases = [base for base in bases if base in called] or bases
    where = f"the function on line {function[0].number}"
    if not bases:
        raise BadInput(f"{name} is cut off or corrupt: the branches of {where} miss it", _WITH_OPCODES)
    if len(bases) == 1:
        return bases[0], []
    if len(bases) > _MOST_BASES or len(live := _without_dead_code(function, assembled, bases)) != 1:
        raise BadInput(
            f"{name} lists no bytes, and does not say where {where} starts, "
            "so its branches could lead to several places",
            _WITH_OPCODES,
        )
    return live[0], [
        f"The branches of {where} fit {len(bases)} start addresses. The one that leaves no dead code "
        "was taken, so a wrong branch offset might not show."
    ]


def _without_dead_code(
    function: Sequence[_Placed], assembled: dict[str, Instruction], bases: Sequence[int]
) -> list[int]:
    """Keep the bases that leave no dead code, as the verifier does: what follows a jump is a target.

    An empty slot is the exception: a jump passes over the site's end, up to the nop of its patch point.
    """
    steps = list(itertools.pairwise(function))
    ends = [
        (entry, following.address)
        for entry, following in steps
        if following.text != "int3"
        and (assembled[entry.text].flow_control in ENDS_FLOW or entry.text == "int3")
    ]
    past_patch_point = {
        entry.address + _PATCH_POINT
        for before, entry in steps
        if (entry.text, entry.size) == ("nop", _PATCH_POINT) and re.search("^pop|rbp|rsp", before.text)
    }
    reached = {
        base: {entry.target - base for entry in function if entry.target is not None} for base in bases
    }

    def is_live(base: int) -> bool:
        leads = [(entry, after, (entry.target or 0) - base) for entry, after in ends]
        return all(
            to != after
            and (after in reached[base] or (entry.size == _PATCH_POINT and to in past_patch_point))
            for entry, after, to in leads
        )

    live = list(filter(is_live, bases))
    # Before 5.10 there is no such jump, and the checks of a site lead past its nop.
    return live if len(live) < 2 else [base for base in live if reached[base] & past_patch_point]
