"""The installed command, a real-time ALSA card that the tests control, and a receiver for the daemon's messages."""

import json
import os
import select
import socket
import subprocess
import sys
import time
from pathlib import Path

import alsaaudio
import numpy as np

from tragus.audio.samples import to_q31

TRAGUS = str(Path(sys.executable).with_name("tragus"))
ROOT = Path(__file__).parents[2]
TIMEOUT_S = 90  # only a failing test waits this long
SQUARE_MM = ((28.6, 28.6), (-28.6, 28.6), (-28.6, -28.6), (28.6, -28.6))
SQUARE_OPTIONS = tuple(f"--mic-mm={x},{y}" for x, y in SQUARE_MM)


def run_tragus(*arguments, **options):
    return subprocess.run([TRAGUS, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)


def simulate_plane_wave(signal, azimuth_deg, mics_mm=SQUARE_MM):
    """Return int16 (samples, microphones) of a 16 kHz `signal` from `azimuth_deg`, over independent sensor noise."""
    direction = np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg))
    leads_s = np.array(mics_mm) @ direction / 343e3
    steering = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(len(signal), 1 / 16_000), leads_s))
    audio = np.fft.irfft(np.fft.rfft(signal)[:, None] * steering, len(signal), axis=0)
    return (audio * 2**15 + np.random.default_rng(0).normal(0, 5, audio.shape)).astype(np.int16)


def build_plugin(output_directory):
    library_path = output_directory / "libfake.so"
    source_path = Path(__file__).with_name("fake_card.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-DPIC", "-o", library_path, source_path, "-lasound"], check=True)
    return library_path


def encode_samples(audio, sample_format):
    """Encode `audio` as a card delivers it. The padding byte of S24_LE is not zero."""
    if sample_format == "FLOAT_LE":
        return (to_q31(audio) / 2**31).astype("<f4").tobytes()
    octets = np.ascontiguousarray(to_q31(audio)).reshape(-1, 1).view(np.uint8)
    if sample_format == "S24_LE":
        return np.hstack([octets[:, 1:], np.full((len(octets), 1), 0x5A, np.uint8)]).tobytes()
    dropped_byte_count = {"S16_LE": 2, "S24_3LE": 1, "S32_LE": 0}[sample_format]
    return octets[:, dropped_byte_count:].tobytes()


class FakeCard:
    """The ALSA device `fake`, for any process that runs with `environment`."""

    def __init__(self, plugin_path, directory, audio, rate=16_000, sample_format="S16_LE"):
        self.directory = directory
        (directory / "mixer").mkdir(parents=True)
        (directory / "audio").write_bytes(encode_samples(audio, sample_format))
        format_code = getattr(alsaaudio, f"PCM_FORMAT_{sample_format}")
        (directory / "asound.conf").write_text(
            f'pcm_type.fake.lib "{plugin_path}"\n'
            f'ctl_type.fake.lib "{plugin_path}"\n'
            f'ctl.fake {{ type fake; dir "{directory}" }}\n'
            f'pcm.fake {{ type fake; dir "{directory}"; rate {rate}; format {format_code}; '
            f"channels {audio.shape[1]} }}\n"
        )
        self.environment = os.environ | {"ALSA_CONFIG_PATH": f"/usr/share/alsa/alsa.conf:{directory}/asound.conf"}

    def set_fault(self, name, present=True):
        """Inject or clear one of the faults that fake_card.c lists."""
        (self.directory / name).touch() if present else (self.directory / name).unlink()


class MessageReceiver(socket.socket):
    """A UDP socket on a free port, for the JSON messages."""

    def __init__(self, host="127.0.0.1"):
        super().__init__(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        self.bind((host, 0))
        self.settimeout(TIMEOUT_S)
        self.address = f"{f'[{host}]' if ':' in host else host}:{self.getsockname()[1]}"

    def receive_message(self):
        return json.loads(self.recv(65_535))

    def wait_until(self, predicate):
        """Return the messages up to and including the first that satisfies `predicate`."""
        messages = [self.receive_message()]
        deadline = time.monotonic() + 30
        while not predicate(messages[-1]):
            assert time.monotonic() < deadline, f"timed out; the last message was {messages[-1]}"
            messages.append(self.receive_message())
        return messages

    def receive_pending(self):
        """Return the messages that have already arrived."""
        messages = []
        while select.select([self], [], [], 0)[0]:
            messages.append(self.receive_message())
        return messages


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(socket.AF_INET, socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
