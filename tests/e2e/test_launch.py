"""`trainhost launch`, with shell scripts for workers and with real mpirun and sshd."""

import json
import os
import pty
import random
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import TRAINHOST, trainhost, wait_until
from hosts import SSH_PORT, SUBNET

slow = pytest.mark.slow
needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
AWKWARD = ["two words", "", "it's", '"$HOME"', "`id`;*\\", "a\nb", ":", "--mca", "-np", "é"]
AWKWARD += ["$(touch ran)", "ends\n", "+x", "--"]

# Every worker knows its rank as $r. `idle` leaves a grandchild in a session of its own, notes both
# process numbers, and waits; `all_idle N` waits for N workers to have done so.
PRELUDE = """r=${RANK:-$OMPI_COMM_WORLD_RANK}
idle() { setsid sleep 600 & echo $$ $! >new.$r; mv new.$r pids.$r; while :; do wait; done; }
all_idle() { until [ $(ls | grep -c ^pids) = $1 ]; do sleep 0.02; done; }
"""


def script(text):
    return ["sh", "-c", PRELUDE + text, "worker"]


NOTES_VARIABLES = script("env -0 >env.$r")


def state_of(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


class Launcher:
    """Runs the launcher in a folder, with flags that say where its workers go."""

    def __init__(self, folder):
        self.folder, self.flags, self.prefix, self.started = folder, [], [], []

    def on(self, host, *flags):
        self.prefix, self.flags = host.prefix(self.folder), list(flags)
        return self

    def run(self, *arguments, **options):
        arguments = ["launch", *self.flags, *arguments]
        return trainhost(*arguments, cwd=self.folder, prefix=self.prefix, **options)

    def start(self, *arguments, **options):
        command = map(str, [*self.prefix, TRAINHOST, "launch", *self.flags, *arguments])
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        self.started.append(subprocess.Popen([*command], cwd=self.folder, text=True, **options))
        return self.started[-1]

    def text(self, name):
        return (self.folder / name).read_text()

    def variables(self, rank):
        return dict(entry.split("=", 1) for entry in self.text(f"env.{rank}").split("\0")[:-1])

    def idle_workers(self, count):
        wait_until(lambda: len(list(self.folder.glob("pids.*"))) == count)
        return [int(self.text(f"pids.{rank}").split()[0]) for rank in range(count)]

    def survivors(self):
        noted = " ".join(path.read_text() for path in self.folder.glob("pids.*")).split()
        return [process for process in noted if state_of(process) != "Z"]


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    for name in list(os.environ):
        if re.match("MULTI_HLS|DOCKER_SSHD|MPI_|OMPI_|HC+L_|HABANA_|HOROVOD_|TORCHELASTIC", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HWLOC_COMPONENTS", "-gl,-opencl")  # Open MPI need not look for either
    (tmp_path / "it's $here").mkdir()
    made = Launcher(tmp_path / "it's $here")
    yield made
    for process in made.started:
        process.kill()
        process.communicate()


@pytest.fixture
def cluster(launcher, hosts):
    """On alpha, for two workers there and one on beta."""
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    return launcher.on(hosts.a, "--hosts", "alpha:2,beta:1", "--ssh_port", SSH_PORT)


@pytest.fixture(params=["here", pytest.param("ssh", marks=slow)])
def three(request, launcher):
    """Three workers, either way. Rank 2 is the one behind ssh."""
    if request.param == "ssh":
        return request.getfixturevalue("cluster")
    launcher.flags = ["--nproc_per_node", 3]
    return launcher


def finish(process):
    output, errors = process.communicate(timeout=60)
    return process.returncode, output, errors


# ---- On each node


def test_workers_get_paddles_and_torchruns_variables_with_consecutive_ports(launcher):
    nodes = ["--node_ips", "10.0.0.1, 10.0.0.2", "--node_id", 1, "--current_node_ip", "10.0.0.2"]
    stale = {"RANK": 99, "OMPI_COMM_WORLD_SIZE": 4, "TORCHELASTIC_USE_AGENT_STORE": "True"}
    launcher.run(*nodes, "--nproc_per_node=12", *NOTES_VARIABLES, env=stale)
    endpoints = [f"10.0.0.{node}:{port}" for node in (1, 2) for port in range(6180, 6192)]
    for rank in range(12, 24):
        expected = {
            **dict.fromkeys(["RANK", "ROLE_RANK", "PADDLE_TRAINER_ID"], str(rank)),
            **dict.fromkeys(["WORLD_SIZE", "ROLE_WORLD_SIZE", "PADDLE_TRAINERS_NUM"], "24"),
            **dict.fromkeys(["GROUP_WORLD_SIZE", "PADDLE_NODES_NUM"], "2"),
            "LOCAL_RANK": str(rank - 12),
            "LOCAL_WORLD_SIZE": "12",
            "GROUP_RANK": "1",
            "MASTER_ADDR": "10.0.0.1",
            "MASTER_PORT": "29500",
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
            "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
            "TORCHELASTIC_USE_AGENT_STORE": "False",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "OMPI_COMM_WORLD_SIZE": None,
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS"),
        }
        got = launcher.variables(rank)
        assert {name: got.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "visible", "shares"),
    [
        ("--nproc_per_node 3 --selected_gpus 0,1,2,3,4,5,6,7", "", ["0,1,2", "3,4,5", "6,7"]),
        ("--nproc_per_node 4 --selected_gpus 7,5,3,1,0", "", ["7,5", "3", "1", "0"]),
        ("--nproc_per_node 3 --selected_gpus 4,5", "", ["4", "5", "4"]),
        ("--selected_gpus 2,3", "", ["2", "3"]),
        ("", "4,6", ["0", "1"]),
        ("", "", [None]),
        ("", "GPU-8932f937,-1,2", ["0"]),
        ("", "NoDevFiles", [None]),
        ("--attached", "4,6", [None]),
    ],
)
def test_every_device_is_dealt_out(launcher, flags, visible, shares):
    launcher.run(*flags.split(), *NOTES_VARIABLES, env={"CUDA_VISIBLE_DEVICES": visible})
    workers = int(launcher.variables(0)["WORLD_SIZE"])
    assert [launcher.variables(r).get("FLAGS_selected_gpus") for r in range(workers)] == shares


def test_nodes_of_one_job_agree_on_its_name_and_other_jobs_differ(launcher):
    def name(*flags, **env):
        echo = script("[ $LOCAL_RANK != 0 ] || echo $TRAINHOST_JOB_ID $TORCHELASTIC_RUN_ID")
        return launcher.run("--attached", *flags, *echo, env=env).stdout

    node = ["--node_ips", "10.0.0.1,10.0.0.2", "--node_id"]
    assert name(*node, 0) == name(*node, 1)
    others = [name(*node, 0, *flags) for flags in ([], ["--master_port=7"], ["--nproc_per_node=2"])]
    assert len({*others, name(), name()}) == 5
    assert name(TRAINHOST_JOB_ID="mine") == name(TORCHELASTIC_RUN_ID="mine") == "mine mine\n"


def test_jobs_on_one_machine_each_hold_a_loopback_port_that_rank_0_can_listen_on(launcher):
    listens = """import os, socket
server = socket.create_server((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
print(*server.getsockname(), flush=True)
server.accept()"""
    jobs = [launcher.start("--attached", "python3", "-c", listens) for _ in range(2)]
    first, second = (job.stdout.readline().split() for job in jobs)
    assert first[0] == second[0] == "127.0.0.1" and first[1] != second[1]


def test_logs_append_under_sentas_names_and_rank_0_is_shown(launcher):
    flags = ["--nproc_per_node", 2, "--split_log_path", "a/b", "--log_prefix", "run"]
    talks = script("echo out $r; echo error $r >&2")
    assert "2 on 127.0.0.1" in launcher.run(*flags, *talks).stderr
    done = launcher.run(*flags, "--print_config", "False", *talks)
    assert (done.stdout, done.stderr) == ("out 0\nerror 0\n", "")
    for rank in (0, 1):
        assert launcher.text(f"a/b/run.job.log.{rank}") == f"out {rank}\nerror {rank}\n" * 2
    assert "echo out $r" in launcher.text("a/b/run.launch.log")
    assert (launcher.folder / "a/b/run.launch.log").stat().st_mode & 0o077 == 0  # it quotes workers


@pytest.mark.parametrize("value", [" true", " 1", "=1", "=yes", " False", " 0", "=0", " no"])
def test_a_switch_takes_the_usual_words_for_true_and_false(launcher, value):
    done = launcher.run(*f"--print_config{value} echo hi".split())
    assert (done.stdout, bool(done.stderr)) == ("hi\n", value[1:] in ("true", "1", "yes"))


def test_a_reader_that_leaves_does_not_end_the_job(launcher):
    job = launcher.start(*script("seq 100000"))
    job.stdout.close()
    assert job.wait(60) == 0
    assert launcher.text("log/.job.log.0").endswith("\n100000\n")
    launcher.started.clear()


@slow
def test_each_node_finds_itself_and_restarts_its_own_workers(launcher, hosts):
    talks = """import os, socket, sys
rank, attempt = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]) + int(attempt)
peer = socket.create_server(place).accept()[0] if rank == "0" else socket.socket()
while rank == "1" and peer.connect_ex(place):
    pass
if rank == "1":
    peer.send(b"!") if attempt == "1" else os.kill(os.getpid(), 9)
sys.exit(rank == "0" and not peer.recv(1))"""
    flags = ["--node_ips", "alpha,10.77.0.2", "--max_restarts", 2, "python3", "-c", talks]
    a, b = map(finish, [launcher.on(host).start(*flags) for host in hosts])
    assert a[0] == b[0] == 0
    assert "rank 0 on alpha exited with status 1" in a[2]
    assert "rank 1 on beta was killed by signal 9" in b[2]


def test_arguments_and_the_logs_names_reach_every_worker_as_typed(three):
    odd = "a, 'b' \"c\" $(touch ran)\n\\n"
    flags = ["--split_log_path", odd, "--log_prefix", odd]
    three.run(*flags, *script("""printf '%s\\0' "$@" """), *AWKWARD)
    for rank in range(3):
        assert three.text(f"{odd}/{odd}.job.log.{rank}").split("\0")[:-1] == AWKWARD
    assert [path.name for path in three.folder.iterdir()] == [odd]


@needs_mpirun
def test_the_hcl_config_holds_its_text_as_typed(launcher):
    flags = ["--hosts", "localhost", "--hls_type", odd := "a\\n'b' \"$(id)\""]
    done = launcher.run(*flags, *script('cat "$HCL_CONFIG_PATH"'), env={"HABANA_HCCL_COMM_API": 0})
    assert json.loads(done.stdout)["HCL_TYPE"] == odd


# ---- Attached

ATTACHED = [[], pytest.param(["--hosts", "localhost"], marks=needs_mpirun)]


@pytest.mark.parametrize("way", ATTACHED)
def test_attached_workers_have_the_launchers_own_streams_and_leave_no_files(launcher, way):
    streams = script("readlink /proc/$$/fd/1; readlink /proc/$$/fd/2 >&2; nproc")
    job = launcher.start("--attached", *way, "--nproc_per_node", 5, "--", *streams)
    output, errors = (os.readlink(f"/proc/self/fd/{s.fileno()}") for s in (job.stdout, job.stderr))
    status, printed, complained = finish(job)
    unbound = subprocess.check_output("nproc", text=True).strip()
    assert (status, complained.split()) == (0, [errors] * 5)
    assert sorted(printed.split()) == [unbound] * 5 + [output] * 5
    assert not list(launcher.folder.iterdir())


def test_attached_the_launcher_speaks_only_of_a_killed_worker(launcher):
    assert launcher.run("--attached", *script("exit 2"), status=2).stderr == ""
    done = launcher.run("--attached", *script("kill -SEGV $$"), status=128 + signal.SIGSEGV)
    assert re.fullmatch(
        r"trainhost launch: rank 0 on \S+ was killed by signal 11 .*\n", done.stderr
    )


@pytest.mark.parametrize("way", ATTACHED)
def test_ctrl_c_on_a_terminal_reaches_each_worker_once(launcher, way):
    keyboard, terminal = pty.openpty()
    counts = script(
        "trap 'echo >>got.$r; (sleep 0.3; kill -USR1 $$) &' INT; trap 'exit 130' USR1; idle"
    )
    launcher.prefix = ["setsid", "--ctty", "env", "--default-signal"]
    job = launcher.start("--attached", *way, "--nproc_per_node", 2, *counts, stdin=terminal)
    launcher.idle_workers(2)
    os.write(keyboard, b"\x03")
    assert finish(job) == (130, "", "")
    assert [launcher.text(f"got.{rank}") for rank in (0, 1)] == ["\n", "\n"]
    os.close(keyboard)
    os.close(terminal)


@slow
@needs_mpirun
def test_mpirun_on_one_machine_listens_on_loopback_only(launcher, hosts):
    done = launcher.on(hosts.a).run("--attached", "--hosts", "localhost", "ss", "-ltnpH")
    places = [line.split()[3] for line in done.stdout.splitlines() if "mpirun" in line]
    assert places and all(re.match(r"127\.0\.0\.1|.*%lo:", place) for place in places)


# ---- Failures and signals


def test_the_first_failure_ends_all_and_is_told_with_its_host_and_last_lines(three):
    works = """[ $r = 1 ] && trap '' TERM; [ $r = 2 ] || idle
all_idle 2; kill -STOP $(cut -d' ' -f1 pids.0); seq 100 130; hostname >host; exit 7"""
    errors = three.run(*script(works), status=7).stderr
    assert f"rank 2 on {three.text('host').strip()} exited with status 7" in errors
    assert re.findall(r"\| (\d+)", errors) == [str(line) for line in range(121, 131)]
    assert re.search(r"rank [01] on \S+, rank [01] on \S+ did not end", errors)
    assert not three.survivors()


def test_the_last_lines_start_at_a_whole_character(three):
    works = "[ $r = 2 ] || idle; all_idle 2; printf '⟦%.0s' $(seq 600); echo; exit 7"
    assert re.findall(r": \| (.*)", three.run(*script(works), status=7).stderr) == ["⟦" * 499]


def test_a_killed_rank_is_blamed_though_its_peers_fail_first(three):
    works = "touch up.$r; until [ -e up.0 -a -e up.2 ]; do sleep 0.02; done\n"
    done = three.run(*script(works + "[ $r = 2 ] || exit 1; sleep 0.2; kill -9 $$"), status=137)
    assert re.findall(r"rank (\d) on \S+ (?:was|exited)", done.stderr) == ["2"]


def test_a_rank_whose_supervisor_is_killed_is_named(launcher):
    ends_supervisor = script("[ $r = 1 ] && kill -9 $PPID; exec sleep 600")
    done = launcher.run("--nproc_per_node", 2, *ends_supervisor, status=128 + signal.SIGKILL)
    assert f"rank 1 on {os.uname().nodename} was killed by signal 9" in done.stderr


def test_restarts_go_on_until_the_job_succeeds(three):
    works = "n=$TORCHELASTIC_RESTART_COUNT; echo $n $TRAINHOST_JOB_ID; [ $r$n != 20 ]"
    done = three.run("--max_restarts", 3, *script(works))
    name = done.stdout.split()[1]
    assert done.stdout == f"0 {name}\n1 {name}\n"


@pytest.mark.parametrize(("status", "runs"), [(1, 3), (143, 3), (2, 1), (3, 1), (130, 1)])
def test_restarts_are_counted_and_skip_what_would_only_fail_again(launcher, status, runs):
    done = launcher.run("--max_restarts", 2, *script(f"echo; exit {status}"), status=status)
    assert done.stdout == "\n" * runs


@slow
def test_a_signal_reaches_all_workers_and_they_take_their_time_to_save(cluster):
    saves = "trap '[ $r = 2 ] && sleep 3.2; echo >>saved.$r; exit 143' TERM; idle"
    job = cluster.start("--max_restarts", 1, *script(saves))
    cluster.idle_workers(3)
    job.terminate()
    assert finish(job)[0] == 143
    assert [cluster.text(f"saved.{rank}") for rank in range(3)] == ["\n"] * 3
    assert not cluster.survivors()


@slow
def test_a_worker_that_stops_on_a_signal_does_not_hurry_the_others(launcher):
    saves = "trap '[ $r = 0 ] && sleep 3; touch saved.$r; exit 143' TERM; idle"
    job = launcher.start("--nproc_per_node", 2, *script(saves))
    os.kill(launcher.idle_workers(2)[1], signal.SIGTERM)
    assert finish(job)[0] == 143
    assert (launcher.folder / "saved.0").exists()


def test_sigterm_reaches_workers_that_went_on_after_another_signal(three):
    three.prefix = [*three.prefix, "env", "--default-signal"]
    job = three.start(*script("trap 'echo >>got.$r' HUP; idle"))
    three.idle_workers(3)
    job.send_signal(signal.SIGHUP)
    wait_until(lambda: len(list(three.folder.glob("got.*"))) == 3)
    job.send_signal(signal.SIGHUP)
    job.terminate()
    assert finish(job)[0] == 143
    assert [three.text(f"got.{rank}") for rank in range(3)] == ["\n"] * 3


def test_a_step_that_a_signal_stopped_is_named(launcher):
    errors = launcher.run("--prepare", "exit 143", "true", status=143).stderr
    assert re.search(r"`exit 143` on \S+ exited with status 143", errors)


@slow
def test_a_failure_whose_report_mpirun_loses_is_no_success(cluster):
    env = {"OMPI_MCA_iof_base_redirect_app_stderr_to_stdout": 1}
    assert "only 2 of 3 ranks" in cluster.run(*script("[ $r != 2 ]"), env=env, status=1).stderr


@slow
@needs_mpirun
def test_a_restart_survives_an_upgrade_of_the_launcher(launcher):
    shutil.copy(TRAINHOST, launcher.folder / "copy")
    upgrades = "[ -e done ] || { cp copy new; mv new copy; touch done; exit 1; }"
    command = ["./copy", "launch", "--hosts=localhost", "--max_restarts=1", *script(upgrades)]
    env = os.environ | {
        "TRAINHOST_PLUGIN_PATH": str(next(TRAINHOST.parents[1].rglob("command-launch.so")).parent)
    }
    subprocess.run(command, cwd=launcher.folder, env=env, check=True, timeout=60)


@slow
def test_ctrl_c_again_gives_up(launcher):
    job = launcher.start(*script("trap '' INT; idle"))
    launcher.idle_workers(1)
    wait_until(lambda: job.send_signal(signal.SIGINT) or job.poll())
    assert job.returncode == 130 and not launcher.survivors()


def test_ctrl_z_stops_the_workers_and_nothing_outlives_a_killed_launcher(three):
    job = three.start(*script("trap '' TERM; idle"))
    workers = three.idle_workers(3)
    for number, state in [(signal.SIGTSTP, "T"), (signal.SIGCONT, "S"), (signal.SIGTSTP, "T")]:
        job.send_signal(number)
        wait_until(lambda state=state: all(state_of(one) == state for one in [job.pid, *workers]))
    job.kill()
    wait_until(lambda: not three.survivors())


@slow
def test_nothing_is_left_on_any_host_when_mpirun_is_killed(cluster, hosts):
    job = cluster.start(*script("trap '' TERM; idle"))
    cluster.idle_workers(3)
    os.kill(
        int(re.search(r"mpirun started as process (\d+)", cluster.text("log/launch.log"))[1]), 9
    )
    status, _, errors = finish(job)
    assert status == 137 and "mpirun was killed" in errors
    wait_until(lambda: not hosts.a.processes() and not hosts.b.processes())


@slow
def test_a_host_that_is_cut_off_does_not_hold_up_the_end(cluster, hosts):
    job = cluster.start(*script("trap 'echo rank 2 is silent; exit 1' USR1; idle"))
    first = cluster.idle_workers(3)[0]
    hosts.cut()
    os.kill(first, signal.SIGUSR1)
    status, _, errors = finish(job)
    assert status == 1 and "| rank 2 is silent" in errors
    assert not hosts.a.processes()
    hosts.mend()
    wait_until(lambda: not cluster.survivors())


# ---- Preparing


def fake_trainhost(launcher):
    program = launcher.folder / "trainhost"
    program.write_text('#!/bin/sh\necho "$OMPI_COMM_WORLD_RANK$RANK:$*" >>"calls.$(hostname)"\n')
    program.chmod(0o755)
    return program


@pytest.mark.parametrize(
    ("arguments", "flags", "prepared"),
    [
        ("--params p.yaml -m eval", [], True),
        ("CPU --params=p.yaml", [], True),
        ("-p p.yaml", [], True),
        ("-p p.yaml", ["--attached"], False),
        ("prepare -p p.yaml", [], False),
        ("--version", [], False),
    ],
)
def test_only_a_trainhost_run_is_prepared(launcher, arguments, flags, prepared):
    launcher.run(*flags, fake_trainhost(launcher), *arguments.split())
    calls = launcher.text(f"calls.{os.uname().nodename}").splitlines()
    assert calls == [f":prepare {arguments}"] * prepared + [f"0:{arguments}"]


@slow
def test_each_host_is_prepared_once_in_order_and_outside_the_job(cluster):
    steps = [f"--prepare=echo {word} >>calls.$(hostname)" for word in ("one", "two")]
    cluster.run(*steps, fake_trainhost(cluster), "-p", "p.yaml")
    before = ["one", "two", ":prepare -p p.yaml"]
    assert cluster.text("calls.beta").splitlines() == [*before, "2:-p p.yaml"]
    assert cluster.text("calls.alpha").splitlines()[:-2] == before


@slow
def test_a_failed_preparation_names_its_host_and_starts_no_worker(cluster):
    step = "[ $(hostname) = alpha ] || { echo no room; exit 5; }"
    errors = cluster.run("--prepare", step, "--max_restarts", 1, "touch", "ran", status=5).stderr
    assert "on beta exited with status 5" in errors and "| no room" in errors
    assert not (cluster.folder / "ran").exists()


@slow
def test_a_host_that_ssh_cannot_reach_is_named(cluster):
    done = cluster.run("--ssh_port", SSH_PORT + 1, "touch", "ran", status=None)
    assert done.returncode != 0 and f"host beta port {SSH_PORT + 1}" in done.stderr


# ---- For all hosts


@needs_mpirun
def test_arguments_and_variables_cross_ssh_as_typed_and_this_host_has_the_first_ranks(
    launcher, hosts
):
    (launcher.folder / "hosts").write_text(
        "# two\n\nbeta slots=2 max_slots=4\r\n10.77.0.1 # last\n"
    )
    works = script("""env -0 >env.$r; hostname >host.$r; printf '%s\\0' "$@" >words.$r; echo $r""")
    env = {"DOCKER_SSHD_PORT": SSH_PORT, "MPI_ROOT": Path(shutil.which("mpirun")).parents[1]}
    env |= {"HABANA_X": "a 'b' $c", "HF_TOKEN": "secret", "PRIVATE": 1, "RANK": 9}
    flags = ["--hostfile", "hosts", "--selected_gpus", "0,1,2"]
    assert launcher.on(hosts.a, *flags).run(*works, *AWKWARD, env=env).stdout == "0\n"
    assert launcher.text("log/mpi_hostfile") == "10.77.0.1 slots=3\nbeta slots=2\n"
    assert [launcher.text(f"host.{r}").strip() for r in range(5)] == ["alpha"] * 3 + ["beta"] * 2
    every = [launcher.variables(rank) for rank in range(5)]
    assert [got["FLAGS_selected_gpus"] for got in every] == ["0", "1", "2", "0,1", "2"]
    for rank, got in enumerate(every):
        assert launcher.text(f"words.{rank}").split("\0")[:-1] == AWKWARD
        assert got["HABANA_X"] == "a 'b' $c"
        assert got.get("HF_TOKEN") == ("secret" if rank < 3 else None)
        assert (got["MASTER_ADDR"], got["OMPI_MCA_btl_tcp_if_include"]) == (hosts.a.address, SUBNET)
        assert got["TRAINHOST_JOB_ID"] == every[0]["TRAINHOST_JOB_ID"] and "RANK" not in got
    assert "PRIVATE" not in every[4] and "secret" not in launcher.text("log/launch.log")


@slow
@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (["alpha", "gpu.east.test"], []),
        (["alpha", "job_worker_1"], []),
        (["127.0.1.1", "root@beta"], ["--split_log_path="]),
    ],
)
def test_ssh_gets_a_hosts_name_whole(cluster, names, flags):
    env = {"OMPI_MCA_plm_rsh_args": "-o HostName=beta -o PermitLocalCommand=yes"}
    env["OMPI_MCA_plm_rsh_args"] += " -o LocalCommand=>ssh.%n"
    env["OMPI_MCA_oob_tcp_if_exclude"] = env["OMPI_MCA_btl_tcp_if_exclude"] = "lo"
    cluster.run("--hosts", ",".join(names), *flags, *script("hostname >host.$r"), env=env)
    assert [cluster.text(f"host.{rank}") for rank in (0, 1)] == ["alpha\n", "beta\n"]
    assert [path.name for path in cluster.folder.glob("ssh.*")] == [
        f"ssh.{names[1].split('@')[-1]}"
    ]


