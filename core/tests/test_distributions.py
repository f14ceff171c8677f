"""What differs between distributions: the names of packages, and where perf and bpftool are."""

import platform

import pytest

from tcprof_core import packages, tools


@pytest.mark.parametrize(
    ("release", "name", "expected"),
    [
        ({"ID": "debian"}, "perf", "sudo apt install linux-perf"),
        ({"ID": "pop", "ID_LIKE": "ubuntu debian"}, "perf", "sudo apt install linux-tools-generic"),
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "iperf3", "sudo apt install iperf3"),
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "bpftool", "sudo apt install linux-tools-generic"),
        ({"ID": "debian"}, "bpftool", "sudo apt install bpftool"),
        ({"ID": "fedora"}, "qemu-system-x86_64", "sudo dnf install qemu-system-x86-core"),
        ({"ID": "almalinux", "ID_LIKE": "rhel fedora"}, "qemu-system-x86_64", "dnf install qemu-kvm-core"),
        ({"ID": "fedora"}, "ssh", "sudo dnf install openssh-clients"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "ip", "sudo dnf install iproute"),
        ({"ID": "arch"}, packages.LIBBPF, "sudo pacman -S libbpf libelf zlib"),
        ({"ID": "arch"}, "flamegraph.pl", "Debian has it in libdevel-nytprof-perl."),
        ({"ID": "nixos"}, "busybox", "Debian has it in busybox-static."),
    ],
)
def test_a_remedy_names_this_distributions_package(monkeypatch, release, name, expected):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert packages.install_hint(name).endswith(expected)


@pytest.mark.system
@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        (["bin/perf", "lib/linux-tools/6.8.0-9/perf", "lib/linux-tools/6.8.0-40/perf"], 2),
        (["bin/perf", "lib/linux-tools/5.15.0-1/perf", "lib/linux-tools/6.8.0-40/perf"], 1),
        (["bin/perf_5.10"], 0),
        (["bin/perf"], 0),
        (["local/bin/perf", "bin/perf_5.10"], 0),
    ],
)
def test_perf_is_found_behind_a_distributions_script(tmp_path, monkeypatch, installed, chosen):
    for path in (tmp_path / name for name in installed):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#!/bin/sh\n")
        path.chmod(0o755)
    monkeypatch.setattr(tools, "_USR", tmp_path)
    monkeypatch.setattr(platform, "release", lambda: "5.15.0-1")
    monkeypatch.setenv("PATH", f"{tmp_path}/local/bin:{tmp_path}/bin")
    assert tools.find("perf") == tmp_path / installed[chosen]


@pytest.mark.system
def test_qemu_is_found_where_rhel_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "_USR", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("TCPROF_QEMU_SYSTEM_X86_64", raising=False)
    assert tools.find("qemu-system-x86_64") is None
    (tmp_path / "libexec").mkdir()
    (tmp_path / "libexec/qemu-kvm").touch(0o755)
    assert tools.find("qemu-system-x86_64") == tmp_path / "libexec/qemu-kvm"
