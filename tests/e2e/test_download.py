"""hf:// addresses, against a hub on loopback."""

import base64
import fcntl
import hashlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
from email.utils import formatdate
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from harness import BUILD, wait_until
from mock_hub import SIGNATURE, MockHub, environment, etag_of

CONFIG, TOKENIZER, WEIGHTS, ALL = 1, 2, 4, 7
FAILED, BAD_INPUT, NOT_FOUND, DAMAGED = 1, 2, 4, 5
PLUGIN = BUILD / "install" / "lib" / "trainhost" / "hub-hf.so"
ADDRESS, TOKEN = "hf://acme/tiny", "hf_sesame"
BIG, INDEX = "model.safetensors", "model.safetensors.index.json"
MODEL = {
    "config.json": b'{"model_type": "gpt2"}',
    "tokenizer_config.json": b"",
    "tokenizer.json": b'{"version": "1.0"}',
    BIG: random.Random(0).randbytes(1 << 21),
}
HALF = len(MODEL[BIG]) // 2
NEWER = MODEL | {BIG: MODEL[BIG][::-1]}
HUB_HEADERS = {"X-Repo-Commit", "X-Error-Code", "X-Linked-Etag", "X-Linked-Size"}


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def index_of(*shards):
    return json.dumps({"weight_map": {f"w{i}": name for i, name in enumerate(shards)}}).encode()


