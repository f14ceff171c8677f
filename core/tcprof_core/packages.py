"""The command that installs a tool or a library on this distribution."""

import platform
from typing import NamedTuple


class PackageNames(NamedTuple):
    """A package's name for each package manager. It is empty where there is no such package."""

    apt: str
    dnf: str
    pacman: str


#: The headers and libraries that the runner is built with.
LIBBPF = "libbpf"

#: Whatever is not listed has its own name everywhere.
_PACKAGES = {
    "apt-cache": PackageNames("apt", "apt", "apt"),
    "apt-get": PackageNames("apt", "apt", "apt"),
    "as": PackageNames("binutils", "binutils", "binutils"),
    "bpftool": PackageNames("bpftool", "bpftool", "bpf"),
    "busybox": PackageNames("busybox-static", "busybox", "busybox"),
    "cc": PackageNames("gcc", "gcc", "gcc"),
    "debian-archive-keyring": PackageNames(
        "debian-archive-keyring", "debian-keyring", "debian-archive-keyring"
    ),
    "flamegraph.pl": PackageNames("libdevel-nytprof-perl", "flamegraph", ""),
    "ip": PackageNames("iproute2", "iproute", "iproute2"),
    "iptables": PackageNames("iptables", "iptables-nft", "iptables"),
    LIBBPF: PackageNames(
        "libbpf-dev libelf-dev zlib1g-dev libzstd-dev",
        "libbpf-devel elfutils-libelf-devel zlib-devel",
        "libbpf libelf zlib",
    ),
    "perf": PackageNames("linux-perf", "perf", "perf"),
    "qemu-system-x86_64": PackageNames("qemu-system-x86", "qemu-system-x86-core", "qemu-system-x86"),
    "setpriv": PackageNames("util-linux", "util-linux", "util-linux"),
    "ssh": PackageNames("openssh-client", "openssh-clients", "openssh"),
    "taskset": PackageNames("util-linux", "util-linux", "util-linux"),
    "tc": PackageNames("iproute2", "iproute-tc", "iproute2"),
}
#: Where a distribution's package is not that of the others with its package manager.
_OWN_NAMES = {
    "ubuntu": {"linux-perf": "linux-tools-generic", "bpftool": "linux-tools-generic"},
    "rhel": {"qemu-system-x86-core": "qemu-kvm-core"},
}


def install_hint(name: str) -> str:
    names, family = _PACKAGES.get(name, PackageNames(name, name, name)), _family()
    if has_apt():
        command, package = "apt install", names.apt
    elif family & {"fedora", "rhel"}:
        command, package = "dnf install", names.dnf
    elif "arch" in family:
        command, package = "pacman -S", names.pacman
    else:
        command = package = ""
    for distribution in family & _OWN_NAMES.keys():
        package = _OWN_NAMES[distribution].get(package, package)
    return (
        f"Install it: sudo {command} {package}" if package else f"Install it. Debian has it in {names.apt}."
    )


def has_apt() -> bool:
    return bool(_family() & {"debian", "ubuntu"})


def _family() -> set[str]:
    """Return the IDs of this distribution and of those that it derives from."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return set()
    return {release["ID"], *release.get("ID_LIKE", "").split()}
