"""mainline: against a server on loopback, with a real kernel that is packaged as Ubuntu's are."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import zstandard

from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.fetch import download, mainline, store
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import open_kernel

BUILD = "5.9.0-050900-generic_5.9.0-050900.202010112230_amd64.deb"
IMAGE, MODULES = f"linux-image-unsigned-{BUILD}", f"linux-modules-{BUILD}"


def checksums(packages):
    lines = ["# Checksums, check with the command below:", "#     shasum -c CHECKSUMS"]
    for kind in ("sha1", "sha256"):
        lines += ["#", f"# Checksums-{kind}:"]
        lines += [f"{hashlib.new(kind, data).hexdigest()}  {name}" for name, data in packages.items()]
    return "\n".join(lines).encode()


class Site(BaseHTTPRequestHandler):
    """Serves `server.files`. The faults in `server.faults[name]` are used up one a request."""

    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append(name)
        fault = self.server.faults[name].pop(0) if self.server.faults.get(name) else None
        body = self.server.files.get(self.path)
        if fault == "drop":
            return
        if body is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"cut": body[:1000], "corrupt": body[:-1] + b"?"}.get(fault, body))

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def packages(bookworm, build_deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    modules = {
        "boot/config-1": bookworm.config.read_bytes(),
        "lib/modules/1/modules.builtin": (bookworm.modules / "modules.builtin").read_bytes(),
        "lib/modules/1/kernel/veth.ko.zst": zstandard.compress((bookworm.modules / "veth.ko").read_bytes()),
    }
    return {
        IMAGE: build_deb(folder / IMAGE, {"boot/vmlinuz-1": bookworm.path.read_bytes()}, "none").read_bytes(),
        MODULES: build_deb(folder / MODULES, modules, "zstd").read_bytes(),
    }


@pytest.fixture(autouse=True)
def site(packages, empty_cache, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        served = {**packages, "CHECKSUMS": checksums(packages)}
        folders = ("v5.9/amd64", "v5.4")
        server.files = {f"/{folder}/{name}": data for folder in folders for name, data in served.items()}
        server.faults, server.requests = {}, []
        monkeypatch.setenv("TCPROF_MAINLINE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "PAUSES_S", (0, 0, 0))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.guest
def test_a_mainline_kernel_boots_with_its_modules(bookworm):
    with open_kernel("mainline:v5.9").start(Needs(modules=["veth"])) as machine:
        assert machine.facts.release == bookworm.release
        assert machine.run(["cat", "/proc/modules"], timeout=60).text.startswith("veth ")


@pytest.mark.parametrize("tag", ["v5.9", "v5.4"])
def test_both_layouts_are_fetched_once(site, bookworm, packages, tag):
    for _ in range(2):
        image = open_kernel(f"mainline:{tag}").image
        assert image.sha256 == bookworm.sha256
    assert image.provenance["package_sha256"] == hashlib.sha256(packages[IMAGE]).hexdigest()
    assert site.requests.count(IMAGE) == site.requests.count(MODULES) == 1


def test_passing_failures_are_retried(site, bookworm):
    site.faults = {"CHECKSUMS": [503, "drop"], IMAGE: ["cut", "corrupt", 429]}
    assert open_kernel("mainline:v5.9").image.sha256 == bookworm.sha256
    assert site.requests.count(IMAGE) == 4


@pytest.mark.parametrize(
    ("fault", "complaint", "tries"),
    [
        ("cut", "cut off after 1000 of", 4),
        ("corrupt", "its SHA-256 is", 4),
        (404, "is missing", 1),
        (403, "403", 1),
    ],
)
def test_a_lasting_failure_leaves_nothing_in_the_cache(site, empty_cache, fault, complaint, tries):
    site.faults = {MODULES: [fault] * 9}
    with pytest.raises(CannotMeasure, match=complaint):
        open_kernel("mainline:v5.9").identity()
    assert site.requests.count(MODULES) == tries
    assert [path.suffix for path in (empty_cache / "kernels").iterdir()] == [".lock"]


def test_an_unknown_tag_is_bad_input_and_a_failed_build_is_a_skip(site):
    with pytest.raises(BadInput, match=r"has no build of v5\.99"):
        open_kernel("mainline:v5.99").identity()
    site.files["/v5.8/amd64/CHECKSUMS"] = checksums({"linux-headers-5.8.0_5.8.0_all.deb": b""})
    with pytest.raises(CannotMeasure, match="when a build fails"):
        open_kernel("mainline:v5.8").identity()
    assert store.entries() == []


def test_only_the_newest_generic_amd64_packages_are_chosen():
    edits = [("generic", "lowlatency"), ("amd64", "arm64"), ("20201011", "20201001"), ("linux", "../linux")]
    others = [name.replace(*edit) for name in (IMAGE, MODULES) for edit in edits]
    text = checksums(dict.fromkeys([*others, MODULES, IMAGE], b"")).decode()
    assert list(mainline.parse_checksums(text)) == [IMAGE, MODULES]


def test_the_kernels_command_fetches_lists_and_removes(site, tcprof, bookworm):
    fetched = tcprof("kernels", "fetch", "mainline:5.99", "mainline:5.9", "mainline:v5.4")
    assert fetched.status == 2 and "no build of v5.99" in fetched.stderr
    cached = tcprof("kernels", "--json").json["cached"]
    assert [(each["name"], each["release"]) for each in cached] == [
        ("mainline:v5.4", bookworm.release),
        ("mainline:v5.9", bookworm.release),
    ]
    assert tcprof("kernels", "fetch", "mainline:v5.9", "--refresh", "--json").json["failed"] == {}
    assert site.requests.count(IMAGE) == 3
    assert tcprof("kernels", "remove", "mainline:v5.9", "mainline:v5.5").status == 2
    assert tcprof("kernels", "remove", "mainline:5.9").stdout.startswith("removed mainline:v5.9")
    assert [each["name"] for each in tcprof("kernels", "remove", "--all", "--json").json["removed"]] == [
        "mainline:v5.4"
    ]
    assert store.entries() == []