@slow
def test_interfaces_that_the_user_avoids_do_not_clash_with_the_launchers(cluster):
    env = {"OMPI_MCA_oob_tcp_if_exclude": "lo,docker0"}
    for flags in ([], ["--interface", "wire"], ["--hosts", "localhost"]):
        cluster.run(*flags, "true", env=env)


@needs_mpirun
def test_workers_stay_on_the_processors_that_taskset_gave(launcher):
    last = max(os.sched_getaffinity(0))
    launcher.prefix = ["taskset", "-c", str(last)]
    assert launcher.run("--hosts", "localhost", *script("taskset -cp $$")).stdout.endswith(
        f": {last}\n"
    )


@slow
def test_a_launcher_outside_the_job_shows_rank_0_from_its_host(cluster, hosts):
    done = cluster.run("--hosts", "beta:2", *script("echo $r $(hostname) $MASTER_ADDR >&2"))
    assert done.stdout == f"0 beta {hosts.b.address}\n"


@slow
@needs_mpirun
def test_each_host_gets_its_own_folder_logs_and_hcl_config(launcher, hosts):
    work = hosts.a.disk / "work"
    work.mkdir()
    launcher.prefix = hosts.a.prefix(hosts.disk / "work")
    env = {"MULTI_HLS_IPS": "10.77.0.1,10.77.0.2", "HABANA_HCCL_COMM_API": 0}
    launcher.run("--nproc_per_node", 2, *script('cat "$HCL_CONFIG_PATH"'), env=env)
    config = json.loads((hosts.b.disk / "work/log/.job.log.3").read_text())
    assert config == {"HCL_PORT": 53432, "HCL_RANKS": ["10.77.0.1"] * 2 + ["10.77.0.2"] * 2}
    assert json.loads((work / "log/hcl_config_4.json").read_text()) == config
    assert not (work / "log/.job.log.3").exists()


