"""The daemon's steered audio, read by another process in the ways that the manual shows."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.harness import ROOT, SQUARE_MM, SQUARE_OPTIONS, TIMEOUT_S, TRAGUS, simulate_plane_wave
from support.pipewire import requires_pipewire, run_session
from support.sounds import RATE, read_dry_speech

SPEECH = np.concatenate([read_dry_speech(index) for index in range(3)])
AUDIO = simulate_plane_wave(SPEECH, 150)
MANUAL = (ROOT / "docs/outputs.md").read_text()


@pytest.fixture
def start_daemon(start_tragus, fake_card, message_receiver):
    """A function that starts the daemon on a simulated card, which plays AUDIO in a loop."""
    card = fake_card(AUDIO)

    def start_process(*arguments, environment=None, **options):
        common = "run", "--device", "fake", *SQUARE_OPTIONS, "--udp", message_receiver.address
        environment = (environment or os.environ) | {"ALSA_CONFIG_PATH": card.environment["ALSA_CONFIG_PATH"]}
        return start_tragus(*common, *arguments, env=environment, **options)

    return start_process


def correlate_with_speech(audio):
    """Return the peak normalized cross-correlation of `audio` with the looped SPEECH. A gap or a jump lowers it."""
    audio = np.frombuffer(audio, np.int16).astype(float)
    lag = np.fft.irfft(np.fft.rfft(SPEECH) * np.fft.rfft(audio, len(SPEECH)).conj()).argmax()
    return np.corrcoef(audio, np.roll(SPEECH, -lag)[: len(audio)])[0, 1]


def test_standard_output_and_alsa_carry_the_audio_of_replay(run_cli, message_receiver, tmp_path):
    soundfile.write(tmp_path / "in.wav", AUDIO[:40_000], RATE)
    run_cli("replay", tmp_path / "in.wav", *SQUARE_OPTIONS, "--audio-out", tmp_path / "out.wav")
    expected = soundfile.read(tmp_path / "out.wav", dtype="int16")[0].tobytes()

    def run_daemon(*options):
        command = [TRAGUS, "run", "--device=-", *SQUARE_OPTIONS, "--udp", message_receiver.address, *options]
        return subprocess.check_output(command, input=AUDIO[:40_000].tobytes(), timeout=TIMEOUT_S)

    assert run_daemon("--audio-out=-", f"--record={tmp_path}/runs") == expected
    run_cli("replay", tmp_path / "runs", "--audio-out", tmp_path / "again.wav")
    assert (tmp_path / "again.wav").read_bytes() == (tmp_path / "out.wav").read_bytes()
    assert run_daemon(f"--audio-out=alsa:file:FILE={tmp_path}/played,FORMAT=raw") == b""
    assert (tmp_path / "played").read_bytes()[: len(expected)] == expected  # aplay pads the last period


def test_stalled_and_closed_standard_output_do_not_delay_messages(start_daemon, message_receiver):
    process = start_daemon("--audio-out", "-", stdout=subprocess.PIPE)
    messages = message_receiver.wait_until(lambda message: message["seq"] == 40)
    assert len(os.read(process.stdout.fileno(), 2**20)) / 2 / RATE < 0.8
    process.stdout.close()
    messages += message_receiver.wait_until(lambda message: message["seq"] == 50)
    assert messages[-1]["faults"] == {}


def test_fifo_of_the_config_is_read_from_a_read_only_sandbox(fake_card, message_receiver, tmp_path):
    """As under the system unit, the daemon has no capabilities, a umask of 077, and one writable directory."""
    runtime_directory = tmp_path / "run"
    runtime_directory.mkdir()
    (tmp_path / "tragus.toml").write_text(f"mics_mm = {json.dumps(SQUARE_MM)}\naudio_out = 'run/audio'")
    script = """mount --bind "$0" "$0" && mount -o remount,bind,ro / && umask 077 &&
        exec setpriv --no-new-privs --bounding-set=-all --inh-caps=-all "$@" """
    sandbox = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, runtime_directory]
    if subprocess.run([*sandbox, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace")
    options = "--config", tmp_path / "tragus.toml", "--device", "fake", "--udp", message_receiver.address
    card = fake_card(AUDIO)
    (card.directory / "started").symlink_to(runtime_directory / "started")
    with subprocess.Popen([*sandbox, TRAGUS, "run", *options], env=card.environment) as daemon:
        try:
            message_receiver.wait_until(lambda message: message["speech"])
            for _ in range(2):
                with (runtime_directory / "audio").open("rb") as fifo:
                    assert correlate_with_speech(fifo.read(3 * RATE)) > 0.9
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def test_missing_alsa_device_is_logged_once_and_does_not_delay_messages(start_daemon, message_receiver):
    process = start_daemon("--audio-out", "alsa:missing", stderr=subprocess.PIPE, text=True)
    assert message_receiver.wait_until(lambda message: message["seq"] == 50)[-1]["faults"] == {}
    process.terminate()
    assert len(re.findall("cannot play audio to missing.*No such file", process.communicate()[1])) == 1


def test_stalled_player_is_replaced(start_daemon, message_receiver):
    process = start_daemon("--audio-out", "alsa:null")
    children_path = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    message_receiver.wait_until(lambda message: message["seq"] == 5)
    stalled_pid = children_path.read_text().strip()
    os.kill(int(stalled_pid), signal.SIGSTOP)
    messages = message_receiver.wait_until(lambda _: children_path.read_text().strip() not in ("", stalled_pid))
    assert messages[-1]["faults"] == {}


@pytest.mark.slow
@requires_pipewire
def test_recognizer_records_the_virtual_microphone_of_the_manual(start_daemon, message_receiver, tmp_path):
    loopback_command = re.search(r"^pw-loopback (.*\\\n)*.*", MANUAL, re.MULTILINE)[0]
    sink = re.search(r"--audio-out (alsa:pipewire\S+)", MANUAL)[1]
    record_command = re.search(r"^(arecord -D pipewire.*) \|", MANUAL, re.MULTILINE)[1]
    with run_session(tmp_path, np.zeros((100 * RATE, 2))) as environment:

        def record_audio(command):
            return subprocess.check_output(f"{command} -d 3", shell=True, env=environment, timeout=TIMEOUT_S)

        # The server has no real-time priority here, so short cycles would drop audio on a busy machine.
        subprocess.run(
            ["pw-metadata", "-n", "settings", "0", "clock.force-quantum", "2048"], env=environment, check=True
        )
        start_daemon("--audio-out", sink, environment=environment)
        message_receiver.wait_until(lambda message: message["speech"])
        loudspeaker_audio = record_audio("arecord -q -D pipewire -f S16_LE -r 16000 -t raw")
        assert not any(loudspeaker_audio)  # there is no fallback while the node is missing

        with subprocess.Popen(f"exec {loopback_command}", shell=True, env=environment) as loopback:
            try:
                time.sleep(5)  # the daemon retries every 2 s
                assert correlate_with_speech(record_audio(record_command)[2 * RATE :]) > 0.9
            finally:
                loopback.terminate()
