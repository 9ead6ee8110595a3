import json
import os
import signal
import socket
import subprocess
import time
import tty
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from support.harness import SQUARE_MM, TIMEOUT_S, TRAGUS, run_tragus, simulate_plane_wave
from support.sounds import (
    RATE,
    localize_audio,
    measure_azimuth_deg,
    read_dry_speech,
    render_anechoic_talker,
    render_recording,
    spatialize_source,
)

SPEECH = render_recording(*(spatialize_source(read_dry_speech(index), 30) for index in range(3)))


@pytest.fixture
def start_daemon(start_tragus, message_receiver):
    def start_process(fake_card, *arguments, **environment):
        common = ("run", "--device", "fake", "--model", "head", "--udp", message_receiver.address)
        return start_tragus(*common, *arguments, env=fake_card.environment | environment)

    return start_process


def has_state(state):
    return lambda message: message["state"] == state


def has_expected_azimuth(message):
    return message["speech"] and abs(message["azimuth_deg"] - 30) < 3


@pytest.mark.parametrize(
    ("rate", "sample_format"),
    [
        (48_000, "S32_LE"),
        (44_100, "S24_3LE"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(16_000, "S16_LE"), (48_000, "S24_LE"), (16_000, "FLOAT_LE")]
        ),
    ],
)
def test_udp_and_serial_output_from_a_card_equal_replay(
    fake_card, start_daemon, message_receiver, tmp_path, run_cli, rate, sample_format
):
    audio = (soxr.resample(render_anechoic_talker(-25), RATE, rate) * 2**15).astype(np.int16)
    transient = np.full((round(0.256 * rate), 2), 30_000, np.int16)
    pty_master, pty_slave = os.openpty()
    tty.setraw(pty_master)
    card = fake_card(np.concatenate([transient, audio]), rate, sample_format)
    start_daemon(card, "--serial", os.ttyname(pty_slave))
    messages = message_receiver.wait_until(lambda message: message["seq"] == 33)

    soundfile.write(tmp_path / "same.wav", audio, rate)
    _, stdout, _ = run_cli("replay", tmp_path / "same.wav", "--model", "head", "--format", "jsonl")
    replayed = [json.loads(line) for line in stdout.splitlines()]
    assert [message["state"] for message in messages] == ["starting"] * 4 + ["listening"] * 30
    assert [message["sources"] for message in messages[4:]] == [message["sources"] for message in replayed[:30]]
    assert messages[-1]["azimuth_deg"] == pytest.approx(-25, abs=2)
    card_start_time = float((card.directory / "started").read_text())
    latencies_s = [message["time"] - card_start_time - message["t"] for message in messages[4:]]
    assert -0.002 < min(latencies_s) < 0.1  # the resampler adds some latency
    lines = os.read(pty_master, 4_096).decode().split("\r\n")
    assert lines[32].startswith(f"$TRG,32,S,{messages[32]['azimuth_deg']},")


def test_standard_input_yields_every_block_and_exits_with_zero(message_receiver):
    audio = (render_anechoic_talker(40) * 2**15).astype("<i2")
    command = [TRAGUS, "run", "--device", "-", "--model", "head", "--udp", message_receiver.address]
    result = subprocess.run(command, input=audio.tobytes() + b"\0", capture_output=True, timeout=TIMEOUT_S)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    expected = localize_audio(audio)
    assert measure_azimuth_deg(expected) == pytest.approx(40, abs=2)
    assert [message_receiver.receive_message()["azimuth_deg"] for _ in expected] == [
        estimate.azimuth_deg for estimate in expected
    ]


def test_missing_card_overrun_stall_and_unplug_are_recovered_and_counted(fake_card, start_daemon, message_receiver):
    card = fake_card(SPEECH)
    card.set_fault("unplugged")
    process = start_daemon(card)
    messages = message_receiver.wait_until(has_state("no device"))
    card.set_fault("unplugged", False)
    messages += message_receiver.wait_until(has_expected_azimuth)

    process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    process.send_signal(signal.SIGCONT)
    messages += message_receiver.wait_until(has_state("overrun"))
    dropped_s = messages[-1]["time"] - messages[-2]["time"] - (messages[-1]["t"] - messages[-2]["t"])
    assert dropped_s > 0.5  # the audio was dropped, not queued
    messages += message_receiver.wait_until(has_expected_azimuth)

    for fault, state in (("stalled", "stalled"), ("unplugged", "no device")):
        card.set_fault(fault)
        messages += message_receiver.wait_until(has_state(state))
        card.set_fault(fault, False)
        messages += message_receiver.wait_until(has_expected_azimuth)

    assert [message["seq"] for message in messages] == list(range(len(messages)))
    assert not any(message["speech"] for message in messages if message["state"] != "listening")
    assert messages[-1]["faults"].keys() == {"no device", "overrun", "stalled"}
    assert messages[-1]["faults"]["no device"] == 2


