"""Finding Debian's mirror and keys, with the real apt and a signed archive in a local folder."""

import hashlib

import pytest

from tcprof_core import tools
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.fetch import debian

pytestmark = pytest.mark.system
PACKAGE = "linux-image-6.1.0-1-cloud-amd64"


@pytest.fixture(scope="module")
def archive(tmp_path_factory, build_deb):
    """A mirror at debian/, with the suite bookworm, and beside it the key that signed that."""
    root = tmp_path_factory.mktemp("archive")
    (suite := root / "debian/dists/bookworm").joinpath("main/binary-amd64").mkdir(parents=True)
    deb = build_deb(root / f"debian/{PACKAGE}_1.deb", {"boot/vmlinuz-6.1": b"image"}).read_bytes()
    index = (
        f"Package: {PACKAGE}\nVersion: 1\nArchitecture: amd64\nFilename: {PACKAGE}_1.deb\n"
        f"Size: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    ).encode()
    (suite / "main/binary-amd64/Packages").write_bytes(index)
    (suite / "Release").write_text(
        "Codename: bookworm\nDate: Sat, 01 Jan 2022 00:00:00 UTC\nArchitectures: amd64\nComponents: main\n"
        f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} main/binary-amd64/Packages\n"
    )
    gpg = [tools.require("gpg", "sign an archive"), "--batch", "--homedir", root, "--passphrase", ""]
    try:
        tools.run([*gpg, "--quick-generate-key", "a test", "ed25519"], timeout=60).check()
        tools.run([*gpg, "-o", suite / "InRelease", "--clearsign", suite / "Release"], timeout=60).check()
        tools.run([*gpg, "-o", root / "new-keys.gpg", "--export"], timeout=60).check()
    finally:
        tools.run(["gpgconf", "--homedir", root, "--kill", "gpg-agent"], timeout=60)
    return root


@pytest.fixture
def ubuntu(archive, tmp_path, monkeypatch):
    """A system whose own sources name no Debian mirror. Its template of Debian's names the local one."""
    (tmp_path / "apt.conf").write_text('Dir::Etc::sourcelist "/dev/null"; Dir::Etc::sourceparts "/dev/null";')
    (tmp_path / "Debian.info").write_text(f"Suite: sid\nBaseURI: copy:{archive}/debian/\n")
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.delenv("TCPROF_DEBIAN_MIRROR", raising=False)
    monkeypatch.setattr(debian, "_APT_TEMPLATE", tmp_path / "Debian.info")
    (tmp_path / "unpacked").mkdir()
    return lambda: debian.fetch("bookworm", "", tmp_path / "scratch", tmp_path / "unpacked")


def test_ubuntu_finds_the_mirror_in_apts_template_and_takes_newer_keys(archive, ubuntu, monkeypatch):
    monkeypatch.setenv("TCPROF_DEBIAN_KEYRING", str(archive / "new-keys.gpg"))
    assert ubuntu()["package"] == PACKAGE


def test_keys_that_are_too_old_are_blamed_and_not_the_network(ubuntu):
    with pytest.raises(CannotMeasure, match="lacks the key that bookworm is signed with") as caught:
        ubuntu()
    assert "TCPROF_DEBIAN_KEYRING" in caught.value.remedy and "network" not in caught.value.remedy


def test_a_missing_keyring_or_mirror_is_named(ubuntu, tmp_path, monkeypatch):
    monkeypatch.setenv("TCPROF_DEBIAN_KEYRING", str(tmp_path / "absent.gpg"))
    with pytest.raises(BadInput, match=r"absent\.gpg, which is not a file"):
        ubuntu()
    (tmp_path / "Debian.info").unlink()
    with pytest.raises(CannotMeasure, match="name no Debian mirror"):
        debian.mirrors()
