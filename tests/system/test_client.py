"""`lock`, `Client` and the wake-word example, against the installed daemon on a pipe."""

import json
import os
import subprocess
import sys
import threading
from contextlib import closing, suppress

import numpy as np
import pytest

from support.fake_daemon import poll_until
from support.harness import ROOT, TIMEOUT_S, TRAGUS, MessageReceiver, encode_samples
from support.sounds import RATE, make_silence, read_dry_speech, render_recording, spatialize_source
from tragus import Client, State

BLOCK_SIZE = 1_024
CALLER_DEG = 40
OTHER_DEG = -50


class PipedDaemon:
    """The daemon on standard input. It sends `stalled` messages whenever the test gives it no audio."""

    def __init__(self, control_path, *options):
        self.receiver = MessageReceiver()
        command = [TRAGUS, "run", "--device", "-", "--model", "head", "--udp", self.receiver.address]
        self.process = subprocess.Popen([*command, "--control", control_path, *options], stdin=subprocess.PIPE)
        self.messages = []

    def play_audio(self, audio):
        """Return the message of each whole block of `audio`, which is fed faster than real time."""
        messages = []
        for start in range(0, len(audio) - BLOCK_SIZE + 1, BLOCK_SIZE):
            self.process.stdin.write(encode_samples(audio[start : start + BLOCK_SIZE], "S16_LE"))
            self.process.stdin.flush()
            self.messages += self.receiver.wait_until(lambda message: message["state"] != State.STALLED)
            messages.append(self.messages[-1])
        return messages

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(TIMEOUT_S)
        finally:
            self.process.kill()
            self.receiver.close()


@pytest.fixture
def control_path(tmp_path):
    return tmp_path / "control"


def render_turn(azimuth_deg, voice_index):
    return render_recording(make_silence(0.5), spatialize_source(read_dry_speech(voice_index), azimuth_deg))


def wait_for_connection(client):
    poll_until(lambda: client.latest and client.latest.connected)


def test_lock_holds_target_until_unlock_or_timeout_and_replays_identically(control_path, tmp_path, run_cli):
    def send_command(*words):
        assert run_cli("control", *words, "--socket", control_path)[0] == 0

    def play_turn(azimuth_deg, voice_index):
        messages = daemon.play_audio(render_turn(azimuth_deg, voice_index))
        azimuths_deg = [message["azimuth_deg"] for message in messages if message["speech"]]
        assert np.median(azimuths_deg) == pytest.approx(azimuth_deg, abs=10)
        return [message["target_deg"] for message in messages]

    with closing(PipedDaemon(control_path, "--record", tmp_path / "runs")) as daemon:
        assert play_turn(OTHER_DEG, 1)[-1] == pytest.approx(OTHER_DEG, abs=10)
        send_command("lock", CALLER_DEG)
        targets_deg = play_turn(OTHER_DEG, 1) + play_turn(CALLER_DEG, 0) + play_turn(OTHER_DEG, 1)
        assert targets_deg == pytest.approx([CALLER_DEG] * len(targets_deg), abs=10)
        send_command("unlock")
        assert play_turn(OTHER_DEG, 1)[-1] == pytest.approx(OTHER_DEG, abs=10)
        send_command("lock", OTHER_DEG, 4)
        assert play_turn(CALLER_DEG, 0)[-1] == pytest.approx(OTHER_DEG, abs=10)
        play_turn(CALLER_DEG, 0)
        assert play_turn(CALLER_DEG, 0)[-1] == pytest.approx(CALLER_DEG, abs=10)

    _, output, _ = run_cli("replay", tmp_path / "runs", "--format", "jsonl")
    assert [json.loads(line) for line in output.splitlines()][: len(daemon.messages)] == daemon.messages


