"""llama.cpp and Ollama: finding their programs, and serving a model on a loopback port."""

import json
import os
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest
from harness import ROOT, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    """In $TRAINHOST_LLAMA_BIN, where scripts/peer-env puts it, or on PATH. Skips if in none."""
    folders = [os.environ.get("TRAINHOST_LLAMA_BIN"), *ROOT.glob("build/peer/*/bin")]
    path = os.pathsep.join(str(folder) for folder in [*folders, os.environ["PATH"]] if folder)
    return shutil.which(name, path=path) or pytest.skip(
        f"needs {name}; scripts/peer-env installs it with micromamba"
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, port, env):
        self.port, self.env = port, env

    def ask(self, path, body=None):
        """The JSON of the reply, which has "error" after a refusal."""
        data = None if body is None else json.dumps(body).encode()
        try:
            with DIRECT.open(f"http://127.0.0.1:{self.port}{path}", data, timeout=300) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            with refusal:
                return json.load(refusal)


@contextmanager
def serving(command, server, health, log):
    def is_ready():
        assert process.poll() is None, log.read_text(errors="replace")
        try:
            return "error" not in server.ask(health)
        except OSError:
            return False

    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=server.env)
    try:
        wait_until(is_ready, 120)
        yield server
    finally:
        process.terminate()
        process.wait()


def llama_server(file, *flags):
    server = Server(free_port(), os.environ)
    command = [program("llama-server"), "-m", file, "--host", "127.0.0.1", "--port", server.port]
    command += ["--threads", 1, "--parallel", 1, "--no-warmup", *flags]
    return serving(list(map(str, command)), server, "/health", file.with_suffix(".log"))


class Ollama(Server):
    def create(self, modelfile):
        """Returns the model's name."""
        name = f"model{len(self.ask('/api/tags')['models'])}"
        command = [program("ollama"), "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return name

    def chat(self, model, messages, **more):
        return self.ask("/api/chat", {"model": model, "messages": messages, "stream": False} | more)


def ollama_server(home):
    """It keeps everything in `home`, and asks no other host for anything."""
    port = free_port()
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_MODELS": str(home / "models")}
    env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_MAX_LOADED_MODELS": "1"}
    return serving([program("ollama"), "serve"], Ollama(port, env), "/api/version", home / "log")