def test_persistent_overrun_reopens_the_card_without_a_message_flood(fake_card, start_daemon, message_receiver):
    card = fake_card(SPEECH)
    start_daemon(card)
    message_receiver.wait_until(has_expected_azimuth)
    card.set_fault("severed")
    messages = message_receiver.wait_until(has_state("no device"))
    card.set_fault("severed", False)
    message_receiver.wait_until(has_expected_azimuth)
    assert 1 <= sum(message["state"] == "overrun" for message in messages) <= 3


def test_persistent_stall_reopens_the_card(fake_card, start_daemon, message_receiver):
    card = fake_card(SPEECH)
    start_daemon(card)
    message_receiver.wait_until(has_expected_azimuth)
    first_start_time = (card.directory / "started").read_text()
    card.set_fault("stalled")
    message_receiver.wait_until(lambda _: (card.directory / "started").read_text() != first_start_time)
    card.set_fault("stalled", False)
    assert message_receiver.wait_until(has_expected_azimuth)[-1]["faults"]["stalled"] >= 1


def test_dead_or_copied_channel_gives_no_azimuth_until_it_recovers(fake_card, start_daemon, message_receiver):
    audio = SPEECH.copy()
    audio[16 * 1_024 : 28 * 1_024, 0] = 0
    audio[44 * 1_024 : 56 * 1_024, 1] = audio[44 * 1_024 : 56 * 1_024, 0]
    start_daemon(fake_card(audio))
    messages = message_receiver.wait_until(lambda message: message["seq"] == 70)
    for first_index, state in ((16, "left channel dead"), (44, "identical channels")):
        assert {(m["state"], m["azimuth_deg"]) for m in messages[first_index : first_index + 12]} == {(state, None)}
    assert has_expected_azimuth(messages[-1])
    assert all(abs(message["azimuth_deg"] - 30) < 10 for message in messages if message["speech"])
    assert messages[-1]["faults"] == {"left channel dead": 1, "identical channels": 1}


def test_config_applies_channels_mount_and_mixer(fake_card, start_daemon, message_receiver, tmp_path):
    card = fake_card(np.hstack([SPEECH[:, :1] * 0, SPEECH, SPEECH[:, :1] * 0]))
    (card.directory / "mixer/ALC Switch").write_text("1")
    (card.directory / "mixer/Capture Volume").write_text("7")
    (tmp_path / "tragus.toml").write_text(
        "mount_deg = 90\n[capture]\nchannels = [1, 2]\nswap = true\n"
        'mixer = { "ALC Switch" = "off", "Missing" = "1", "Capture Volume" = "39" }'
    )
    start_daemon(card, "--config", tmp_path / "tragus.toml")
    assert message_receiver.wait_until(lambda message: message["seq"] == 20)[-1]["azimuth_deg"] == pytest.approx(
        90 - 30, abs=3
    )
    assert [path.read_text() for path in sorted((card.directory / "mixer").iterdir())] == ["0", "39"]


def test_array_on_a_six_channel_card_locates_a_talker_behind(
    fake_card, start_tragus, message_receiver, run_cli, tmp_path
):
    microphones = simulate_plane_wave(np.concatenate([read_dry_speech(index) for index in range(3)]), 150)
    processed = microphones[:, :1] // 2
    card = fake_card(np.hstack([processed, microphones[:, [1, 0, 2, 3]], 0 * processed]))
    (tmp_path / "tragus.toml").write_text(
        f"mics_mm = {json.dumps(SQUARE_MM)}\nrecord = 'runs'\n[capture]\ndevice = 'fake'\nchannels = [2, 1, 3, 4]"
    )
    options = "--config", tmp_path / "tragus.toml", "--udp", message_receiver.address
    process = start_tragus("run", *options, env=card.environment)
    messages = message_receiver.wait_until(lambda message: message["seq"] == 40)
    process.terminate()
    assert process.wait(TIMEOUT_S) == 0

    assert np.median([message["azimuth_deg"] for message in messages if message["speech"]]) == pytest.approx(150, abs=4)
    assert all(message["full_circle"] and "failed_channels" not in message for message in messages)
    _, stdout, _ = run_cli("replay", tmp_path / "runs", "--format", "jsonl")  # the run carries the geometry
    assert [json.loads(line) for line in stdout.splitlines()][: len(messages)] == messages


def test_multichannel_card_requires_channels_even_with_swap(fake_card, tmp_path):
    (tmp_path / "tragus.toml").write_text("model = 'head'\n[capture]\ndevice = 'fake'\nswap = true")
    result = run_tragus("run", "--config", tmp_path / "tragus.toml", env=fake_card(np.hstack([SPEECH] * 3)).environment)
    assert result.returncode == 2
    assert "6 channels" in result.stderr


