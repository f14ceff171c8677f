"""Fetch a Debian suite's kernel through apt, in a private state folder."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from tcprof_core import progress, tools
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels import cancel
from tcprof_kernels.fetch import package

SUITES = ("bullseye", "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
#: The list of Debian's archives that apt's own tools use. Ubuntu installs it too.
_APT_TEMPLATE = Path("/usr/share/python-apt/templates/Debian.info")
# This flavour has drivers for virtual machines only, so it is a third of the size and boots sooner.
_FLAVOUR = "cloud-amd64"
_DEADLINE_S = 1800
_MIRROR_REMEDY = "Check the network, or set TCPROF_DEBIAN_MIRROR to the URL of a Debian mirror."

Fields = dict[str, str]


def fetch(suite: str, series: str, scratch: Path, folder: Path) -> dict[str, str]:
    """Unpack a kernel, and return its provenance.

    That is the kernel of the suite's point release, or else the newest of a `series` such as "6.12",
    security updates included.
    """
    apt = _Apt(scratch, suite, with_security=bool(series))
    with progress.task(f"reading the package lists of {suite}"):
        update = apt.run("apt-get", "update")
        shown = apt.run("apt-cache", "show", f"^linux-(image|binary|modules|base)-.*{_FLAVOUR}(-unsigned)?$")
    index = [package.parse_fields(stanza) for stanza in shown.text.split("\n\n") if stanza.strip()]
    if not index:
        raise _no_lists(suite, update.stderr.decode(errors="replace"))
    parts = choose(index, suite, series)
    for part in parts:
        with progress.task(f"downloading {part['Package']}", int(part["Size"])) as advance:
            path = apt.download(part, advance)
        with progress.task(f"unpacking {part['Package']}"):
            package.unpack(path, folder, part["Package"])
        path.unlink()
    return {
        "package": parts[0]["Package"],
        "version": parts[0]["Version"],
        "package_sha256": parts[0]["SHA256"],
    }


def choose(index: list[Fields], suite: str, series: str) -> list[Fields]:
    """Choose the image package, followed by any other packages that its kernel is split into."""
    newest = {fields["Package"]: fields for fields in sorted(index, key=lambda f: _numbers(f["Version"]))}
    images = [name for name in newest if re.fullmatch(rf"linux-image-\d+\.\d+[.+].*-{_FLAVOUR}", name)]
    if series:
        names = [name for name in images if re.match(rf"{re.escape(series)}[.~-]", newest[name]["Version"])]
    else:
        names = list(package.kernel_parts(newest.get(f"linux-image-{_FLAVOUR}", {})))
        names = [name for name in names if name in images] or images
    if not names:
        offered = sorted({".".join(map(str, _numbers(newest[name]["Version"])[:2])) for name in images})
        raise BadInput(
            f"debian:{suite} has no {series} kernel".replace("  ", " "),
            f"It has: {', '.join(f'debian:{suite}/{release}' for release in offered) or 'none'}.",
        )
    name = max(names, key=lambda name: _numbers(newest[name]["Version"]))
    # The signature is of no use in a guest.
    first = newest.get(f"{name}-unsigned", newest[name])
    return [first, *(newest[part] for part in dict.fromkeys(package.kernel_parts(first)) if part in newest)]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _no_lists(suite: str, complaints: str) -> Exception:
    if "does not have a Release file" in complaints and "404" in complaints:
        return BadInput(
            f"the Debian mirror has no suite {suite}", f"Use one such as {', '.join(SUITES[:3])}."
        )
    if re.search("NO_PUBKEY|EXPKEYSIG|Missing key", complaints):
        return CannotMeasure(
            f"{keyring()} lacks the key that {suite} is signed with",
            "Upgrade debian-archive-keyring. Where the distribution's is too old, as on Ubuntu, set "
            "TCPROF_DEBIAN_KEYRING to the debian-archive-keyring.gpg of Debian's own package.",
            detail=last_lines(complaints),
        )
    return CannotMeasure(f"apt found no kernel in {suite}", _MIRROR_REMEDY, detail=last_lines(complaints))


def mirrors() -> tuple[str, str]:
    """Return the URL of Debian's archive, and that of its security archive or "" if none is known."""
    if chosen := os.environ.get("TCPROF_DEBIAN_MIRROR"):
        return chosen, ""
    apt_get = tools.require("apt-get", "fetch Debian's kernels")
    query = ["indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)"]
    rows = [line.split() for line in tools.run([apt_get, *query], timeout=60).text.splitlines()]
    sources = [(row[0], row[2]) for row in rows if len(row) == 3 and row[1] == "main"]
    # Other vendors name their suites after Debian's too, but none has "-updates" beside them.
    security = [
        uri for release, uri in sources if release.removesuffix("-security") in set(SUITES) - {release}
    ]
    updates = [uri for release, uri in sources if release.removesuffix("-updates") in set(SUITES) - {release}]
    main = updates or [uri for release, uri in sources if release in SUITES and uri.endswith("/debian/")]
    if not main and _APT_TEMPLATE.is_file():
        main = re.findall(
            r"^BaseURI: (\S+/debian/)$", _APT_TEMPLATE.read_text(errors="replace"), re.MULTILINE
        )
    if not main:
        raise CannotMeasure(
            "this system's apt sources name no Debian mirror",
            "Set TCPROF_DEBIAN_MIRROR to the URL of one, or use a mainline: kernel.",
        )
    return main[0], security[0] if security else ""


