"""Read from a build tree where its image came from, and whether the image is out of date."""

from pathlib import Path

from tcprof_core import tools

#: These names are not compiled into the image, or are generated after it.
_SKIPPED = (".git", "Documentation", "tools", "samples", "scripts", "debian", "*.mod.c", ".*.c")
_SOURCES = ("*.c", "*.h", "*.S", "*.rs", ".config")


def provenance(build: Path, image: Path) -> dict[str, str]:
    """Return the `commit`, with "-dirty" for uncommitted changes, and a `newer_source`, where they exist."""
    # A build with O= links to its sources.
    source = (build / "source").resolve() if (build / "source").is_dir() else build
    facts = {"commit": _commit(source), "newer_source": _newer_source([source, build], image)}
    return {key: value for key, value in facts.items() if value}


def _commit(source: Path) -> str:
    git = tools.find("git")
    # Without a .git of its own, git would describe whichever repository the tree lies in.
    if git is None or not (source / ".git").exists():
        return ""
    head, changes = (
        tools.run([git, "--no-optional-locks", "-C", source, *words], timeout=120)
        for words in (["rev-parse", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
    )
    return "" if head.status or changes.status else head.text.strip() + ("-dirty" if changes.text else "")


def _newer_source(folders: list[Path], image: Path) -> str:
    def any_of(names: tuple[str, ...]) -> list[str]:
        return ["(", *[word for name in names for word in ("-o", "-name", name)][1:], ")"]

    find = tools.require("find", "tell whether a tree's image is up to date")
    tests = [*any_of(_SKIPPED), "-prune", "-o", *any_of(_SOURCES), "-newer", str(image)]
    tests += ["-printf", "%P", "-quit"]
    argv: tools.Argv = [find, "-H", *dict.fromkeys(folders), "-mindepth", "1", *tests]
    return tools.run(argv, timeout=120).text
