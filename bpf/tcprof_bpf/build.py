"""Compiling BPF objects and native programs, once for each source and compiler."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tcprof_core import files, packages, system, tools
from tcprof_core.errors import CannotMeasure, last_lines

Arguments = Sequence[str | Path]

PROGRAMS = Path(__file__).with_name("programs")
#: The flags of the shipped recordings. Others would give other bytecode.
BPF_FLAGS = ("-O2", "-g", "-target", "bpf", "-mcpu=v1")
WARNINGS = ("-Wall", "-Wextra", "-Werror")
# asm/types.h, which clang does not look for when its target is BPF.
_MULTIARCH_HEADERS = ("-idirafter", "/usr/include/x86_64-linux-gnu")
_INTERPOSER = Path(__file__).with_name("interpose.c")
#: The newest of libbpf's functions that the runner calls. It came with libbpf 1.0.
_NEWEST_FUNCTION = "libbpf_bpf_map_type_str"
_BUILD_LIBBPF = "Build a newer one into tcprof's cache: make libbpf"
_TIMEOUT_S = 300


def compile_cached(compiler: Path, arguments: Arguments, inputs: Sequence[Path], name: str) -> Path:
    """Run a compiler, unless its output is cached. `inputs` are all the files of ours that it reads."""
    return _cached(compiler, arguments, inputs, name, lambda output: _compile(compiler, arguments, output))


def compile_bpf(source: Path, flags: Sequence[str] = ()) -> Path:
    """Compile a BPF C file, which may include the headers in `PROGRAMS`."""
    system.require_x86_linux("compiling for a live kernel")
    clang = tools.require("clang", "compile BPF programs")
    arguments: list[str | Path] = [*BPF_FLAGS, *WARNINGS, *_MULTIARCH_HEADERS, "-I", PROGRAMS, *flags]
    inputs = [source, *sorted(PROGRAMS.glob("*.h")), *_own_libbpf()]
    return compile_cached(clang, [*own_headers(), *arguments, "-c", source], inputs, f"{source.stem}.o")


def compile_with_libbpf(folder: Path, wrapped: Sequence[str], name: str) -> Path:
    """Build the program whose sources are in `folder`, linked as statically as this machine allows.

    Each call of a `wrapped` function, even from inside libbpf, goes to the program's `__wrap_` function.
    """
    system.require_x86_linux("working with BPF programs")
    compiler = tools.find("cc") or tools.require("clang", "build the runner")
    flags: list[str | Path] = ["-O2", "-D_GNU_SOURCE", *WARNINGS, *own_headers()]
    sources = sorted(folder.glob("*.c"))

    def build(output: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="tcprof-") as scratch:
            code = Path(scratch, "all.o")
            _compile(compiler, [*flags, "-r", "-nostdlib", *sources], code)
            for linkage in _linkages(wrapped):
                done = tools.run([compiler, *flags, "-s", code, *linkage, "-o", output], timeout=_TIMEOUT_S)
                if done.status == 0:
                    return
            done.check(packages.install_hint(packages.LIBBPF))

    inputs = [*sorted(folder.glob("*.[ch]")), *sorted(PROGRAMS.glob("*.h")), _INTERPOSER, *_own_libbpf()]
    return _cached(compiler, [*flags, *wrapped], inputs, name, build)


def _linkages(wrapped: Sequence[str]) -> Iterator[Arguments]:
    """Yield ways to link, best first. Fedora has no static libelf, and Arch no static libbpf either."""
    archive: Arguments = _own_libbpf() or ["-l:libbpf.a"]
    libbpf: Arguments = [*(f"-Wl,--wrap={name}" for name in wrapped), *archive, "-lelf", "-lz"]
    # Newer builds of libelf need zstd.
    yield ["-static", *libbpf, "-lzstd"]
    yield ["-static", *libbpf]
    yield libbpf
    yield [f"-DWRAPPED={''.join(f'INTERPOSE({name})' for name in wrapped)}", _INTERPOSER, "-lbpf", "-ldl"]


def _own_libbpf() -> list[Path]:
    """Find the library that `make libbpf` built, if it did."""
    return list(files.cache_root().glob("libbpf/libbpf.a"))


def own_headers() -> list[str | Path]:
    """List the compiler flags that find the headers of the libbpf that `make libbpf` built, if it did."""
    return [word for library in _own_libbpf() for word in ("-isystem", library.with_name("include"))]


def _cached(
    compiler: Path, arguments: Arguments, inputs: Sequence[Path], name: str, build: Callable[[Path], None]
) -> Path:
    status = compiler.resolve().stat()
    words = [word.name if isinstance(word, Path) else word for word in arguments]
    digest = hashlib.sha256(repr((compiler.resolve(), status.st_size, status.st_mtime_ns, words)).encode())
    for path in inputs:
        digest.update(path.read_bytes())
    target = files.cache_dir("build") / f"{digest.hexdigest()[:16]}-{name}"
    if not target.exists():
        with files.replacing(target) as scratch:
            build(scratch)
    return target


def _compile(compiler: Path, arguments: Arguments, output: Path) -> None:
    done = tools.run([compiler, *arguments, "-o", output], timeout=_TIMEOUT_S)
    if done.status:
        _check_libbpf(compiler)
        done.check("Try another compiler, named in TCPROF_CC or TCPROF_CLANG.")


def _check_libbpf(compiler: Path) -> None:
    argv: Arguments = [compiler, *own_headers(), "-E", "-include", "bpf/libbpf.h", "-x", "c", os.devnull]
    header = tools.run(argv, timeout=_TIMEOUT_S)
    if header.status:
        remedy = packages.install_hint(packages.LIBBPF)
        raise CannotMeasure("libbpf's headers were not found", remedy, detail=last_lines(header.stderr, 3))
    if _NEWEST_FUNCTION not in header.text:
        raise CannotMeasure(
            f"this libbpf is too old: it lacks {_NEWEST_FUNCTION}, of libbpf 1.0", _BUILD_LIBBPF
        )