def keyring() -> Path:
    """Return the file of the keys that Debian's archive must be signed with."""
    if named := os.environ.get("TCPROF_DEBIAN_KEYRING"):
        path = Path(named).absolute()
        if not path.is_file():
            raise BadInput(f"TCPROF_DEBIAN_KEYRING names {path}, which is not a file", "Check the path.")
        if re.search(r"[\s,\]]", str(path)):
            raise BadInput(
                f"apt cannot take keys from {path}", "Move them to a path without spaces or commas."
            )
        return path
    if not _KEYRING.exists():
        raise CannotMeasure(f"{_KEYRING} is missing", tools.install_hint("debian-archive-keyring"))
    return _KEYRING


class _Apt:
    """The system's apt, with its proxies and keys but with none of its sources, state or hooks."""

    def __init__(self, folder: Path, suite: str, *, with_security: bool) -> None:
        main, security = mirrors()
        self._folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        sources = [(main, suite)]
        if with_security and security and "-" not in suite and suite not in ("sid", "unstable"):
            sources.append((security, f"{suite}-security"))
        options = f"[arch=amd64 target=Packages signed-by={keyring()}]"
        (folder / "sources.list").write_text("".join(f"deb {options} {u} {s} main\n" for u, s in sources))
        (folder / "apt.conf").write_text("#clear APT::Update;\n#clear APT::Default-Release;\n")
        settings = {
            "Dir::State": folder,
            "Dir::State::lists": folder / "lists",
            "Dir::State::status": os.devnull,
            "Dir::Cache": folder,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Etc::sourcelist": folder / "sources.list",
            "Dir::Etc::sourceparts": os.devnull,
            "Dir::Etc::preferences": os.devnull,
            "Dir::Etc::preferencesparts": os.devnull,
            "APT::Architecture": "amd64",
            "Acquire::Retries": 3,
        }
        self._options = ["-c", str(folder / "apt.conf"), *(f"-o{k}={v}" for k, v in settings.items())]

    def run(self, tool: str, *words: str, tick: Callable[[], None] = lambda: None) -> tools.Completed:
        argv = [str(tools.require(tool, "fetch Debian's kernels")), *self._options, *words]
        deadline = time.monotonic() + _DEADLINE_S
        pipe, environment = subprocess.PIPE, {**os.environ, "LC_ALL": "C"}
        options = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
        with tools.spawn(argv, cwd=self._folder, env=environment, **options) as process:
            while time.monotonic() < deadline:
                try:
                    stdout, stderr = process.communicate(timeout=cancel.POLL_S)
                except subprocess.TimeoutExpired:
                    cancel.check()
                    tick()
                else:
                    # apt-get gives the HTTP status on stdout alone.
                    return tools.Completed(tuple(argv), process.returncode, stdout, stdout[-2000:] + stderr)
        raise CannotMeasure(f"{tool} {words[0]} did not finish within {_DEADLINE_S} s", _MIRROR_REMEDY)

    def download(self, fields: Fields, advance: progress.Advance) -> Path:
        """Download a package, which apt checks against the signed index."""
        seen = 0

        def tick() -> None:
            nonlocal seen
            size = sum(entry.stat().st_size for entry in self._folder.glob("*.deb") if entry.exists())
            advance(size - seen)
            seen = size

        self.run("apt-get", "download", f"{fields['Package']}={fields['Version']}", tick=tick).check(
            _MIRROR_REMEDY
        )
        return next(self._folder.glob("*.deb"))
