import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core.errors import BadInput
from tcprof_kernels.fetch import package, store
from tcprof_kernels.spec import open_kernel

SMALL = {"boot/vmlinuz-1": b"image" * 500, "boot/config-1": b"options", "usr/share/doc/x": b"unwanted"}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("compression", ["none", "gzip", "xz", "zstd"])
def test_every_compression_unpacks(build_deb, tmp_path, compression):
    modules = {"usr/lib/modules/1/kernel/net/a-b.ko.xz": b"code", "lib/modules/1/modules.builtin": b"list"}
    deb = build_deb(tmp_path / "kernel.deb", SMALL | modules, compression)
    (tmp_path / "out").mkdir()
    package.unpack(deb, tmp_path / "out", "it")
    assert contents(tmp_path / "out") == {
        "vmlinuz": b"image" * 500,
        "config": b"options",
        "modules/a-b.ko.xz": b"code",
        "modules/modules.builtin": b"list",
    }


def test_unpacking_writes_nothing_outside_its_folder(tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "folder"
    outside.mkdir()
    folder.mkdir()
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        for name, kind in (("boot/vmlinuz-1", tarfile.SYMTYPE), ("lib/modules/1/a.ko", tarfile.LNKTYPE)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, str(outside / "target")
            archive.addfile(link)
        for name in ("boot/vmlinuz-1", "../outside/a", f"{outside}/b", "lib/modules/../../../outside/c.ko"):
            archive.addfile(tarfile.TarInfo(name))
    header = b"data.tar".ljust(48) + b"%-10d`\n" % len(tar.getvalue())
    (tmp_path / "k.deb").write_bytes(b"!<arch>\n" + header + tar.getvalue())
    package.unpack(tmp_path / "k.deb", folder, "it")
    assert contents(outside) == {}
    assert contents(folder) == {"vmlinuz": b"", "modules/c.ko": b""}


@pytest.fixture(scope="module")
def small_debs(build_deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return [build_deb(folder / f"{kind}.deb", SMALL, kind).read_bytes() for kind in ("gzip", "xz", "zstd")]


@given(st.data())
def test_a_damaged_package_is_refused_or_else_unharmed(small_debs, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damaged")
    whole = data.draw(st.sampled_from(small_debs))
    at = data.draw(st.integers(0, len(whole) - 1))
    rest = data.draw(st.sampled_from([b"", bytes([whole[at] ^ 0x10]) + whole[at + 1 :]]))
    (folder / "k.deb").write_bytes(whole[:at] + rest)
    with suppress(BadInput):
        package.control(folder / "k.deb", "it")
        package.unpack(folder / "k.deb", folder, "it")
        assert (folder / "vmlinuz").read_bytes() == SMALL["boot/vmlinuz-1"]


def test_the_limit_on_unpacked_size(build_deb, tmp_path, monkeypatch):
    monkeypatch.setattr(package, "UNPACKED_LIMIT", 1000)
    with pytest.raises(BadInput, match="unpacks to over"):
        package.unpack(build_deb(tmp_path / "kernel.deb", SMALL), tmp_path, "it")
    assert not (tmp_path / "vmlinuz").exists()


def test_a_deb_takes_its_modules_from_the_package_beside_it(bookworm, build_deb, empty_cache, tmp_path):
    image = {"boot/vmlinuz-1": bookworm.path.read_bytes()}
    deb = build_deb(tmp_path / "linux-image-6.1_1_amd64.deb", image, "none", Depends="linux-modules-6.1")
    assert open_kernel(str(deb)).image.modules is None
    build_deb(tmp_path / "linux-modules-6.1_1_amd64.deb", {"lib/modules/1/modules.builtin": b"x"})
    found = open_kernel(str(deb)).image
    assert (found.sha256, found.provenance["package"]) == (bookworm.sha256, "linux-image-6.1")
    assert found.modules.is_relative_to(empty_cache)


def test_packages_that_hold_no_kernel_for_this_machine(build_deb, empty_cache, tmp_path):
    with pytest.raises(BadInput, match="is a package for arm64"):
        open_kernel(str(build_deb(tmp_path / "arm.deb", SMALL, Architecture="arm64")))
    with pytest.raises(BadInput, match="holds no kernel image"):
        open_kernel(str(build_deb(tmp_path / "docs.deb", {"usr/x": b""}))).identity()
    assert store.entries() == []


def test_runs_share_one_fetch_and_a_damaged_entry_is_fetched_again(bookworm, empty_cache):
    fetches = []

    def fill(scratch, folder):
        fetches.append(1)
        (folder / "vmlinuz").write_bytes(bookworm.path.read_bytes())
        return {}

    with ThreadPoolExecutor() as pool:
        images = list(pool.map(lambda _: store.obtain("k", fill), range(4)))
    assert len(fetches) == 1 and {image.sha256 for image in images} == {bookworm.sha256}
    images[0].path.write_bytes(b"damaged")
    assert store.obtain("k", fill).sha256 == bookworm.sha256
    assert len(fetches) == 2

    with pytest.raises(BadInput):
        store.obtain("k", lambda scratch, folder: {}, again=True)
    assert store.obtain("k", fill).sha256 == bookworm.sha256
    assert len(fetches) == 2
