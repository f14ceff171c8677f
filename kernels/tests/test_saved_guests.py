import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tcprof_core.errors import BadInput
from tcprof_kernels.guest import process, qemu, saved_guests
from tcprof_kernels.guest.saved_guests import SavedGuest
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import open_kernel

SECRET = b"the user's own map entry " * 10
MIB = 1 << 20
NO_NEEDS = Needs()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TCPROF_CACHE", str(tmp_path))
    return tmp_path / "guests"


def boot_log(image, needs=NO_NEEDS):
    """Return the log of the boot, whose times are never the same twice."""
    with open_kernel(str(image.path), accel="tcg").start(needs) as machine:
        for name, content in needs.files.items():
            assert machine.get(name) == content
        return machine.run(["dmesg"], timeout=60).check().text.partition("Run /bin/sh")[0]


@pytest.fixture(scope="module")
def first_boot(bookworm, tmp_path_factory):
    """The kernel's log of a boot, with its times, and the file that this boot was saved in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TCPROF_CACHE", str(cache := tmp_path_factory.mktemp("saved")))
        log = boot_log(bookworm, Needs(files={"secret": SECRET}))
    [path] = (cache / "guests").iterdir()
    return log, path


@pytest.fixture
def saved(first_boot, folder):
    folder.mkdir()
    return first_boot[0], shutil.copy(first_boot[1], folder / first_boot[1].name)


@pytest.mark.guest
def test_runs_side_by_side_resume_one_boot_each_with_its_own_files(bookworm, saved):
    large = random.Random(1).randbytes(2 * qemu.WINDOW_SIZE + 5)
    jobs = [Needs(files={"a": large}), Needs(files={"a": b"small"})]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda needs: boot_log(bookworm, needs), jobs)) == [saved[0]] * 2
    [entry] = saved_guests.entries()
    assert (entry.name, entry.release, entry.cpu) == (str(bookworm.path), bookworm.release, "Haswell-noTSX")


@pytest.mark.guest
def test_a_saved_guest_holds_nothing_of_its_job(first_boot):
    content = first_boot[1].read_bytes()
    assert b"begin_job" in content and SECRET[:25] not in content


@pytest.mark.guest
def test_a_guest_that_qemu_refuses_is_made_again(bookworm, saved):
    log, path = saved
    key = path.name
    with process.nameless_file() as memory:
        header, state = saved_guests.load(key, memory)
        saved_guests.store(key, header.guest, header.console, state[: len(state) // 2] + b"\xff" * 99, memory)
    again = boot_log(bookworm)
    assert again != log and boot_log(bookworm) == again


@pytest.mark.guest
def test_another_qemu_does_not_resume_it(bookworm, saved, tmp_path, monkeypatch):
    wrapper = tmp_path / "qemu"
    wrapper.write_text(f'#!/bin/sh\nexec {qemu.program()} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("TCPROF_QEMU_SYSTEM_X86_64", str(wrapper))
    assert boot_log(bookworm) != saved[0]
    assert len(saved_guests.entries()) == 2


def store(key, size=MIB, image="a"):
    content = random.Random(key).randbytes(size)
    guest = SavedGuest(name=key, release="6.1", image_sha256=image, cpu="EPYC", qemu="7.2.0")
    with process.nameless_file() as memory:
        memory.truncate(64 * MIB)
        os.pwrite(memory.fileno(), content, 5 * MIB)
        saved_guests.store(key, guest, "console", b"state", memory)
    return content


def load(key):
    with process.nameless_file() as memory:
        return saved_guests.load(key, memory) and os.pread(memory.fileno(), 64 * MIB, 5 * MIB)


def names():
    return [guest.name for guest in saved_guests.entries()]


def test_only_used_memory_is_saved_and_any_damage_is_noticed(folder):
    content = store("one", 8192)
    whole = (folder / "one").read_bytes()
    assert load("one")[:8192] == content and len(whole) < 3 * MIB
    draw = random.Random(1)
    for place in [
        *range(whole.index(b"state", whole.index(b"\n")) + 5),
        *draw.sample(range(len(whole)), 30),
    ]:
        flipped = bytes([whole[place] ^ 1 << draw.randrange(8)])
        for damaged in (whole[:place], whole[:place] + flipped + whole[place + 1 :]):
            (folder / "one").write_bytes(damaged)
            assert load("one") is None
            saved_guests.entries()


def test_the_guest_that_was_used_longest_ago_makes_room(folder, monkeypatch):
    monkeypatch.setenv("TCPROF_SAVED_GUESTS_MIB", "13")
    for age, key in enumerate(["new", "middle", "old"]):
        store(key, 4 * MIB - 4096)
        os.utime(folder / key, (1000 - age, 1000 - age))
    assert load("old")
    store("fourth", 4 * MIB - 4096)
    assert sorted(names()) == ["fourth", "new", "old"]
    store("too large", 14 * MIB)
    assert sorted(names()) == ["fourth", "new", "old"]


def test_guests_are_removed_by_image_or_all_with_what_a_killed_run_left(folder):
    store("one"), store("two", image="b")
    (folder / ".three.part").write_bytes(b"half")
    assert [guest.name for guest in saved_guests.remove("a")] == ["one"] and names() == ["two"]
    assert [guest.name for guest in saved_guests.remove()] == ["two"] and not list(folder.iterdir())


def test_a_cache_that_cannot_be_written_only_loses_the_saving(folder):
    folder.write_text("in the way")
    store("one")
    assert load("one") is None and names() == []


def test_the_limit_is_a_number(monkeypatch):
    monkeypatch.setenv("TCPROF_SAVED_GUESTS_MIB", "2G")
    with pytest.raises(BadInput, match="TCPROF_SAVED_GUESTS_MIB is '2G'"):
        saved_guests.limit_bytes()
