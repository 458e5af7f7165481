"""Training across two hosts that share no folder."""

import os
import signal

import pytest
from harness import EVALUATED, TRAINHOST, wait_until
from hosts import SSH_PORT
from pytest import approx
from ranks import end, finish, mpi_may_leak, process_of, start_logged, steps_done  # noqa: F401

slow = pytest.mark.slow


@pytest.fixture
def launch(hosts, job, tmp_path):
    """Gives a job whose model_dir is on rank 0's own disk, and a starter of launchers for it."""
    done, started = job(EVALUATED), []
    done.dir = hosts.a.disk / "out"

    def start(host, launch_flags, *flags):
        command = [TRAINHOST, "launch", *launch_flags, TRAINHOST, "-p", done.file, "-o", "out"]
        started.append(start_logged([*host.prefix(hosts.disk), *command, *flags], tmp_path))
        return started[-1]

    yield done, start
    end(started)


def on_each_node(hosts, start, workers, *flags, more=()):
    nodes = ["--node_ips", f"{hosts.a.address},{hosts.b.address}", "--nproc_per_node", workers]
    return [start(host, [*nodes, *more], *flags) for host in hosts]


def through_mpirun(hosts, start, workers, *flags, more=()):
    everywhere = ["--hosts", "alpha,beta", "--ssh_port", SSH_PORT, "--nproc_per_node", workers]
    return [start(hosts.a, [*everywhere, *more], *flags)]


def log_of(launchers, status=0):
    return "".join(finish(launchers, status))


@pytest.mark.parametrize(
    ("way", "comm"),
    [
        (on_each_node, "gloo"),
        (through_mpirun, "mpi"),
        pytest.param(through_mpirun, "gloo", marks=slow),
    ],
)
def test_two_hosts_of_two_give_the_losses_of_one_across_a_resume(hosts, job, launch, way, comm):
    done, start = launch
    flags = ["--dist_backend", comm, "--hierarchical_allreduce"]
    finish(way(hosts, start, 2, *flags, "--max_steps=3"))
    log = log_of(way(hosts, start, 2, *flags, "--shard_optimizer"))
    assert f"4 processes on 2 hosts have joined, over {comm}" in log and "within each host" in log
    assert "Resuming from" in log and not list((hosts.b.disk / "out").iterdir())
    one = job(EVALUATED).run("--max_steps=3").run()
    for mode in ("train", "eval"):
        assert done.column("loss", mode) == approx(one.column("loss", mode), abs=1e-4)


@slow
@pytest.mark.parametrize("way", [on_each_node, through_mpirun])
def test_a_host_that_is_cut_off_is_named(hosts, launch, way):
    done, start = launch
    launchers = way(hosts, start, 1, "--max_steps=1000000", "--collective_timeout=3")
    wait_until(lambda: steps_done(done))
    hosts.cut()
    assert "rank 1 on beta has been silent for 3 s" in log_of(launchers, 1)
    assert "rank 0 on alpha has been silent" in (hosts.b.disk / "log/.job.log.1").read_text()


@slow
def test_a_collective_that_stands_still_among_living_ranks_ends_the_job(hosts, launch):
    """Only rank 0's own port stays open."""
    done, start = launch
    launchers = on_each_node(hosts, start, 1, "--max_steps=1000000", "--collective_timeout=2")
    wait_until(lambda: steps_done(done))
    rule = "type filter hook input priority 0; tcp sport 29500 accept; tcp dport 29500 accept;"
    for host in hosts:
        host.run("nft", f"table inet cut {{ chain in {{ {rule} meta l4proto tcp drop; }}; }}")
    hosts.is_cut = True
    assert "a collective has stood still" in log_of(launchers, 1)


@slow
@pytest.mark.parametrize("way", [on_each_node, through_mpirun])
def test_a_restart_after_a_kill_ends_with_the_bits_of_an_unbroken_run(hosts, job, launch, way):
    done, start = launch
    flags = ["--max_steps=150", "--checkpoint_steps=10", "--shard_optimizer"]
    launchers = way(hosts, start, 1, *flags, more=["--max_restarts=1"])
    wait_until(lambda: steps_done(done) > 10)
    os.kill(process_of(1, (hosts.b.disk / "log/.job.log.1").read_text()), signal.SIGKILL)
    assert "Resuming from" in log_of(launchers)
    unbroken = job(EVALUATED).run("--num_replicas=2", *flags)
    assert done.bits() == unbroken.bits() and done.results() == unbroken.results()