def test_clients_share_daemon_with_udp_receiver_and_detect_restart(control_path):
    with Client(control_path) as first, Client(control_path) as second:
        assert not next(iter(first)).connected
        for restart_count in range(2):
            with closing(PipedDaemon(control_path)) as daemon:
                wait_for_connection(first)
                wait_for_connection(second)
                streams = [iter(first), iter(second)]
                first.yaw(20)
                expected = daemon.play_audio(render_turn(CALLER_DEG, 0))[-5]
                for stream in streams:
                    message = next(message for message in stream if message.seq >= expected["seq"])
                    assert (message.time, message.azimuth_deg) == (expected["time"], expected["azimuth_deg"])
                    assert (message.yaw_deg, message.restart_count) == (20, restart_count)
            poll_until(lambda: not first.latest.connected and not second.latest.connected)


def render_call_over_television():
    """Return 12 s of a talker who never stops, with a call from 8 to 8.8 s."""
    audio = spatialize_source(np.concatenate([read_dry_speech(1), read_dry_speech(2)] * 3), OTHER_DEG)
    call = spatialize_source(read_dry_speech(0)[RATE // 2 :][: RATE * 8 // 10], CALLER_DEG)
    audio[8 * RATE :][: len(call)] += call * audio.std() / call.std()
    return render_recording(audio)


def convert_to_unix_time(messages, audio_s):
    """Return the Unix time of an instant of the audio of `messages`, as if it had been played in real time."""
    return messages[-1]["time"] - (messages[-1]["t"] - messages[round(audio_s * RATE / BLOCK_SIZE)]["t"])


def test_find_talker_prefers_caller_to_television_without_iteration(control_path):
    with Client(control_path) as client, closing(PipedDaemon(control_path)) as daemon:
        wait_for_connection(client)
        messages = daemon.play_audio(render_call_over_television())
        poll_until(lambda: client.latest.seq >= messages[-1]["seq"])
        caller = client.find_talker(convert_to_unix_time(messages, 8), convert_to_unix_time(messages, 8.8))
        television = client.find_talker(convert_to_unix_time(messages, 5), convert_to_unix_time(messages, 5.8))
    assert (caller.bearing_deg, caller.began_in_span) == (pytest.approx(CALLER_DEG, abs=10), True)
    assert (television.bearing_deg, television.began_in_span) == (pytest.approx(OTHER_DEG, abs=10), False)
    assert caller.id != television.id


def test_wake_word_example_locks_on_caller_and_forwards_only_the_request(control_path, tmp_path):
    fifo_path = tmp_path / "audio"
    os.mkfifo(fifo_path)
    command = [sys.executable, ROOT / "examples/wake_word.py", fifo_path, control_path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    request = b"\1\0" * 5 * RATE
    is_locked = threading.Event()

    def write_audio():
        with suppress(BrokenPipeError), fifo:
            while not is_locked.wait(0.064):
                fifo.write(bytes(2 * BLOCK_SIZE))
            while True:
                fifo.write(request)

    with closing(PipedDaemon(control_path)) as daemon:
        daemon.receiver.receive_message()
        with subprocess.Popen(command, **pipes) as example:
            try:
                fifo = fifo_path.open("wb", buffering=0)  # returns once the example has subscribed
                writer = threading.Thread(target=write_audio, daemon=True)
                writer.start()
                messages = daemon.play_audio(render_call_over_television())
                assert messages[-1]["target_deg"] == pytest.approx(OTHER_DEG, abs=10)
                span = [convert_to_unix_time(messages, audio_s) for audio_s in (8, 8.8)]
                example.stdin.write(b"invalid\n%f %f\n" % tuple(span))
                example.stdin.flush()
                assert b"skipped" in example.stderr.readline()
                assert b"talker" in example.stderr.readline()
                targets_deg = [message["target_deg"] for message in daemon.play_audio(render_turn(OTHER_DEG, 1))]
                is_locked.set()
                output, _ = example.communicate(timeout=TIMEOUT_S)
            finally:
                example.kill()
        writer.join()
        assert targets_deg == pytest.approx([CALLER_DEG] * len(targets_deg), abs=10)
        assert daemon.play_audio(render_turn(OTHER_DEG, 1))[-1]["target_deg"] == pytest.approx(OTHER_DEG, abs=10)
    assert (example.returncode, len(output)) == (0, len(request))
    assert output.endswith(request[:RATE])
