"""A Hugging Face Hub on loopback, which serves folders, records requests and injects faults."""

import contextlib
import hashlib
import os
import ssl
import threading
from collections import defaultdict, namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

Request = namedtuple("Request", "method target file headers connection")
LARGE_SUFFIXES = (".safetensors", ".bin", ".model")
SIGNATURE = "signature=hush"


def environment(home, endpoint, **more):
    """The inherited variables, less all that could lead to another hub or cache."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "SSL_CERT_"))
        and not name.upper().endswith(("_PROXY", "_CA_BUNDLE"))
    }
    own = {"HF_HOME": home, "HF_ENDPOINT": endpoint} | more
    return inherited | {name: str(value) for name, value in own.items()}


def etag_of(file, content):
    if file.endswith(LARGE_SUFFIXES):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class MockHub(ThreadingHTTPServer):
    """Use it in a `with`.

    lacks: the headers that it does not send, and "HEAD" or "Range" if it does not take them.
    etag: makes the ETag header from a file's name and content.
    storage: another hub, or itself, to which it redirects for large files.
    authorization: the header that it demands.
    faults: by method and file, what happens to the next requests: a status, "cut", "stall",
        "corrupt", or a function to call first.
    """

    def __init__(self, certificate=None, key=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.repos, self.stored, self.requests = defaultdict(dict), {}, []
        self.lacks, self.faults = set(), {}
        self.etag = lambda file, content: f'"{etag_of(file, content)}"'
        self.storage = self.authorization = None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def publish(self, repo, folder, revision="main"):
        """Makes a commit of what the folder holds now, and returns it."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        etags = [(file, etag_of(file, content)) for file, content in files.items()]
        commit = hashlib.sha1(repr(etags).encode()).hexdigest()
        self.repos[repo][revision] = self.repos[repo][commit] = (commit, files)
        return commit

    def downloads(self):
        return [request.file for request in self.requests if request.method == "GET"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # a client may hang up
            super().handle()

    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        repo, _, rest = path[1:].partition("/resolve/")
        revision, _, file = map(unquote, rest.partition("/"))
        hub.requests.append(Request(self.command, self.path, file, self.headers, self.connection))
        faults = hub.faults.get((self.command, file))
        self.fault = faults.pop(0) if faults else None
        if callable(self.fault):
            self.fault()
        if isinstance(self.fault, int):
            self.reply(self.fault, {}, b"trouble")
        elif self.command in hub.lacks:
            self.reply(501, {})
        elif hub.authorization not in (None, self.headers["Authorization"]):
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif path in hub.stored:
            self.send_file(hub.stored[path], {"ETag": f'"{"5" * 64}"'})
        elif repo not in hub.repos:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif revision not in hub.repos[repo]:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        else:
            self.resolve(file, *hub.repos[repo][revision])

    do_HEAD = do_GET

    def resolve(self, file, commit, files):
        hub, headers = self.server, {"X-Repo-Commit": commit}
        if file not in files:
            if "X-Error-Code" in hub.lacks:
                return self.reply(404, {})
            return self.reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        content, etag = files[file], hub.etag(file, files[file])
        if not (hub.storage and file.endswith(LARGE_SUFFIXES)):
            return self.send_file(content, headers | {"ETag": etag})
        path = f"/stored/resolve/{commit}/{file}"
        hub.storage.stored[path] = content
        location = f"{'' if hub.storage is hub else hub.storage.url}{path}?{SIGNATURE}"
        linked = {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(content)}
        return self.reply(302, headers | linked, b"moved")

    def send_file(self, content, headers):
        if not self.headers["Range"] or "Range" in self.server.lacks:
            return self.reply(200, headers, content)
        start, size = int(self.headers["Range"][len("bytes=") : -1]), len(content)
        if start >= size:
            return self.reply(416, {})
        part = {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
        return self.reply(206, headers | part, content[start:])

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            if name not in self.server.lacks:
                self.send_header(name, value)
        if "Content-Length" in self.server.lacks:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.fault in ("cut", "stall"):
            body, self.close_connection = body[: len(body) // 2], True
        elif self.fault == "corrupt":
            body = body[:-1] + bytes([body[-1] ^ 1])
        if self.command == "GET":
            self.wfile.write(body)
        if self.fault == "stall":
            self.server.closing.wait()
