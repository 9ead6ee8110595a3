"""The command as a process: closed streams, broken pipes, full disks, signals and workers."""

import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.harness import TIMEOUT_S, TRAGUS, run_tragus
from tragus.demo import RECORDING
from tragus.tools.record import save_recording

WORKER_SCRIPT = """
from tragus_training._support.parallel import map_in_parallel

try:
    list(map_in_parallel(exec, ["import os, time; print(os.getpid(), flush=True); time.sleep(600)"]))
except ChildProcessError as error:
    print(error)
"""


def run_shell(line):
    return subprocess.run(["bash", "-c", line, TRAGUS], capture_output=True, text=True, timeout=TIMEOUT_S)


@pytest.mark.parametrize(("redirection", "status"), [("<&- >&- 2>&-", 0), (">/dev/full", 1)])
def test_closed_or_full_stream_gives_no_traceback(redirection, status):
    result = run_shell(f'"$0" boards {redirection}')
    assert (result.returncode, result.stderr.count("\n")) == (status, status)


def test_plot_is_written_when_stdout_is_a_broken_pipe(start_tragus, tmp_path):
    arguments = "replay", RECORDING, "--model", "head", "--plot", tmp_path / "plot.png"
    process = start_tragus(*arguments, stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait(TIMEOUT_S) == 0
    assert (tmp_path / "plot.png").exists()


def test_daemon_survives_a_full_log_pipe_and_cleans_up_on_sighup(start_tragus, message_receiver, run_cli, tmp_path):
    _, log_descriptor = os.pipe2(os.O_NONBLOCK)
    control = tmp_path / "control"
    options = "--model", "head", "--udp", message_receiver.address, "--control", control
    reset_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # pytest may run under nohup
    process = start_tragus(
        "run", "--device", "-", *options, stdin=subprocess.PIPE, stderr=log_descriptor, preexec_fn=reset_sighup
    )
    assert message_receiver.receive_message()["state"] == "stalled"
    with pytest.raises(BlockingIOError):
        while True:
            os.write(log_descriptor, bytes(4_096))
    os.set_blocking(log_descriptor, True)

    assert run_cli("control", "unignore", "1:2", "--socket", control)[0] == 0  # the daemon logs its rejection
    assert run_cli("control", "yaw", "25", "--socket", control)[0] == 0
    message_receiver.wait_until(lambda message: message["yaw_deg"] == 25)
    process.send_signal(signal.SIGHUP)
    assert process.wait(TIMEOUT_S) == 0
    assert not control.exists()


def test_concurrently_saved_recordings_do_not_overwrite_each_other(tmp_path):
    def save_constant(level):
        return save_recording(tmp_path, 30, np.full((50_000, 2), level, np.int16), 16_000)

    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(save_constant, range(8)))
    assert [soundfile.read(path, 1, dtype="int16")[0][0, 0] for path in paths] == list(range(8))


@pytest.mark.slow  # a busy machine overruns the card first
def test_record_write_failure_prints_one_line_and_leaves_no_file(fake_card, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9_999, 9_999))

    environment = fake_card(np.ones((999, 2), np.int16)).environment
    options = "--device", "fake", "--angles", 0, "--seconds", 1
    result = run_tragus(
        "record", tmp_path / "recordings", *options, env=environment, preexec_fn=limit_file_size, input=""
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith("+0deg_take1.wav: File too large")
    assert list((tmp_path / "recordings").iterdir()) == []


def test_killed_worker_raises_child_process_error():
    with subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT], stdout=subprocess.PIPE, text=True) as parent:
        os.kill(int(parent.stdout.readline()), signal.SIGKILL)
        assert "a worker process was killed" in parent.stdout.read()


def test_workers_do_not_outlive_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT], stdout=subprocess.PIPE, text=True) as parent:
        assert Path("/proc", parent.stdout.readline().strip()).exists()
        parent.kill()
        start_time = time.monotonic()
        parent.stdout.read()  # EOF comes when the last process with the pipe exits
    assert time.monotonic() - start_time < TIMEOUT_S
