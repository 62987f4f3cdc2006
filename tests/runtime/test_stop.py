import os
import signal
import sys

import psutil
import pytest

from tests.runtime.cluster import wait_until

LEAVES_A_DAEMON = """
    import subprocess, sys, time
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("started")
    time.sleep(float(sys.argv[1]))
"""


@pytest.mark.slow
def test_every_rank_gets_one_sigterm_and_fifty_seconds(cluster):
    cluster.write(
        "train.py",
        """
        import os, pathlib, signal, subprocess, sys, time
        rank, signals = int(os.environ["RANK"]), []
        signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
        helper = subprocess.Popen(["sleep", "600"])
        print("started")
        while not signals:
            time.sleep(0.05)
        time.sleep(50 if rank == 3 else 1)
        saved = pathlib.Path(os.environ["SM_TORCH_CHECKPOINT_DIR"], str(rank))
        saved.write_text(f"{len(signals)} signal, helper {helper.poll()}")
        sys.exit(1 if rank == 2 else 0)
        """,
    )
    checkpoints = cluster.folder / "checkpoints"
    nodes = cluster.start_all(2, processes_per_instance=2, checkpoint_dir=str(checkpoints))
    for node in nodes:
        node.wait_for("started", 2)
    nodes[0].process.terminate()
    os.killpg(nodes[1].process.pid, signal.SIGTERM)
    nodes[0].ends_with(143)
    nodes[1].process.terminate()
    nodes[1].ends_with(143)

    saved = {path.name: path.read_text() for path in checkpoints.iterdir()}
    assert saved == dict.fromkeys("0123", "1 signal, helper None")
    assert not any(node.failures or node.failure_file.exists() for node in nodes)
    assert cluster.survivors() == []


def test_trainer_under_a_shell_script_gets_to_save(cluster):
    cluster.write("run.sh", "python train.py\necho after\n")
    cluster.write(
        "train.py",
        """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), print("saved"), sys.exit()))
        print("started")
        time.sleep(600)
        """,
    )
    node = cluster.start(entry_point="run.sh")
    node.wait_for("started")
    node.process.terminate()

    assert node.ends_with(143).script_lines == ["started", "saved"]


def test_a_stop_that_comes_during_a_fork_is_not_lost(cluster):
    cluster.write("train.py", "")
    stopping = """
        import os, signal
        forked = []
        def stop():
            if forked:
                signal.raise_signal(signal.SIGTERM)
        os.register_at_fork(after_in_child=lambda: forked.append(True), after_in_parent=stop)
    """
    image = cluster.write("image/sitecustomize.py", stopping).parent
    node = cluster.start("algo-1", ["algo-1", "algo-2"], inherited={"PYTHONPATH": str(image)})

    assert "[sm-torch] Stopped during set-up." in node.ends_with(143).lines


def test_stop_while_waiting_for_the_other_nodes(cluster):
    cluster.write("train.py", "")
    node = cluster.start("algo-1", ["algo-1", "algo-2"])
    node.wait_for("Starting train.py")
    node.process.terminate()

    assert node.ends_with(143).failures == []
    assert cluster.survivors() == []


@pytest.mark.slow
def test_success_leaves_no_daemon_behind(cluster):
    cluster.write("train.py", LEAVES_A_DAEMON)
    cluster.start(argv=["0"]).ends_with(0)

    assert cluster.survivors() == []


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["runtime's group", "supervisor", "parent"])
def test_sigkill_leaves_nothing_behind(cluster, victim):
    cluster.write("train.py", LEAVES_A_DAEMON)
    parent = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    node = cluster.start(argv=["600"], prefix=parent if victim == "parent" else ())
    node.wait_for("started")
    assert any(process.name() == "sleep" for process in cluster.survivors())

    if victim == "supervisor":
        psutil.Process(node.process.pid).children()[0].kill()
        assert node.ends_with(137).failure["signal"] == "SIGKILL"
    elif victim == "parent":
        node.process.kill()
    else:
        os.killpg(node.process.pid, signal.SIGKILL)
    wait_until(lambda: not cluster.survivors())


def test_sigkill_of_both_runtime_processes_at_once_leaves_no_child_of_the_script(cluster):
    cluster.write("train.py", LEAVES_A_DAEMON.replace(", start_new_session=True", ""))
    node = cluster.start(argv=["600"], launcher="plain")
    node.wait_for("started")
    both = [guard := psutil.Process(node.process.pid), *guard.children()]
    assert any(process.name() == "sleep" for process in cluster.survivors())

    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in both:
            act(process)

    wait_until(lambda: not cluster.survivors())
