import random

import pytest

from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.fetch import modules
from tcprof_kernels.guest import diagnosis, qemu
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import open_kernel


def boot_error(spec, kind=CannotMeasure, cpu=None):
    with pytest.raises(kind) as caught, open_kernel(spec, cpu=cpu).start(Needs()):
        pass
    return caught.value


@pytest.mark.guest
def test_a_guest_has_its_modules_mounts_and_settings_and_reports_a_panic(tmp_path):
    (tmp_path / "data").write_text("copied")
    needs = Needs(modules=["xt-set"], paths=[tmp_path], cpus=2)
    kernel = open_kernel("debian:bookworm@nosmt@bpf_jit_harden=1@sysctl.kernel.kptr_restrict=1")
    with kernel.start(needs) as machine:
        facts = machine.facts
        assert (facts.accelerator, facts.guest_cpu) == (kernel.processor.accelerator, kernel.processor.model)
        assert facts.cpu_count == 2 and "nosmt" in facts.cmdline.split()
        assert facts.sysctls["net.core.bpf_jit_harden"] == facts.sysctls["kernel.kptr_restrict"] == "1"
        files = ["/proc/modules", "/proc/mounts", "/sys/class/net/lo/flags", str(tmp_path / "data")]
        words = machine.run(["cat", *files], timeout=60).check().text.split()
        assert {"xt_set", "ip_set", "bpf", "tracefs", "cgroup2", "0x9", "copied"} <= set(words)

        with pytest.raises(
            CannotMeasure, match="while it ran sh: it panicked: sysrq triggered crash"
        ) as caught:
            machine.run(["sh", "-c", "echo c >/proc/sysrq-trigger"], timeout=120)
        assert "Kernel panic" in caught.value.detail
        with pytest.raises(CannotMeasure, match="it panicked"):
            machine.get("anything")


@pytest.mark.guest
def test_without_dev_mem_files_go_over_the_serial_port():
    data = random.Random(1).randbytes(20_000)
    with open_kernel("debian:bookworm@lockdown=integrity").start(Needs()) as machine:
        assert machine.run(["head", "-c1", "/dev/mem"], timeout=60).status != 0
        assert machine.run(["cat"], stdin=data, timeout=60).stdout == data


@pytest.mark.guest
def test_init_says_why_it_gave_up():
    error = boot_error("debian:bookworm@bpf_jit_harden=7")
    assert error.detail.splitlines()[-1].startswith("tcprof: it refuses")
    assert error.message.endswith(
        "did not boot: it refuses the value 7 for the sysctl net/core/bpf_jit_harden"
    )


@pytest.mark.guest
def test_a_boot_ends_at_its_deadline(monkeypatch):
    monkeypatch.setenv("TCPROF_BOOT_TIMEOUT", "0.01")
    monkeypatch.setenv("TCPROF_SAVED_GUESTS_MIB", "0")
    assert "did not boot within 0.01 s" in boot_error("debian:bookworm").message


@pytest.mark.guest
def test_a_corrupt_image_ends_with_the_decompressors_complaint(bookworm, tmp_path):
    data = bytearray(bookworm.path.read_bytes())
    data[1 << 20 : 9 << 20] = b"\xff" * (8 << 20)
    (tmp_path / "bzImage").write_bytes(data)
    assert "did not boot: it halted: " in boot_error(str(tmp_path / "bzImage")).message


@pytest.mark.guest
def test_cpus_that_cannot_be_used():
    assert "NoSuchCpu" in boot_error("debian:bookworm", BadInput, cpu="NoSuchCpu").detail
    assert "it needs another CPU" in boot_error("debian:bookworm", cpu="qemu32").message


def test_a_missing_option_is_named_before_any_boot(bookworm, tmp_path):
    (tmp_path / "vmlinuz").symlink_to(bookworm.path)
    options = bookworm.config.read_text().replace("CONFIG_DEVTMPFS=y", "").replace("8250=y", "8250=m")
    (tmp_path / f"config-{bookworm.release}").write_text(options.replace("\n", " \r\n"))
    assert "lacks CONFIG_SERIAL_8250, CONFIG_DEVTMPFS," in boot_error(str(tmp_path / "vmlinuz")).message


def test_the_last_lines_leave_out_the_stack_dump():
    console = (
        "[    1.0] Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)\r\n"
        "[    1.1] Call Trace:\r\n" + "[    1.2]  dump_stack+0x6b/0x83\r\n" * 30
    )
    error = diagnosis.explain("k", "did not boot", console, "qemu: warning: TCG doesn't support it\n")
    assert error.message == "k did not boot: it did not unpack its initramfs"
    assert error.detail == console.splitlines()[0]


def test_modules_come_after_what_they_depend_on(bookworm):
    order = list(modules.in_load_order(bookworm, ["xt_set", "ip_set", "unix", "absent"]))
    assert sorted(order) == ["ip_set", "nfnetlink", "x_tables", "xt_set"]
    assert order.index("nfnetlink") < order.index("ip_set") and order[-1] == "xt_set"


@pytest.mark.parametrize(
    ("flags", "has_device", "model", "chosen"),
    [
        ("fpu vmx", True, None, ("kvm", "host")),
        ("svm sse", True, "EPYC", ("kvm", "EPYC")),
        ("fpu svm_lock", True, None, ("tcg", "Haswell-noTSX")),
        ("fpu vmx", False, "EPYC", ("tcg", "EPYC")),
    ],
)
def test_kvm_needs_both_the_device_and_the_cpu(tmp_path, monkeypatch, flags, has_device, model, chosen):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    if has_device:
        (tmp_path / "kvm").touch()
    monkeypatch.setattr(qemu, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(qemu, "_KVM", tmp_path / "kvm")
    assert qemu.choose_processor(model) == qemu.Processor(*chosen)


def test_identity_follows_the_image_the_settings_and_the_cpu(bookworm):
    plain = open_kernel("debian:bookworm").identity()
    assert open_kernel(str(bookworm.path)).identity() == plain
    others = [open_kernel(f"debian:bookworm@{word}").identity() for word in ("nopti", "bpf_jit_harden=2")]
    others += [
        open_kernel("debian:bookworm", cpu="EPYC").identity(),
        open_kernel("debian:bullseye").identity(),
    ]
    assert len({plain, *others}) == 5