def test_mute_and_turn_commands_reach_the_localizer(fake_card, start_daemon, message_receiver, run_cli, tmp_path):
    socket_path = tmp_path / "control"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as stale_socket:
        stale_socket.bind(str(socket_path))
    start_daemon(fake_card(SPEECH), "--control", socket_path)
    first_id = message_receiver.wait_until(has_expected_azimuth)[-1]["sources"][0]["id"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"turn \xff nan", str(socket_path))

    assert run_cli("control", "--socket", socket_path, "mute")[0] == 0
    assert not message_receiver.wait_until(has_state("muted"))[-1]["speech"]
    assert run_cli("control", "--socket", socket_path, "turn", "-45")[0] == 0
    assert run_cli("control", "--socket", socket_path, "unmute")[0] == 0
    # The old track has moved to 75 degrees, so the talker at 30 gets a new id.
    assert message_receiver.wait_until(has_expected_azimuth)[-1]["sources"][0]["id"] != first_id


def test_timed_mute_expires_without_another_command(fake_card, start_daemon, message_receiver, run_cli, tmp_path):
    start_daemon(fake_card(SPEECH), "--control", tmp_path / "control")
    message_receiver.wait_until(has_state("listening"))
    assert run_cli("control", "--socket", tmp_path / "control", "mute", "0.3")[0] == 0
    message_receiver.wait_until(has_state("muted"))
    assert message_receiver.wait_until(has_expected_azimuth)[-1]["state"] == "listening"


def test_delayed_yaw_uses_its_timestamp_and_a_killed_run_replays(
    fake_card, start_daemon, message_receiver, run_cli, tmp_path
):
    socket_path = tmp_path / "control"
    card = fake_card(SPEECH)
    process = start_daemon(card, "--control", socket_path, "--record", tmp_path / "runs")
    messages = message_receiver.wait_until(has_state("listening"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        start_time = time.time()
        while (timestamp := time.time() - 0.15) < start_time + 2:
            sender.sendto(f"yaw {50 * (timestamp - start_time)} {timestamp}".encode(), str(socket_path))
            time.sleep(0.005)
    messages += message_receiver.receive_pending()
    process.kill()

    turning = [message for message in messages if 0.5 < message["time"] - start_time < 2]
    errors_deg = [message["yaw_deg"] - 50 * (message["time"] - start_time) for message in turning]
    assert abs(np.median(errors_deg)) < 3  # arrival times would give -7.5
    replayed = [json.loads(line) for line in run_cli("replay", tmp_path / "runs", "--format", "jsonl")[1].splitlines()]
    assert len(replayed) >= 16
    assert replayed[: len(messages)] == messages[: len(replayed)]


def test_systemd_receives_ready_status_watchdog_and_stopping(fake_card, start_daemon, message_receiver, tmp_path):
    card = fake_card(SPEECH)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(TIMEOUT_S)
        environment = {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "1000000"}
        process = start_daemon(card, "--control", tmp_path / "control", **environment)

        def wait_for_notification(text):
            assert any(systemd.recv(999).startswith(text) for _ in range(200))

        assert systemd.recv(999) == b"READY=1"
        wait_for_notification(b"STATUS=listening")
        wait_for_notification(b"WATCHDOG=1")
        card.set_fault("unplugged")
        wait_for_notification(b"STATUS=no audio is arriving")
        wait_for_notification(b"WATCHDOG=1")  # a missing card is not a hang
        process.terminate()
        wait_for_notification(b"STOPPING=1")
    assert process.wait(TIMEOUT_S) == 0
    assert not (tmp_path / "control").exists()


@pytest.mark.slow
def test_resident_memory_is_constant_over_eight_hours(start_tragus, message_receiver):
    segments = [
        render_recording(spatialize_source(read_dry_speech(index % 3), angle))
        for index, angle in enumerate(range(-87, 90, 6))
    ]
    minute = (np.concatenate(segments) * 2**15).astype("<i2").tobytes()
    outputs = (
        "--udp",
        message_receiver.address,
        "--osc",
        message_receiver.address,
        "--serial",
        os.ttyname(os.openpty()[1]),
    )
    process = start_tragus("run", "--device", "-", "--model", "head", *outputs, stdin=subprocess.PIPE)
    resident_kib = []
    for _ in range(8 * 60):
        process.stdin.write(minute)
        page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        resident_kib.append(page_count * os.sysconf("SC_PAGE_SIZE") // 1_024)
    print(f"resident memory: {min(resident_kib)} to {max(resident_kib)} KiB")
    assert np.ptp(resident_kib) < 2_048
