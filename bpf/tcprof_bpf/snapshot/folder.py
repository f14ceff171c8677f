"""A snapshot's folder. It is private from the start, and gets its name only once it is whole."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tcprof_core import files, keeping
from tcprof_core.errors import BadInput

SETUP = "setup.toml"
_FIRST_LINE = "# A snapshot by tcprof. It holds real addresses and payloads."


class Draft:
    """A folder that is being written, and that is to become `destination`."""

    def __init__(self, scratch: Path, destination: Path) -> None:
        self.destination = destination
        self._scratch = scratch
        self._taken: set[str] = set()

    def write(self, name: str, pieces: Iterable[bytes]) -> str:
        """Write a new file, and return its name, which gets a number if it is taken."""
        path, number = self._scratch / name, 1
        # A laptop's disk may not tell capitals from small letters.
        while str(path).lower() in self._taken:
            number += 1
            path = (self._scratch / name).parent / str(number) / path.name
        self._taken.add(str(path).lower())
        with _writing(self.destination):
            for parent in reversed(path.relative_to(self._scratch).parents):
                (self._scratch / parent).mkdir(mode=0o700, exist_ok=True)
            path.touch(0o600)
            with path.open("wb") as stream:
                stream.writelines(pieces)
                stream.flush()
                os.fsync(stream.fileno())
        return str(path.relative_to(self._scratch))

    def write_setup(self, options: Mapping[str, Any], remarks: Iterable[str]) -> None:
        """Write the setup file. An option whose value is a mapping becomes a table."""
        lines = [_FIRST_LINE, *(f"# {re.sub(r'[^ -~]', '?', remark)}" for remark in remarks), ""]
        given = {key: value for key, value in options.items() if value}
        lines += [f"{key} = {_toml(value)}" for key, value in given.items() if not isinstance(value, dict)]
        for key, table in given.items():
            if isinstance(table, dict):
                lines += ["", f"[{key}]", *(f"{_toml_key(name)} = {_toml(table[name])}" for name in table)]
        self.write(SETUP, ["\n".join([*lines, ""]).encode(errors="replace")])


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)


def _toml(value: Any) -> str:
    """Spell a value in TOML. A struct goes in as JSON text, and so does a number beyond TOML's 64 bits."""
    fits = isinstance(value, int) and abs(value) < 1 << 63
    if fits or isinstance(value, str) or (isinstance(value, list) and all(isinstance(x, str) for x in value)):
        return json.dumps(value, ensure_ascii=False)
    text = json.dumps(value)
    return _toml(text) if "'" in text else f"'{text}'"


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {destination}: {error.strerror}", "Choose another path.") from error


def _check_free(destination: Path, overwrite: bool) -> None:
    if not os.path.lexists(destination) or (destination.is_dir() and not any(destination.iterdir())):
        return
    setup = destination / SETUP
    if not (setup.is_file() and files.head(setup, len(_FIRST_LINE)) == _FIRST_LINE.encode()):
        raise BadInput(f"{destination} already exists, and is not a snapshot", "Name a new folder.")
    if not overwrite:
        raise BadInput(f"{destination} already exists", "Name a new folder, or add --force to replace it.")


@contextmanager
def building(destination: Path, *, overwrite: bool) -> Iterator[Draft]:
    """Yield a draft, which takes the place of `destination` if the block succeeds and is removed if not."""
    target = Path(os.path.realpath(destination))
    with _writing(destination):
        _check_free(destination, overwrite)
        target.parent.mkdir(parents=True, exist_ok=True)
        holder = Path(tempfile.mkdtemp(".part", f".{target.name[:50]}.", target.parent))
    try:
        with _writing(destination):
            (holder / "new").mkdir(mode=0o700)
        yield Draft(holder / "new", destination)
        with keeping.uninterrupted(), _writing(destination):
            _check_free(destination, overwrite)
            _give_to_sudo_user(holder / "new")
            if target.exists():
                target.rename(holder / "old")
            (holder / "new").rename(target)
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def _give_to_sudo_user(folder: Path) -> None:
    """Make the user who ran sudo the owner, since the next command needs no privilege."""
    user, group = (os.environ.get(name, "") for name in ("SUDO_UID", "SUDO_GID"))
    if os.geteuid() == 0 and user.isdecimal() and group.isdecimal():
        for path in (*folder.rglob("*"), folder):
            os.chown(path, int(user), int(group), follow_symlinks=False)