class User:
    """A cache, and a hub that has MODEL."""

    def __init__(self, folder, hub):
        self.folder, self.hub, self.home = folder, hub, folder / "home d'été"
        self.repo = self.home / "hub" / "models--acme--tiny"
        self.commit = self.publish(MODEL)

    def publish(self, files, repo="acme/tiny", revision="main"):
        shutil.rmtree(self.folder / "upload", ignore_errors=True)
        write(self.folder / "upload", files)
        return self.hub.publish(repo, self.folder / "upload", revision)

    def start(self, *calls, prefix=(), **env):
        command = [*prefix, BUILD / "tests" / "fetch", PLUGIN, *(calls or (ADDRESS, ALL))]
        return subprocess.Popen(
            list(map(str, command)),
            env=environment(self.home, self.hub.url, **env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def finish(self, process, status=0):
        output, self.log = process.communicate(timeout=60)
        assert status is None or process.returncode == status, self.log
        assert TOKEN not in self.log and SIGNATURE not in self.log
        self.folders = output.splitlines()

    def fetch(self, *calls, **options):
        self.hub.requests.clear()
        self.finish(self.start(*calls, **options))
        return files_in(self.folders[-1])

    def refused(self, status, *calls, **options):
        self.finish(self.start(*calls, **options), status)
        return self.log

    def ranges(self):
        gets = (r for r in self.hub.requests if (r.method, r.file) == ("GET", BIG))
        return [request.headers["Range"] for request in gets]


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


@pytest.fixture
def silent():
    """A port of our own, which refuses connections until it listens."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port, f"http://127.0.0.1:{port.getsockname()[1]}"


def test_the_cache_has_the_layout_of_huggingface_hub(user, hub):
    assert user.fetch() == MODEL
    snapshot = user.repo / "snapshots" / user.commit
    assert user.folders == [str(snapshot)]
    for name, content in MODEL.items():
        assert os.readlink(snapshot / name) == f"../../blobs/{etag_of(name, content)}"
    assert len(files_in(user.repo / "blobs")) == len(MODEL)
    assert files_in(user.repo / "refs") == {"main": user.commit.encode()}
    assert (user.repo / ".no_exist" / user.commit / "added_tokens.json").exists()
    assert len({request.connection for request in hub.requests}) == 1
    assert user.log.count("INFO") == 1 and f"{BIG} (2.0 MiB)" in user.log
    assert user.fetch() == MODEL and len(hub.requests) == 1 and user.log == ""


def test_what_another_tool_cached_is_not_downloaded(user, hub):
    write(user.repo / "snapshots" / user.commit, MODEL)
    write(user.repo / "refs", {"main": user.commit.encode()})
    assert user.fetch(HF_HUB_OFFLINE="True") == MODEL and hub.requests == []
    assert user.fetch() == MODEL and hub.downloads() == []


def test_a_new_commit_downloads_only_what_changed(user, hub):
    user.fetch()
    first = user.folders[0]
    user.publish(NEWER)
    assert user.fetch() == NEWER and hub.downloads() == [BIG]
    assert user.fetch(HF_HUB_OFFLINE=1) == NEWER and files_in(first) == MODEL


def test_a_process_keeps_its_commit_when_the_branch_moves(user, hub):
    hub.faults["HEAD", BIG] = [lambda: user.publish(NEWER)]
    assert user.fetch(ADDRESS, CONFIG, ADDRESS + "@main", ALL) == MODEL
    assert user.folders[0] == user.folders[1]


@pytest.mark.parametrize("lacks", [set(), HUB_HEADERS], ids=["hub", "mirror"])
def test_a_process_asks_about_each_file_once(user, hub, lacks):
    hub.lacks = lacks
    user.fetch(ADDRESS, CONFIG, ADDRESS, TOKENIZER, ADDRESS, ALL, ADDRESS, ALL)
    asked = [(request.method, request.file) for request in hub.requests]
    assert len(asked) == len(set(asked))


@pytest.mark.parametrize("lacks", [set(), HUB_HEADERS], ids=["hub", "mirror"])
def test_a_cached_commit_needs_no_network(user, hub, lacks):
    hub.lacks = lacks
    user.publish(NEWER)
    assert user.fetch(f"{ADDRESS}@{user.commit}", ALL) == MODEL
    assert user.fetch(f"{ADDRESS}@{user.commit}", ALL) == MODEL and hub.requests == []


def test_an_owner_is_optional_and_a_revision_may_have_slashes(user):
    commit = user.publish(NEWER, "solo", "refs/pr/1")
    assert user.fetch("hf://solo@refs/pr/1", ALL) == NEWER
    assert (user.home / "hub/models--solo/refs/refs/pr/1").read_text() == commit


@pytest.mark.parametrize(
    "variable, cache",
    [
        ("HF_HUB_CACHE", "there"),
        ("HF_HOME", "there/hub"),
        ("XDG_CACHE_HOME", "there/huggingface/hub"),
        ("UNRELATED", ".cache/huggingface/hub"),
    ],
)
def test_the_variables_place_the_cache(user, tmp_path, variable, cache):
    env = {"HOME": tmp_path, "HF_HOME": "", "XDG_CACHE_HOME": "", variable: "~/there"}
    user.fetch(ADDRESS, CONFIG, HF_HUB_ETAG_TIMEOUT=10**20, **env)
    assert Path(user.folders[0]).parents[2] == tmp_path / cache


@pytest.mark.parametrize(
    "has, gets",
    [
        ("tokenizer.json vocab.json merges.txt", "tokenizer.json"),
        ("vocab.json merges.txt vocab.txt", "vocab.json merges.txt"),
        ("vocab.txt tokenizer.model added_tokens.json", "vocab.txt added_tokens.json"),
        ("tokenizer.model chat_template.jinja", "tokenizer.model chat_template.jinja"),
        ("config.json", "config.json"),
        ("", ""),
    ],
)
def test_the_tokenizer_is_the_first_form_that_the_model_has(user, has, gets):
    user.publish({name: name.encode() for name in [*has.split(), BIG]})
    assert set(user.fetch(ADDRESS, TOKENIZER)) == set(gets.split())
    assert set(user.fetch(ADDRESS, TOKENIZER, HF_HUB_OFFLINE=1)) == set(gets.split())


def test_all_named_templates_come_with_the_tokenizer(user, hub):
    usual = {"tokenizer.json": b"{}", "chat_template.jinja": b"a"}
    usual["additional_chat_templates/tool_use.jinja"] = b"b"
    files = usual | {"additional_chat_templates/rag.jinja": b"c"}
    user.publish(files | {"other.jinja": b"d"})
    hub.lacks = {"API"}
    assert user.fetch(ADDRESS, TOKENIZER) == usual
    hub.lacks = set()
    assert user.fetch(ADDRESS, TOKENIZER) == files
    assert user.fetch(ADDRESS, TOKENIZER) == files and len(hub.requests) == 1


def test_an_adapter_brings_its_tensors_with_its_config(user, hub):
    files = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"tensors"}
    user.publish(files | {"optimizer.pt": b"pickle"})
    assert user.fetch(ADDRESS, CONFIG) == user.fetch(ADDRESS, ALL) == files


def test_an_index_brings_its_shards(user, hub):
    shards = {"a #1.safetensors": b"first", "deep/b.safetensors": b"second"}
    files = shards | {INDEX: index_of(*shards, *shards)}
    user.publish(files | {"pytorch_model.bin": b"pickle"})
    assert user.fetch(ADDRESS, WEIGHTS) == files and len(hub.downloads()) == 3


@pytest.mark.parametrize(
    "files, parts, status, words",
    [
        ({"pytorch_model.bin": b"."}, WEIGHTS, BAD_INPUT, "only pytorch_model.bin, and a pickle"),
        ({"pytorch_model.bin.index.json": b"."}, WEIGHTS, BAD_INPUT, "index.json, and a pickle"),
        ({"other": b""}, CONFIG, NOT_FOUND, "has no config.json"),
        ({"other": b""}, WEIGHTS, NOT_FOUND, f"has no {BIG}"),
        ({INDEX: index_of("a.safetensors")}, WEIGHTS, NOT_FOUND, "has no a.safetensors"),
        ({INDEX: b"{"}, WEIGHTS, BAD_INPUT, "not JSON"),
        ({INDEX: b"{}"}, WEIGHTS, BAD_INPUT, "weight_map"),
        *(
            ({INDEX: index_of(shard)}, WEIGHTS, BAD_INPUT, "within the model's folder")
            for shard in ["../../a.safetensors", "/a.safetensors", "a.bin", 5]
        ),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_by_name(user, hub, files, parts, status, words):
    user.publish(files)
    assert words in user.refused(status, ADDRESS, parts)
    assert set(hub.downloads()) <= {INDEX}


@pytest.mark.parametrize("parts", [CONFIG, TOKENIZER, WEIGHTS])
def test_a_wrong_name_or_revision_is_not_found(user, hub, parts):
    assert "no revision v9" in user.refused(NOT_FOUND, ADDRESS + "@v9", parts)
    assert "no such model" in user.refused(NOT_FOUND, "hf://acme/tinny", parts)
    hub.lacks = HUB_HEADERS
    for address in [ADDRESS + "@v9", f"{ADDRESS}@{'0' * 40}", "hf://acme/tinny"]:
        assert "no such model or revision" in user.refused(NOT_FOUND, address, parts)


@pytest.mark.parametrize(
    "lacks",
    [
        {"X-Error-Code"},
        {"HEAD"},
        {"ETag"},
        {"Content-Length"},
        HUB_HEADERS,
        HUB_HEADERS | {"HEAD", "Range", "Content-Length"},
    ],
    ids=lambda lacks: ",".join(sorted(lacks)),
)
def test_a_plain_mirror_works_and_its_updates_are_noticed(user, hub, lacks):
    hub.lacks = lacks
    assert user.fetch() == MODEL
    assert user.fetch() == MODEL and "Downloading" not in user.log
    user.publish(NEWER)
    assert user.fetch() == NEWER == user.fetch(HF_HUB_OFFLINE=1)


def test_without_etags_a_new_size_or_a_removal_is_noticed(user, hub):
    hub.lacks = HUB_HEADERS | {"ETag"}
    assert user.fetch() == MODEL
    files = MODEL | {BIG: b"shorter"}
    del files["tokenizer_config.json"]
    user.publish(files)
    assert user.fetch() == files and hub.downloads() == [BIG]


def test_a_file_server_will_do_and_a_new_date_is_noticed(user, tmp_path):
    folder = tmp_path / "site/mirror/acme/tiny/resolve/main"
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        for date, files in enumerate([MODEL, NEWER]):
            write(folder, files)
            os.utime(folder / BIG, (date, date))
            assert user.fetch(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}/mirror") == files
        server.shutdown()


def test_a_file_that_a_mirror_lacks_is_not_absent_for_good(user, hub):
    hub.faults["HEAD", "tokenizer_config.json"] = [404]
    assert "tokenizer_config.json" not in user.fetch()
    assert not (user.repo / ".no_exist" / user.commit / "tokenizer_config.json").exists()
    assert user.fetch() == MODEL


@pytest.mark.parametrize(
    "etag, lacks",
    [
        (lambda file, content: f'W/"{etag_of(file, content)}"', set()),
        (lambda file, content: hashlib.sha1(content).hexdigest(), set()),
        (lambda file, content: '"../../../../one for all"', set()),
        (lambda file, content: f'"{"a" * 40}"', HUB_HEADERS),
    ],
    ids=["weak", "plain SHA-1", "a path", "no hash"],
)
def test_odd_etags_work(user, hub, etag, lacks):
    hub.etag, hub.lacks = etag, lacks
    assert user.fetch() == MODEL and len(files_in(user.repo / "blobs")) == len(MODEL)
    assert user.fetch() == MODEL and hub.downloads() == []


def test_a_commit_from_the_server_is_never_a_path(user, hub):
    hub.repos["acme/tiny"]["main"] = ("../../../out", MODEL)
    assert user.fetch() == MODEL
    assert Path(user.folders[0]).resolve().parent == user.repo / "snapshots"


def test_no_address_leads_out_of_the_cache(user, hub, tmp_path):
    choose = random.Random(1)
    pieces = ["..", "../..", ".", "/", "/", "@", "a", "b", "--", "%2e", "\\", " ", "?", "x" * 300]
    for _ in range(20):
        name = "".join(choose.choices(pieces, k=choose.randint(0, 5)))
        for repo, revision in [(name, "main"), ("acme/tiny", name)]:
            hub.repos[repo][revision] = (user.commit, MODEL)
            user.finish(user.start(f"hf://{repo}@{revision}", CONFIG), None)
            assert user.folders or user.log.startswith("hf://")
    for path in files_in(tmp_path):
        parts = Path(path).parts
        assert parts[0] == "upload" or parts[2].startswith((".locks", "models--"))
        assert parts[0] == "upload" or len(parts) >= 5


@pytest.mark.parametrize(
    "lacks, faults, ranges",
    [
        (set(), [503, 429], [None] * 3),
        (set(), ["cut", "cut"], [None, f"bytes={HALF}-", f"bytes={HALF * 3 // 2}-"]),
        (set(), ["stall"], [None, f"bytes={HALF}-"]),
        (set(), ["cut", 416], [None, f"bytes={HALF}-", None]),
        ({"Range"}, ["cut"], [None, f"bytes={HALF}-"]),
        (set(), ["corrupt"], [None, None]),
    ],
)
def test_a_failed_transfer_is_resumed(user, hub, lacks, faults, ranges):
    hub.lacks, hub.faults = lacks, {("GET", BIG): list(faults), ("HEAD", BIG): [500]}
    assert user.fetch(HF_HUB_DOWNLOAD_TIMEOUT=1) == MODEL
    assert user.ranges() == ranges and user.log.count("Downloading") <= 1 + ("corrupt" in faults)


@pytest.mark.parametrize(
    "status, headers, seconds",
    [
        (429, {"RateLimit": '"api";r=0;t=55', "Retry-After": 7}, 56),
        (429, {"ratelimit": '"api"; r=3; t=900, "resolvers"; t=200; r=0'}, 201),
        (429, {"RateLimit": '"api";r=4;t=55', "Retry-After": 120}, 121),
        (503, {"RateLimit": '"api";r=0;t=55', "Retry-After": 40}, 41),
        (429, {"RateLimit": ";;r=;t=,", "Retry-After": "soon"}, 1),
        (503, {"Retry-After": formatdate(0, usegmt=True)}, 1),
    ],
)
def test_the_wait_is_the_hubs_and_a_signal_ends_it(user, hub, job, status, headers, seconds):
    hub.faults["HEAD", "config.json"] = [(status, headers)] * 9
    done = job(model__pretrained=ADDRESS)
    with (log := done.file.with_name("log")).open("w") as file:
        process = done.start(env=environment(user.home, hub.url), stdout=file, stderr=file)
    wait_until(lambda: "waiting" in log.read_text())
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    assert f"waiting {seconds} s before retry 1 of 5" in log.read_text()


def test_the_hub_is_not_asked_again_before_its_limit_is_renewed(user, hub):
    began = time.monotonic()
    hub.faults["GET", BIG] = [(429, {"RateLimit": '"resolvers";r=0;t=1'})]
    assert user.fetch() == MODEL and time.monotonic() - began >= 2


@pytest.mark.parametrize("seconds, tries", [(0, 6), (86400, 1)])
def test_a_rate_limit_that_lasts_is_a_failure_and_no_bad_input(user, hub, seconds, tries):
    hub.faults["HEAD", "config.json"] = [(429, {"Retry-After": seconds})] * 9
    assert "rate limit is reached" in user.refused(FAILED) and len(hub.requests) == tries


def test_two_versions_of_a_file_are_never_joined(user, hub):
    hub.lacks, hub.etag = HUB_HEADERS, lambda file, content: etag_of(file, content)[:8]
    hub.faults["GET", BIG] = ["cut", lambda: user.publish(NEWER)]
    assert user.fetch() == NEWER


def test_a_failed_write_names_its_remedy_and_the_next_process_resumes(user):
    assert "HF_HUB_CACHE" in user.refused(FAILED, prefix=["prlimit", f"--fsize={HALF}"])
    assert user.fetch() == MODEL and user.ranges() == [f"bytes={HALF}-"]


def test_a_file_too_large_for_the_disk_is_not_begun(user, hub):
    class Huge(bytes):
        def __len__(self):
            return 1 << 55

    hub.repos["acme/tiny"]["main"] = (user.commit, {BIG: Huge()})
    assert "no room for its 32.0 PiB" in user.refused(FAILED, ADDRESS, WEIGHTS)
    assert hub.downloads() == []


@pytest.mark.parametrize("junk", [b"junk", MODEL[BIG] + b"!"], ids=["short", "long"])
def test_a_damaged_partial_download_is_replaced(user, junk):
    write(user.repo / "blobs", {etag_of(BIG, MODEL[BIG]) + ".incomplete": junk})
    assert user.fetch() == MODEL


@pytest.mark.parametrize("file", ["config.json", BIG])
def test_a_bad_download_never_enters_the_cache(user, hub, file):
    hub.faults["GET", file] = ["corrupt"] * 9
    assert f"{file}: the download has not the size or hash" in user.refused(DAMAGED)
    assert set(files_in(user.repo / "blobs").values()) <= set(MODEL.values()) - {MODEL[file]}


def test_processes_that_start_together_download_once(user, hub):
    lock = user.home / "hub/.locks/models--acme--tiny" / f"{etag_of(BIG, MODEL[BIG])}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        processes = [user.start() for _ in range(4)]
        for process in processes:
            assert any("Waiting" in line and BIG in line for line in process.stderr)
        lock.unlink()
    for process in processes:
        user.finish(process)
        assert files_in(user.folders[0]) == MODEL
    assert sorted(hub.downloads()) == sorted(MODEL)


@pytest.mark.parametrize("calls", ["?symlink,symlinkat", "?symlink,symlinkat,?link,linkat"])
def test_a_file_system_without_links_will_do(user, hub, calls):
    strace = ["strace", "-o", os.devnull, "-e", f"inject={calls}:error=EPERM"]
    assert user.fetch(prefix=strace, ASAN_OPTIONS="detect_leaks=0") == MODEL
    assert not Path(user.folders[0], BIG).is_symlink()
    assert user.fetch() == MODEL and hub.downloads() == []


def test_a_read_only_cache_works(user):
    user.fetch()
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", user.home], check=True)
    assert user.fetch(prefix=powerless) == MODEL and user.log == ""
    user.publish(NEWER)
    assert user.fetch(prefix=powerless) == MODEL and "WARNING" in user.log


def test_the_cache_serves_when_the_hub_does_not(user, hub, silent):
    port, url = silent
    user.fetch()
    assert user.fetch(HF_ENDPOINT=url) == MODEL and "WARNING" in user.log
    port.listen()
    assert user.fetch(HF_ENDPOINT=url, HF_HUB_ETAG_TIMEOUT=0.1) == MODEL and "Timeout" in user.log
    hub.faults["HEAD", "config.json"] = [503] * 9
    assert user.fetch(ADDRESS, CONFIG, ADDRESS, ALL) == MODEL
    assert len(hub.requests) == user.log.count("WARNING") == 1


def test_a_failed_update_leaves_the_cached_commit_in_use(user, hub):
    user.fetch()
    user.publish(NEWER)
    hub.faults["GET", BIG] = ["corrupt"] * 2
    user.refused(DAMAGED)
    assert user.fetch(HF_HUB_OFFLINE=1) == MODEL


def test_what_is_not_cached_and_out_of_reach_is_not_found(user, hub, silent):
    user.fetch(ADDRESS, CONFIG)
    hub.requests.clear()
    for parts, file in [(TOKENIZER, "tokenizer.json"), (WEIGHTS, BIG)]:
        message = user.refused(NOT_FOUND, ADDRESS, parts, HF_HUB_OFFLINE=1)
        assert f"{file} is not in the cache" in message and "HF_HUB_OFFLINE" in message
    assert hub.requests == []
    endpoint = silent[1].replace("//", f"//me:{TOKEN}@")
    assert "check the network" in user.refused(NOT_FOUND, HF_ENDPOINT=endpoint)


def test_a_gated_model_needs_the_token(user, hub, tmp_path):
    hub.authorization = f"Bearer {TOKEN}"
    assert "set HF_TOKEN" in user.refused(NOT_FOUND)
    assert "one word" in user.refused(BAD_INPUT, HF_TOKEN=f"{TOKEN}\r\nA: b")
    write(tmp_path, {"elsewhere": f"{TOKEN}\n".encode()})
    assert user.fetch(ADDRESS, CONFIG, HF_TOKEN_PATH=tmp_path / "elsewhere")
    (tmp_path / "elsewhere").rename(user.home / "token")
    assert user.fetch() == MODEL


@pytest.mark.parametrize("lacks", [set(), {"X-Linked-Size"}])
def test_credentials_go_to_the_endpoint_alone(user, hub, lacks):
    hub.lacks = lacks
    basic = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for authorization, env in [
        (f"Bearer {TOKEN}", {"HF_TOKEN": TOKEN}),
        (basic, {"HF_ENDPOINT": hub.url.replace("//", f"//me:{TOKEN}@") + "/"}),
    ]:
        hub.authorization = authorization
        with MockHub() as hub.storage:
            hub.storage.faults["GET", BIG] = [403]
            assert "HTTP 403" in user.refused(NOT_FOUND, **env)
            assert user.fetch(**env) == MODEL
            assert {request.headers["Authorization"] for request in hub.storage.requests} == {None}
        shutil.rmtree(user.home)
        hub.storage = hub
        assert user.fetch(**env) == MODEL
        shutil.rmtree(user.home)


def test_credentials_never_leave_this_machine_unencrypted(user, hub):
    """The mock is the proxy, so it sees all that would go to another host."""
    hub.authorization = f"Bearer {TOKEN}"
    for endpoint in ("hub.test", "127.0.0.1.test", f"me:{TOKEN}@hub.test"):
        env = {"HF_ENDPOINT": f"http://{endpoint}", "http_proxy": hub.url, "HF_TOKEN": TOKEN}
        assert "https://" in user.refused(NOT_FOUND, **env)
    assert {request.headers["Authorization"] for request in hub.requests} == {None}
    with MockHub() as proxy:
        assert user.fetch(HF_TOKEN=TOKEN, http_proxy=proxy.url) == MODEL and not proxy.requests


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_the_proxy_variables_are_obeyed(user, hub, silent, variable):
    url = silent[1]
    assert user.fetch(HF_ENDPOINT=url, **{variable: hub.url}) == MODEL
    assert all(request.target.startswith(url) for request in hub.requests)
    assert user.fetch(no_proxy="127.0.0.1", **{variable: url}) == MODEL and user.log == ""


def test_a_private_authority_is_trusted_only_when_named(tmp_path):
    (tmp_path / "trusted").mkdir()
    certificate, key = tmp_path / "trusted" / "hub.pem", tmp_path / "key.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *names], check=True)
    subprocess.run(["openssl", "rehash", certificate.parent], check=True)
    with MockHub(certificate, key) as hub:
        user = User(tmp_path, hub)
        assert "SSL_CERT_FILE" in user.refused(NOT_FOUND)
        files = dict.fromkeys(
            ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], certificate
        )
        for variable, value in (files | {"SSL_CERT_DIR": certificate.parent}).items():
            assert user.fetch(**{variable: value}) == MODEL and "WARNING" not in user.log
