"""Capture through a private PipeWire server, with a null sink's monitor as the microphones."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.harness import SQUARE_OPTIONS, TIMEOUT_S, run_tragus, simulate_plane_wave
from support.pipewire import requires_pipewire, run_session
from support.sounds import RATE, read_dry_speech, render_recording, spatialize_source

pytestmark = [pytest.mark.slow, requires_pipewire]

SURROUND_POSITIONS = "FL,FR,FC,LFE,RL,RR"
CHANNEL_LEVELS = np.arange(1, 7) / 8  # each channel carries its own constant


def make_speech():
    return np.tile(render_recording(*(spatialize_source(read_dry_speech(index), 30) for index in range(3))), (30, 1))


@pytest.fixture
def environment(tmp_path):
    with run_session(tmp_path, make_speech()) as environment:
        yield environment


def is_talker_located(message):
    return message["speech"] and abs(message["azimuth_deg"] - 30) < 3


def read_cpu_time_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def record_channels(directory, environment, device, channels):
    options = "--device", device, "--channels", ",".join(map(str, channels)), "--angles", 0, "--seconds", 1
    return run_tragus("record", directory, *options, env=environment, input="")


def assert_channels_recorded(directory, environment, device, channels):
    result = record_channels(directory, environment, device, channels)
    assert result.returncode == 0, result.stderr
    levels = np.median(soundfile.read(result.stdout.strip())[0], axis=0)
    assert levels == pytest.approx(CHANNEL_LEVELS[list(channels)], abs=0.01)


@pytest.mark.parametrize("positions", [SURROUND_POSITIONS, "FL,FR,RL,RR,FC,LFE", "AUX0,AUX1,AUX2,AUX3,AUX4,AUX5"])
def test_channel_indices_follow_device_order(tmp_path, positions):
    with run_session(tmp_path, np.tile(CHANNEL_LEVELS, (100 * RATE, 1)), positions) as environment:
        for device, channels in [("pipewire", (0, 1)), ("pipewire", (2, 3)), ("plug:pipewire", (5, 4))]:
            assert_channels_recorded(tmp_path / "clips", environment, device, channels)


@pytest.mark.skipif(not any(Path("/usr/lib").glob("*/alsa-lib/*_pcm_pulse.so")), reason="needs libasound2-plugins")
def test_pulse_plugin_is_not_downmixed_and_rejects_further_channels(tmp_path):
    with run_session(tmp_path, np.tile(CHANNEL_LEVELS, (100 * RATE, 1)), SURROUND_POSITIONS) as environment:
        assert_channels_recorded(tmp_path / "clips", environment, "pulse", (1, 0))
        result = record_channels(tmp_path / "clips", environment, "pulse", (2, 3))
    assert result.returncode == 2
    assert "--device pipewire" in result.stderr


def test_daemon_recorder_and_doctor_capture_concurrently(environment, start_tragus, message_receiver, tmp_path):
    daemon = start_tragus(
        "run", "--device", "pipewire", "--model", "head", "--udp", message_receiver.address, env=environment
    )
    message_receiver.wait_until(is_talker_located)

    start_time = time.monotonic()
    start_cpu_s = read_cpu_time_s(daemon)
    recorder = ["arecord", "-q", "-D", "pipewire", "-r", "16000", "-f", "S16_LE", "-d", "5", tmp_path / "copy.wav"]
    subprocess.run(recorder, env=environment, check=True, timeout=TIMEOUT_S)
    cpu_fraction = (read_cpu_time_s(daemon) - start_cpu_s) / (time.monotonic() - start_time)
    print(f"{cpu_fraction:.1%} of a core")
    assert cpu_fraction < 0.1  # a busy loop would use a whole core
    assert soundfile.read(tmp_path / "copy.wav")[0].std() > 1e-3

    doctor = run_tragus("doctor", "--device", "pipewire", "--model", "head", "--seconds", 3, env=environment, input="")
    print(doctor.stdout, doctor.stderr)
    assert "gives no audio" not in doctor.stderr
    assert doctor.returncode != 2
    now = time.time()
    message_receiver.wait_until(lambda message: message["time"] > now and is_talker_located(message))


def test_array_on_a_six_channel_source_locates_a_talker_behind(start_tragus, message_receiver, tmp_path):
    audio = np.pad(simulate_plane_wave(np.tile(read_dry_speech(), 30), 150), ((0, 0), (1, 1)))
    with run_session(tmp_path, audio, SURROUND_POSITIONS) as environment:
        options = "--device", "pipewire", "--channels", "1,2,3,4", "--udp", message_receiver.address
        start_tragus("run", *SQUARE_OPTIONS, *options, env=environment)
        message = message_receiver.wait_until(lambda message: message["confidence"] > 0.8)[-1]
    assert message["azimuth_deg"] == pytest.approx(150, abs=5)


def test_daemon_recovers_from_pipewire_restart(start_tragus, message_receiver, tmp_path):
    with run_session(tmp_path, make_speech()) as environment:
        start_tragus(
            "run", "--device", "pipewire", "--model", "head", "--udp", message_receiver.address, env=environment
        )
        message_receiver.wait_until(is_talker_located)
    message_receiver.wait_until(lambda message: message["state"] == "no device")
    with run_session(tmp_path, make_speech()):
        assert (
            message_receiver.wait_until(is_talker_located)[-1]["t"] < 60
        )  # a message flood would have advanced the clock