@slow
@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs Open MPI's headers")
def test_an_mpi_program_works_across_the_hosts(cluster):
    source = """#include <mpi.h>
    int main(void) { int sum = 5; MPI_Init(0, 0);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Finalize(); return sum; }"""
    compile_it = ["mpicc", "-x", "c", "-", "-o", cluster.folder / "sum"]
    subprocess.run(compile_it, input=source, text=True, check=True)
    cluster.run("./sum", status=15)


@slow
@needs_mpirun
def test_workers_are_bound_to_cores_of_their_own(launcher):
    cores = subprocess.check_output(["lscpu", "-p=core"], text=True)
    if len(set(re.findall(r"^\d+", cores, re.M))) < 2 or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    launcher.run("--hosts", "localhost:2", *script("taskset -p $$ >cores.$r"))
    first, second = (int(launcher.text(f"cores.{rank}").split()[-1], 16) for rank in (0, 1))
    assert not first & second


@slow
@needs_mpirun
def test_under_kubernetes_the_cluster_gives_the_hosts_and_prepares_them(launcher, hosts):
    (launcher.folder / "given").write_text("alpha slots=1\nbeta slots=2\n")
    env = {"OMPI_MCA_orte_default_hostfile": "given", "OMPI_MCA_plm_rsh_args": f"-p{SSH_PORT}"}
    launcher.on(hosts.a).run("--kubernetes_run", fake_trainhost(launcher), "-p", "p", env=env)
    assert sorted(launcher.text("calls.beta").splitlines()) == ["1:-p p", "2:-p p"]
    assert not (launcher.folder / "log/mpi_hostfile").exists()


