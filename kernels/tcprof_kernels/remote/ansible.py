"""Ask Ansible's own tools for the hosts of an inventory. Ansible runs nothing on those hosts."""

import json
import os
import shlex
import sysconfig
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tcprof_core import progress, tools
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels.host import Host
from tcprof_kernels.machine import FleetMember, Kernel, Machine, Needs
from tcprof_kernels.remote.ssh import SshHost

#: For each thing that a login depends on: its variables, the strongest first, and its names in ansible.cfg.
_SETTINGS = {
    "connection": ("ansible_connection", "DEFAULT_TRANSPORT"),
    "host": ("ansible_ssh_host", "ansible_host"),
    "user": ("ansible_ssh_user", "ansible_user", "DEFAULT_REMOTE_USER"),
    "port": ("ansible_ssh_port", "ansible_port", "DEFAULT_REMOTE_PORT"),
    "key": ("ansible_ssh_private_key_file", "ansible_private_key_file", "DEFAULT_PRIVATE_KEY_FILE"),
    "known": ("ansible_ssh_host_key_checking", "ansible_host_key_checking", "host_key_checking"),
    "args": ("ansible_ssh_args", "ssh_args"),
    "common_args": ("ansible_ssh_common_args", "ssh_common_args"),
    "extra_args": ("ansible_ssh_extra_args", "ssh_extra_args"),
    "become": ("ansible_become", "DEFAULT_BECOME"),
    "become_method": ("ansible_become_method", "DEFAULT_BECOME_METHOD"),
    "become_user": ("ansible_become_user", "DEFAULT_BECOME_USER"),
}
_DEFAULT_FORKS = 5
#: Ansible only warns of an inventory that it cannot read, and refuses to start in any other encoding.
_ENVIRONMENT = {
    "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
    "ANSIBLE_INVENTORY_EXPORT": "false",
    "ANSIBLE_NOCOLOR": "true",
    "ANSIBLE_VERBOSITY": "0",
    "LC_ALL": "C.UTF-8",
    "PYTHONWARNINGS": "ignore",
}


@dataclass(frozen=True)
class _Entry:
    member: FleetMember
    #: Ansible's configuration, and over it the host's variables.
    variables: Mapping[str, Any]

    def text(self, setting: str, default: str = "") -> str:
        for name in _SETTINGS[setting]:
            value = self.variables.get(name)
            if isinstance(value, dict):
                value = "{{ vault }}"
            if "{{" in str(value) or "{%" in str(value):
                raise CannotMeasure(
                    f"{name} of {self.member.name} is a template or a secret, which only a playbook expands",
                    "Give it a plain value, or set it in your SSH config.",
                )
            if value is not None:
                return str(value)
        return default

    def flag(self, setting: str, default: str = "no") -> bool:
        return self.text(setting, default).lower() in ("true", "yes", "on", "1", "y", "t")


#: Hosts by KERNEL argument, kept from the last reading of their inventory, which takes a second.
_entries: dict[str, _Entry] = {}


class _Unreachable(Kernel):
    """A host that tcprof cannot log in to. It fails when it is started, so that the others go on."""

    def __init__(self, label: str, error: CannotMeasure) -> None:
        self.label, self._error = label, error

    def _start(self, needs: Needs) -> AbstractContextManager[Machine]:
        raise self._error


def hosts(spec: str) -> list[str]:
    """List the KERNEL argument of each host that `spec` stands for."""
    if spec in _entries:
        return [spec]
    inventory, pattern = _split(spec)
    with progress.task(f"reading the inventory {inventory}"):
        source = [f"--inventory={inventory}"] if inventory else []
        listed = _ask("ansible-inventory", spec, *source, "--list", f"--limit={pattern or 'all'}")
        config = _configuration(spec)
    variables = listed.pop("_meta")["hostvars"]
    names = dict.fromkeys(name for group in listed.values() for name in group.get("hosts", []))
    if not names:
        raise BadInput(
            f"no host of {inventory or 'the default inventory'} matches {pattern or 'all'}",
            f"`{shlex.join(['ansible-inventory', *source, '--graph'])}` lists its groups and hosts.",
        )
    forks = max(1, config.get("DEFAULT_FORKS", _DEFAULT_FORKS))
    entries = {
        f"ansible:{inventory}:{name}": _Entry(FleetMember(name, forks), config | variables.get(name, {}))
        for name in names
    }
    _entries.update(entries)
    return list(entries)


