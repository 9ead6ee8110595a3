"""Measure the latency from ALSA's last sample to the message, and the CPU load, on the tests' real-time card."""

import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from support.harness import TRAGUS, FakeCard, MessageReceiver, build_plugin
from tragus.tools.bench.cases import BLOCK_S, Case
from tragus.tools.bench.processes import read_process_cpu_s

DURATION_S = 40


def start_draining(open_descriptor: Callable[[], int]) -> None:
    """Read a descriptor to its end on another thread, and close it."""

    def drain_descriptor() -> None:
        with os.fdopen(open_descriptor(), "rb", 0) as stream, suppress(OSError):  # a pty ends with EIO
            while stream.read(4_096):
                pass

    threading.Thread(target=drain_descriptor, daemon=True).start()


def measure_latency(directory: Path, sample_rate: int, sample_format: str, *, is_silent: bool = False) -> str:
    """Run the daemon with every output enabled, and return one line of results."""
    audio = Case("head", is_silent, sample_rate).generate_audio(DURATION_S)
    card = FakeCard(
        build_plugin(directory), directory / f"{sample_rate}-{is_silent}", audio, sample_rate, sample_format
    )
    pty_master, pty_slave = os.openpty()
    with MessageReceiver() as receiver, MessageReceiver() as osc, socket.create_server(("127.0.0.1", 0)) as odas:
        outputs = ["--udp", receiver.address, "--osc", osc.address, "--serial", os.ttyname(pty_slave)]
        outputs += ["--odas", f"127.0.0.1:{odas.getsockname()[1]}", "--control", str(directory / "control")]
        command = [TRAGUS, "run", "--device", "fake", "--model", "head", *outputs]
        with subprocess.Popen(command, env=card.environment) as daemon:
            start_draining(lambda: pty_master)
            start_draining(lambda: odas.accept()[0].detach())
            receiver.wait_until(lambda message: message["state"] == "listening")
            card_start_time = float((card.directory / "started").read_text())
            start_cpu_s = read_process_cpu_s(daemon.pid)
            latencies_s = []
            for _ in range(round(DURATION_S / BLOCK_S)):
                message = receiver.receive_message()
                latencies_s.append(time.time() - card_start_time - message["t"])
            load = (read_process_cpu_s(daemon.pid) - start_cpu_s) / DURATION_S
            daemon.terminate()
    median_ms, percentile_99_ms = 1e3 * np.percentile(latencies_s, [50, 99])
    condition = f"{sample_rate} Hz {sample_format}{', in silence' if is_silent else ''}"
    return f"{condition}: median {median_ms:.2f} ms, 99th percentile {percentile_99_ms:.2f} ms, {load:.2%} of a core"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        print(measure_latency(Path(directory_name), 16_000, "S16_LE"))
        print(measure_latency(Path(directory_name), 48_000, "S32_LE"))
        print(measure_latency(Path(directory_name), 48_000, "S32_LE", is_silent=True))