def test_under_the_clusters_own_mpirun_the_launcher_becomes_the_command(launcher):
    inside = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": 1}
    assert launcher.run("--kubernetes_run", *script("echo $r"), env=inside).stdout == "1\n"
    refused = launcher.run("--hosts", "localhost", "true", env=inside, status=2)
    assert "under mpirun" in refused.stderr
    inside["OMPI_COMM_WORLD_LOCAL_SIZE"] = 2
    launcher.run("--kubernetes_run", 1, "--nproc_per_node=2", "true", env=inside)
    for flag in ("--nproc_per_node", "--log_prefix", "--master_port", "--max_restarts"):
        refused = launcher.run("--kubernetes_run", flag, 3, "true", env=inside, status=2)
        assert refused.stderr.startswith(f"{flag}: ")


# ---- Dry runs. They only look names up, so they name hosts by number.

TWO = ["--dry_run", "--hosts", "10.77.0.1,10.77.0.2", "--nproc_per_node", 2]


def test_a_dry_run_prints_commands_that_a_shell_reads_back_and_writes_nothing(launcher):
    env = {"MPI_ROOT": "/opt/mpi", "DOCKER_SSHD_PORT": 77, "MPI_TCP_INCLUDE": "eth3"}
    printed = launcher.run(*TWO, "--prepare", "touch x", "echo", *AWKWARD, env=env).stdout
    assert "10.77.0.1 slots=2\n10.77.0.2 slots=2\n" in printed and "sh -c 'touch x'" in printed
    workers, mpirun = map(shlex.split, printed.split("workers: ")[1].split("through: "))
    assert workers == ["echo", *AWKWARD]
    assert mpirun[:3] == ["/opt/mpi/bin/mpirun", "--prefix", "/opt/mpi"]
    assert mpirun[mpirun.index("plm_rsh_args") + 1].endswith("-p 77")
    assert mpirun[mpirun.index("btl_tcp_if_include") + 1] == "eth3"
    assert not list(launcher.folder.iterdir())


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (
            {"HOROVOD_HIERARCHICAL_ALLREDUCE": 1, "HCL_PORT": 5332},
            {"HCL_PORT": 5332, "HCL_COUNT": 2},
        ),
        ({}, {"HCL_PORT": 53432, "HCL_RANKS": ["10.77.0.1"] * 2 + ["10.77.0.2"] * 2}),
        ({"HABANA_NCCL_COMM_API": "True"}, None),
        ({"HCCL_OVER_TCP": 1}, None),
        ({"HCL_CONFIG_PATH": "/mine.json"}, None),
    ],
)
def test_the_hcl_config_follows_habanas_rules(launcher, env, expected):
    env = {"HABANA_NCCL_COMM_API": "false"} | env
    printed = launcher.run(*TWO, "--hls_type", "HLS1-H", "true", env=env).stdout
    found = re.search(r"'(\{.*\})'", printed)
    assert (found and json.loads(found[1])) == (expected and expected | {"HCL_TYPE": "HLS1-H"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "COMMAND is missing"),
        ("--params p.yaml", "the command is missing"),
        ("--nproc_per_nod 2 true", "the nearest is --nproc_per_node"),
        ("--nproc_per_node 0 true", "--nproc_per_node"),
        ("--hosts", "needs a value"),
        ("--node_ips a,b --node_id 2 true", "must be below 2"),
        ("--node_ips a,b --node_id 0 --current_node_ip b true", "--current_node_ip: b is not"),
        ("--node_ips 10.77.0.1,10.77.0.2 true", "give --node_id"),
        ("--node_ips a --hosts a true", "--node_ips: is for a launcher on each node"),
        ("--started_port 65535 --nproc_per_node 2 true", "no room"),
        ("--selected_gpus 0,x true", "expected numbers"),
        ("--hosts=-v true", "not a host's name"),
        ("--hosts a,a true", "comes twice"),
        ("--hosts localhost,127.0.0.1 true", "both this machine"),
        ("--kubernetes_run --bind_to_cores true true", "leaves this to the cluster"),
        ("--split_log_path= --log_prefix x true", "keeps no logs"),
        ("--hosts a:0 true", "expected from 1 to"),
        ("--hostfile absent true", "absent: cannot open"),
        ("--hosts localhost --interface $(lo) true", "--interface: expected interfaces"),
        ("--ssh_port 22 true", "give --hosts too"),
        ("--kubernetes_run --prepare x true", "leaves this to the cluster"),
        ("--attached --log_prefix x true", "does not go with --attached"),
        ("./absent", "./absent: cannot run"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(launcher, arguments, message):
    assert message in launcher.run(*arguments.split(), status=2).stderr


def test_a_host_list_may_come_from_a_file_with_windows_line_ends(launcher):
    done = launcher.run("--dry_run", "true", env={"MULTI_HLS_IPS": "10.77.0.1\r\n10.77.0.2\r"})
    assert "10.77.0.1 slots=1\n10.77.0.2 slots=1\n" in done.stdout


def test_any_hostfile_is_read_or_refused_by_its_line(launcher):
    choose = random.Random(1)
    for _ in range(30):
        slots = {f"10.77.0.{n}": choose.randint(1, 9) for n in choose.sample(range(1, 99), 3)}
        forms = ["{} slots={}", "{}:{}", "\t{}  max-slots=9 slots = {} # slots=1"]
        forms += ["{} max_slots={}", "{} slots={} max_slots=99"]
        lines = [choose.choice(forms).format(*pair) for pair in slots.items()]
        faults = ["a slots", "a slots=-1", "a b", "a slots=99999999999", "é", "a:", "= 'a"]
        bad = choose.choice([None, None, 0, 1, 2])
        if bad is not None:
            lines[bad] = choose.choice(faults)
        (launcher.folder / "hosts").write_bytes(choose.choice(["\n", "\r\n"]).join(lines).encode())
        done = launcher.run("--dry_run", "--hostfile=hosts", "true", status=0 if bad is None else 2)
        if bad is None:
            assert "".join(f"{host} slots={n}\n" for host, n in slots.items()) in done.stdout
        else:
            assert done.stderr.startswith(f"hosts:{bad + 1}: ")
