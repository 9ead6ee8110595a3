"""Benchmarks of `replay` and `run`, each in a subprocess."""

import io
import resource
import select
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from tragus.tools.bench.cases import BLOCK_S, Case

_TRAGUS_COMMAND = (sys.executable, "-P", "-m", "tragus")
_LONG_REPLAY_S = 480  # so that the variance of the startup time is negligible
_FILE_COUNT = 100
_UNPACED_BLOCK_COUNT = 800
_PACED_BLOCK_COUNT = 80
_MESSAGE_TIMEOUT_S = 60


class DaemonCost(NamedTuple):
    load: float
    startup_cpu_s: float
    resident_mib: float
    private_mib: float  # excludes library code, which processes share


def measure_replay_load(case: Case, directory: Path) -> float:
    """Return the load after startup: the CPU time of a long file minus that of a short one."""
    long_cpu_s = _measure_command_cpu_s(_prepare_replay(case, 1 + _LONG_REPLAY_S, directory))
    short_cpu_s = _measure_command_cpu_s(_prepare_replay(case, 1, directory))
    return (long_cpu_s - short_cpu_s) / _LONG_REPLAY_S


def measure_short_commands(case: Case, directory: Path) -> dict[str, float]:
    """Return the CPU seconds of commands that startup dominates."""
    *arguments, audio_path = _prepare_replay(case, 1, directory)
    return {
        "--help": _measure_command_cpu_s(["--help"]),
        "replay of 1 s": _measure_command_cpu_s([*arguments, audio_path]),
        f"replay of {_FILE_COUNT} such files": _measure_command_cpu_s(arguments + _FILE_COUNT * [audio_path]),
    }


def measure_daemon_cost(case: Case, directory: Path, *, is_paced: bool = False) -> DaemonCost:
    """Pipe one block at a time to `run`, and wait for its UDP message. With `is_paced`, do so in real time."""
    block_count = _PACED_BLOCK_COUNT if is_paced else _UNPACED_BLOCK_COUNT
    audio = case.generate_audio(block_count * BLOCK_S)
    wav = io.BytesIO()
    soundfile.write(wav, audio, case.sample_rate, format="WAV")
    wav_header = wav.getvalue()[: -audio.nbytes]
    yaw_batches = np.array_split(case.generate_yaw_rows(block_count * BLOCK_S), block_count)
    control_path = str(directory / "control")
    with socket.socket(type=socket.SOCK_DGRAM) as receiver, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        receiver.bind(("127.0.0.1", 0))
        command = [*_TRAGUS_COMMAND, "run", *case.format_options(), "--device=-"]
        command += [f"--udp=127.0.0.1:{receiver.getsockname()[1]}", f"--control={control_path}"]
        command += ["--audio-out=-"] if case.steered_audio else []
        with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as daemon:
            assert daemon.stdin
            daemon.stdin.write(wav_header)
            for block_index, block in enumerate(np.split(audio, block_count)):
                daemon.stdin.write(block.tobytes())
                if not select.select([receiver], [], [], _MESSAGE_TIMEOUT_S)[0]:
                    raise ChildProcessError(f"`tragus run` sent no message for {_MESSAGE_TIMEOUT_S} s")
                receiver.recv(1)
                if block_index == 0:
                    startup_cpu_s = read_process_cpu_s(daemon.pid)
                for _, yaw_deg in yaw_batches[block_index]:
                    sender.sendto(b"yaw %.1f" % yaw_deg, control_path)
                if is_paced:
                    time.sleep(BLOCK_S - time.monotonic() % BLOCK_S)
            load = (read_process_cpu_s(daemon.pid) - startup_cpu_s) / ((block_count - 1) * BLOCK_S)
            status = dict(line.split(":", 1) for line in Path(f"/proc/{daemon.pid}/status").read_text().splitlines())
    resident_mib, private_mib = (int(status[key].removesuffix("kB")) / 1_024 for key in ("VmRSS", "RssAnon"))
    return DaemonCost(load, startup_cpu_s, resident_mib, private_mib)


def read_process_cpu_s(pid: int) -> float:
    """Sum the CPU time of all threads from `schedstat`, whose resolution is finer than the ticks of `stat`."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def _prepare_replay(case: Case, duration_s: int, directory: Path) -> list[str]:
    """Write the case's files, and return the arguments that replay them. The audio path is the last."""
    arguments = ["replay", *case.format_options(), "--format=jsonl"]
    if case.steered_audio:
        arguments.append(f"--audio-out={directory / 'steered.wav'}")
    if case.has_yaw:
        yaw_rows = case.generate_yaw_rows(duration_s)
        np.savetxt(directory / "yaw.csv", yaw_rows, "%.2f", ",", header="t,yaw_deg", comments="")
        arguments.append(f"--yaw={directory / 'yaw.csv'}")
    soundfile.write(directory / "audio.wav", case.generate_audio(duration_s), case.sample_rate)
    return [*arguments, str(directory / "audio.wav")]


def _measure_command_cpu_s(arguments: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([*_TRAGUS_COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if result.returncode:
        raise ChildProcessError(f"`tragus {arguments[0]}` failed: {result.stderr.decode().strip()}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