def open_host(spec: str, *, sudo: bool) -> Kernel:
    first, *others = hosts(spec)
    if others:
        raise BadInput(
            f"{spec} stands for {1 + len(others)} hosts, where one kernel is expected",
            f"Name one of them, as in {first}.",
        )
    entry = _entries[first]
    try:
        kernel = _kernel(spec, entry, sudo)
    except CannotMeasure as error:
        kernel = _Unreachable(spec, error)
    kernel.member = entry.member
    return kernel


def _kernel(label: str, entry: _Entry, sudo: bool) -> Kernel:
    name, connection = entry.member.name, entry.text("connection", "ssh").rpartition(".")[2]
    if connection == "local":
        return Host(label)
    if connection not in ("ssh", "smart", "paramiko", "paramiko_ssh"):
        raise CannotMeasure(
            f"{name} is reached by {connection}, and tcprof only by SSH", f"Leave it out with :!{name}."
        )
    try:
        options = [
            word
            for setting in ("args", "common_args", "extra_args")
            for word in shlex.split(entry.text(setting))
        ]
    except ValueError as error:
        raise CannotMeasure(f"the SSH arguments of {name} are not valid: {error}", "Fix them.") from error
    for flag, setting in (("-l", "user"), ("-p", "port"), ("-i", "key")):
        options += [flag, entry.text(setting)] if entry.text(setting) else []
    if not entry.flag("known", "yes"):
        options += ["-o", "StrictHostKeyChecking=no"]
    become: list[str] = []
    if sudo or entry.flag("become"):
        method = entry.text("become_method", "sudo").rpartition(".")[2]
        if method not in ("sudo", "doas"):
            raise CannotMeasure(
                f"{name} becomes root by {method}, and tcprof only by sudo or doas", "Log in as root."
            )
        become = [method, "-n", "-u", entry.text("become_user", "root")]
    return SshHost(label, entry.text("host", name), options, become)


def _split(spec: str) -> tuple[str, str]:
    """Split a KERNEL argument into the inventory and the pattern. Either may hold colons."""
    parts = spec.split(":")[1:]
    for count in range(len(parts), 0, -1):
        inventory = os.path.expanduser(":".join(parts[:count]))  # noqa: PTH111
        if os.path.exists(inventory) or inventory.endswith(","):  # noqa: PTH110
            return inventory, ":".join(parts[count:])
    if parts[0] and "," not in parts[0]:
        raise BadInput(
            f"there is no inventory {parts[0]}",
            "Write ansible:INVENTORY or ansible:INVENTORY:PATTERN. Leave INVENTORY empty for Ansible's own.",
        )
    return parts[0], ":".join(parts[1:])


def _configuration(spec: str) -> dict[str, Any]:
    """Read the general settings, and those of the ssh plugin, from ansible.cfg and the environment."""
    dumped = _ask("ansible-config", spec, "dump", "--only-changed", "--type=all", "--format=json")
    plugins = [plugin for section in dumped for plugin in section.get("CONNECTION_PLUGINS", [])]
    settings = [*dumped, *(option for plugin in plugins for option in plugin.get("ssh", []))]
    return {setting["name"]: setting["value"] for setting in settings if "name" in setting}


def _ask(tool: str, spec: str, *arguments: str) -> Any:
    # The `ansible` extra installs the tool beside tcprof, in a folder that need not be on PATH.
    path = tools.find(tool) or Path(sysconfig.get_path("scripts"), tool)
    if not path.exists():
        raise CannotMeasure(
            f"{tool} is needed to read {spec}, and was not found",
            "In tcprof's checkout, run: pip install '.[ansible]'",
        )
    done = tools.run([path, *arguments], timeout=300, env=_ENVIRONMENT)
    if done.status:
        raise BadInput(
            f"{tool} cannot read {spec}",
            "Fix what it names. It must be of ansible-core 2.15 or later.",
            detail=last_lines(done.stderr),
        )
    # Ansible wraps any text that came from a plugin, a host's name included, to keep it from being expanded.
    return json.loads(done.text, object_hook=lambda table: table.get("__ansible_unsafe", table))
