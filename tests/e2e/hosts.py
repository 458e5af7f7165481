"""Two hosts to test on: namespaces joined by a veth pair, each with its own name and sshd.

Any test may ask for the `hosts` fixture. The hosts see this machine's files, but for their users,
their host names, /run and `disk`, a folder that differs on each. Process numbers are the
same inside and out.
"""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from harness import wait_until

SSH_PORT = 3022
SUBNET = "10.77.0.0/24"
UNSHARE = ["unshare", "--net", "--uts", "--mount"]
SEARCHED = f"{os.environ['PATH']}:/usr/sbin:/sbin"

# The host lasts as long as its standard input, so a test run that is killed leaves no sshd.
BOOT = """set -e
hostname "$1"
for file in hosts passwd shadow; do mount --bind $file /etc/$file; done
mount --bind "$1" disk
mount -t tmpfs tmpfs /run
mkdir /run/sshd
ip link set lo up
"$2" -D -f "$PWD/sshd_config" -E "$PWD/$1.sshd.log" &
until ss -ltn | grep -q LISTEN; do kill -0 $!; sleep 0.02; done
echo ready
cat
kill $!
"""


class Host:
    def __init__(self, folder, name, address):
        self.name, self.address = name, address
        self.disk = folder / name  # where the test finds this host's side of Hosts.disk
        self.home = folder / "home"
        self.disk.mkdir()
        sshd = shutil.which("sshd", path=SEARCHED)
        self.boot = subprocess.Popen(
            [*UNSHARE, "sh", "-c", BOOT, "boot", name, sshd],
            cwd=folder,
            env={"PATH": SEARCHED},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.boot.stdout.readline() == b"ready\n"
        self.network = os.readlink(f"/proc/{self.boot.pid}/ns/net")
        self.system = set()
        wait_until(lambda: len(self.processes()) == 3)  # the shell, sshd and cat
        self.system = self.processes()

    def prefix(self, cwd="/"):
        """Put before a command to run it here, in the same process."""
        enter = ["nsenter", f"--target={self.boot.pid}", "--net", "--uts", "--mount"]
        return [*enter, "env", "-C", str(cwd), f"HOME={self.home}", "TMPDIR=/run"]

    def run(self, *command, cwd="/"):
        """Gives the output of a command that must succeed."""
        command = [*self.prefix(cwd), *map(str, command)]
        return subprocess.check_output(command, text=True, env=os.environ | {"PATH": SEARCHED})

    def processes(self):
        """The numbers of the live ones that tests have started here."""
        found = set()
        for link in Path("/proc").glob("[0-9]*/ns/net"):
            with suppress(OSError):
                if os.readlink(link) == self.network:
                    found.add(int(link.parts[2]))
        return found - self.system

    def clear(self):
        for process in self.processes():
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def close(self):
        self.clear()
        self.boot.communicate()


class Hosts:
    def __init__(self, folder):
        self.disk = folder / "disk"
        self.disk.mkdir()
        names = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}
        write_settings(folder, names)
        self.a, self.b = (Host(folder, *pair) for pair in names.items())
        self.a.run(*f"ip link add wire type veth peer name wire netns {self.b.boot.pid}".split())
        for host in self:
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "wire")
            host.run("ip", "link", "set", "wire", "up")
        wait_until(lambda: all(" UP " in host.run("ip", "-br", "link") for host in self))
        self.is_cut = False

    def __iter__(self):
        return iter((self.a, self.b))

    def cut(self):
        """Packets vanish, with no error to either side, as when a switch between them fails."""
        chain = "chain in { type filter hook input priority 0; iifname wire drop; }"
        for host in self:
            host.run("nft", f"table inet cut {{ {chain}; }}")
        self.is_cut = True

    def mend(self):
        for host in self if self.is_cut else ():
            host.run("nft", "delete table inet cut")
        self.is_cut = False


def write_settings(folder, names):
    """ssh finds its files by /etc/passwd, so root's home there is a new one."""
    keys = folder / "home" / ".ssh"
    keys.mkdir(parents=True)
    for key in (keys / "id_ed25519", folder / "host_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    files = {
        "hosts": ["127.0.0.1 localhost", *(f"{address} {name}" for name, address in names.items())],
        "passwd": [
            f"root:*:0:0::{keys.parent}:/bin/sh",
            "sshd:*:65534:65534::/run/sshd:/bin/false",
        ],
        "shadow": ["root:*:::::::"],
        "home/.ssh/known_hosts": ["* " + (folder / "host_key.pub").read_text()],
        "home/.ssh/config": ["KexAlgorithms curve25519-sha256"],  # the default is slow
        "sshd_config": [
            f"ListenAddress 0.0.0.0:{SSH_PORT}",
            f'HostKey "{folder}/host_key"',
            f'AuthorizedKeysFile "{keys}/id_ed25519.pub"',
            "AuthenticationMethods publickey",
            "StrictModes no",
            "PidFile none",
            "SetEnv TMPDIR=/run HWLOC_COMPONENTS=-gl,-opencl",  # MPI needs neither
        ],
    }
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture(scope="session")
def booted_hosts(tmp_path_factory):
    tools = ("unshare", "nsenter", "ip", "nft", "ssh", "sshd")
    if missing := [tool for tool in tools if not shutil.which(tool, path=SEARCHED)]:
        pytest.skip(f"needs {', '.join(missing)}")
    trial = [*UNSHARE, "ip", "link", "add", "type", "veth"]
    if os.geteuid() or subprocess.run(trial, env={"PATH": SEARCHED}).returncode:
        pytest.skip("needs root and network namespaces")
    pair = Hosts(tmp_path_factory.mktemp("hosts"))
    yield pair
    for host in pair:
        host.close()


@pytest.fixture
def hosts(booted_hosts):
    """After each test the hosts are idle, joined and empty again."""
    yield booted_hosts
    booted_hosts.mend()
    for host in booted_hosts:
        host.clear()
        host.run("find", booted_hosts.disk, "-mindepth", "1", "-delete")
