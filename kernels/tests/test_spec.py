import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core import tools
from tcprof_core.errors import BadInput
from tcprof_kernels import agent
from tcprof_kernels.fetch import debian
from tcprof_kernels.spec import open_kernel

ARM64 = b"MZ".ljust(0x38, b"\0") + b"ARM\x64".ljust(2000, b"\0")


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("debian:bookworm@mitigations=off", "debian:bookworm"),
        ("Debian:Bookworm/v6.12", "debian:bookworm/6.12"),
        ("mainline:5.9.0", "mainline:v5.9"),
        ("mainline:V5.10.7", "mainline:v5.10.7"),
        ("mainline:v6.0-rc3", "mainline:v6.0-rc3"),
    ],
)
def test_names_are_made_canonical(spec, name):
    assert open_kernel(spec).source.name == name


def test_settings_are_sysctls_or_words_of_the_command_line():
    settings = open_kernel(
        "debian:sid@spectre_v2=retpoline,lfence@bpf_jit_harden=2@nopti@sysctl.a.b=1"
    ).settings
    assert settings.words == ("spectre_v2=retpoline,lfence", "nopti")
    assert settings.sysctls == {"net.core.bpf_jit_harden": "2", "a.b": "1"}


@pytest.mark.parametrize(
    ("spec", "destination", "remote"),
    [
        ("ssh://Lab-1", ["Lab-1"], "lab-1"),
        ("ssh://me@corp@lab:2222/", ["-l", "me@corp", "-p", "2222", "lab"], "lab"),
        ("ssh://[::1]:22", ["-p", "22", "::1"], None),
    ],
)
def test_ssh_addresses(spec, destination, remote):
    kernel = open_kernel(spec)
    assert (kernel.destination, kernel.remote) == (destination, remote)


@pytest.mark.parametrize(
    "spec",
    [
        *("debian:", "debian:../x", "debian:sid/new", "mainline:", "mainline:latest", "host@nopti"),
        *(
            "debian:sid@",
            "debian:sid@a b",
            "debian:sid@--",
            "debian:sid@bpf_jit_harden",
            "debian:sid@" + "x" * 2000,
        ),
        *("ssh://", "ssh:lab", "ssh://-v", "ssh://lab:99999", "ssh://lab/path", "ssh://lab@mitigations=off"),
    ],
    ids=lambda spec: spec[:30],
)
def test_bad_names_are_refused(spec):
    with pytest.raises(BadInput):
        open_kernel(spec)


@given(st.sampled_from(["", "debian:", "mainline:", "ssh://", "debian:sid@"]), st.text())
def test_any_word_opens_or_is_refused(start, rest):
    with suppress(BadInput):
        kernel = open_kernel(start + rest)
        assert kernel is None or kernel.label == start + rest


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=4))
def test_the_agent_reads_a_request_as_the_words_that_it_was_made_of(words):
    request = agent.encode_request(["printf", r"%s\0", *words])
    assert request.count(b"\n") == 1
    assert (
        tools.run(["sh"], stdin=agent.SCRIPT.read_bytes() + request, timeout=30).text.split("\0")[:-1]
        == words
    )


def test_a_file_is_a_kernel_by_its_contents_alone(bookworm, tmp_path):
    (tmp_path / "me@lab.json").symlink_to(bookworm.path)
    kernel = open_kernel(f"{tmp_path}/me@lab.json@nopti")
    assert (kernel.image.release, kernel.settings.words) == (bookworm.release, ("nopti",))
    (tmp_path / "vmlinuz").write_text("MZ is how this note starts")
    (tmp_path / "kernel.deb").write_text("{}")
    assert [open_kernel(str(tmp_path / name)) for name in ("vmlinuz", "kernel.deb", ".")] == [None] * 3


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda image: image[:100], "is cut off"),
        (lambda image: image[:0x220], "is cut off"),
        (lambda image: image[:-5000], "is cut off: it has"),
        (lambda image: image[:0x236] + b"\0" + image[0x237:], "is a 32-bit kernel"),
        (lambda image: ARM64, "is a kernel for arm64"),
        (lambda image: gzip.compress(ARM64), "is a kernel for arm64"),
        (
            lambda image: b"\x7fELF".ljust(16, b"\0") + bytes.fromhex("02003e0001000000 0000000100000000"),
            "vmlinux",
        ),
    ],
)
def test_images_that_cannot_boot(bookworm, tmp_path, change, complaint):
    (tmp_path / "image").write_bytes(change(bookworm.path.read_bytes()))
    with pytest.raises(BadInput, match=complaint):
        open_kernel(str(tmp_path / "image"))


def test_a_source_tree_gives_its_image_options_and_modules(bookworm, tmp_path):
    (tmp_path / "arch/x86/boot").mkdir(parents=True)
    with pytest.raises(BadInput, match="no arch/x86/boot/bzImage"):
        open_kernel(str(tmp_path))
    (tmp_path / "arch/x86/boot/bzImage").symlink_to(bookworm.path)
    (tmp_path / ".config").touch()
    (tmp_path / "modules.builtin").touch()
    image = open_kernel(str(tmp_path)).image
    assert (image.release, image.config, image.modules) == (bookworm.release, tmp_path / ".config", tmp_path)


def index(*rows):
    return [
        {"Package": f"linux-{name}", "Version": version, "Depends": needs} for name, version, needs in rows
    ]


def test_the_choice_among_a_suites_packages():
    packages = index(
        ("image-cloud-amd64", "6.1.99-1", "linux-image-6.1.0-9-cloud-amd64 (= 6.1.99-1)"),
        ("image-6.1.0-9-cloud-amd64", "6.1.99-1", "kmod, linux-base (>= 4.3~)"),
        ("image-6.1.0-9-cloud-amd64-unsigned", "6.1.99-1", "kmod"),
        ("image-6.1.0-10-cloud-amd64", "6.1.100-1", ""),
        ("image-6.12.9+deb12-cloud-amd64", "6.12.9-1~deb12u1", "linux-binary-6.12.9+deb12-cloud-amd64 (= 1)"),
        ("binary-6.12.9+deb12-cloud-amd64", "6.12.9-1~deb12u1", ""),
    )

    def chosen(series):
        return [fields["Package"].removeprefix("linux-") for fields in debian.choose(packages, "s", series)]

    assert chosen("") == ["image-6.1.0-9-cloud-amd64-unsigned"]
    assert chosen("6.1") == ["image-6.1.0-10-cloud-amd64"]
    assert chosen("6.12") == ["image-6.12.9+deb12-cloud-amd64", "binary-6.12.9+deb12-cloud-amd64"]
    with pytest.raises(BadInput, match=r"It has: debian:s/6\.1, debian:s/6\.12"):
        chosen("5.4")
