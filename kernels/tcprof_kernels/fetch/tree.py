"""What a build tree says of the image in it."""

from pathlib import Path

from tcprof_core import tools

#: What is not compiled into the image, or is generated after it.
_SKIPPED = (".git", "Documentation", "tools", "samples", "scripts", "debian", "*.mod.c", ".*.c")
_SOURCES = ("*.c", "*.h", "*.S", "*.rs", ".config")


def provenance(build: Path, image: Path) -> dict[str, str]:
    """`commit`, with "-dirty" for uncommitted changes, and `newer_source`, where there are such."""
    # A build with O= links to its sources.
    source = (build / "source").resolve() if (build / "source").is_dir() else build
    found = {"commit": _commit(source), "newer_source": _newer_source([source, build], image)}
    return {key: value for key, value in found.items() if value}


def _commit(source: Path) -> str:
    git = tools.find("git")
    # Without a .git of its own, git would describe whichever repository the tree lies in.
    if git is None or not (source / ".git").exists():
        return ""
    head, changes = (
        tools.run([git, "--no-optional-locks", "-C", source, *words], timeout=120)
        for words in (["rev-parse", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
    )
    return "" if head.status or changes.status else head.text.strip() + "-dirty" * bool(changes.text)


def _newer_source(folders: list[Path], image: Path) -> str:
    def any_of(names: tuple[str, ...]) -> list[str]:
        return ["(", *[word for name in names for word in ("-o", "-name", name)][1:], ")"]

    find = tools.require("find", "tell whether a tree's image is up to date")
    tests = [*any_of(_SKIPPED), "-prune", "-o", *any_of(_SOURCES), "-newer", str(image)]
    argv: tools.Argv = [
        find,
        "-H",
        *dict.fromkeys(folders),
        "-mindepth",
        "1",
        *tests,
        "-printf",
        "%P",
        "-quit",
    ]
    return tools.run(argv, timeout=120).text
