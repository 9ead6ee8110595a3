"""Control commands: parsing, timestamps, and the socket."""

import logging
import socket
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.harness import TIMEOUT_S, MessageReceiver
from tragus import InputError, State
from tragus.audio.source import StreamStart
from tragus.service.clock import AudioClock
from tragus.service.commands import parse_command
from tragus.service.control_events import IgnoreEvent, LockEvent, MuteEvent, UnlockEvent, YawDeltaEvent, YawEvent
from tragus.service.control_socket import ControlSocket
from tragus.service.controller import Controller

NOW = 1.8e9
BLOCK = np.zeros((1_024, 2), np.int16)


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def send(clock):
    """Return a function that gives commands to a controller, and returns its events."""
    controller = Controller(((10.0, 20.0),), lambda: clock.now)
    return lambda *texts: controller.process_datagrams(
        [(text, NOW) for text in texts], lambda unix_time: unix_time - NOW + 5
    )


@pytest.mark.parametrize(
    "text",
    [
        *("", "left", "turn", "turn nan", "turn 1e9", "mute -1", "mute nan", "unmute now", "yaw", "yaw inf"),
        *("yaw 10 12.5", f"yaw 10 {NOW * 1e3}", "yaw 10 nan", "ignore", "ignore 10", "ignore 10:10", "ignore a:b"),
        *("lock", "lock nan", "lock 30 0", "lock 30 -1", "lock 30 inf", "lock 30 nan", "unlock 30"),
        *("subscribe", "subscribe 0", "subscribe 65536", "subscribe 127.0.0.1:5577"),
    ],
)
def test_invalid_command_raises_input_error(text):
    with pytest.raises(InputError):
        parse_command(text, NOW)


def test_yaw_and_turn_timestamps_are_converted_to_audio_time(send):
    assert send(f"yaw -400 {NOW - 0.25}", "yaw 3\n", "turn 2") == [
        YawEvent(-400, 4.75),
        YawEvent(3, 5),
        YawDeltaEvent(2, 5),
    ]


def test_turn_event_keeps_its_recorded_format():
    assert msgspec.json.encode(YawDeltaEvent(2.0, 5.0)) == b'{"type":"turn","left_deg":2.0,"t":5.0}'


def test_lock_and_unlock_become_events(send):
    assert send("lock -30", "lock 45 2.5", "unlock") == [LockEvent(-30), LockEvent(45, 2.5), UnlockEvent()]


def test_subscription_is_idempotent_and_ends_when_its_port_closes():
    with closing(Controller()) as controller, MessageReceiver() as remaining:
        with MessageReceiver() as closed:
            ports = [receiver.getsockname()[1] for receiver in (closed, remaining, remaining)]
            assert controller.process_datagrams([(f"subscribe {port}", NOW) for port in ports], float) == []
        for index in range(3):
            controller.subscribers.send_message(b"%d" % index)
        assert remaining.receive_pending() == [0, 1, 2]
        assert list(controller.subscribers.sockets) == [ports[1]]


def test_subscriber_count_is_bounded():
    with closing(Controller()) as controller, ExitStack() as stack:
        ports = [stack.enter_context(MessageReceiver()).getsockname()[1] for _ in range(40)]
        controller.process_datagrams([(f"subscribe {port}", NOW) for port in ports], float)
        assert list(controller.subscribers.sockets) == ports[:32]


def test_short_mute_does_not_shorten_a_longer_one(send, clock):
    assert send("mute") == [MuteEvent(True)]
    assert send("mute 0.2") == []
    clock.now = 60
    assert send() == []
    assert send("unmute") == [MuteEvent(False)]


def test_named_mute_ends_only_by_name_timeout_or_unmute_all(send, clock):
    assert send("mute as speaker", "mute 2 as motor", "mute") == [MuteEvent(True)]
    assert send("unmute", "unmute as speaker") == []
    clock.now = 2.1
    assert send() == [MuteEvent(False)]
    assert send("mute as speaker") == [MuteEvent(True)]
    assert send("unmute all") == [MuteEvent(False)]


def test_ignore_and_unignore_edit_the_configured_sectors(send):
    assert send("ignore -60:-30 10:20") == [IgnoreEvent(((10, 20), (-60, -30)))]
    assert send("unignore 10:20", "unignore 1:2") == [IgnoreEvent(((-60, -30),))]
    assert send("unignore") == [IgnoreEvent(())]


def test_invalid_commands_are_logged_once_and_do_not_block_valid_ones(send, monkeypatch):
    logged = []
    monkeypatch.setattr(logging.getLogger(Controller.__module__), "warning", lambda *parts: logged.append(parts))
    assert send(*["invalid"] * 500, "turn 1") == [YawDeltaEvent(1, 5)]
    assert len(logged) == 1


@given(st.lists(st.floats(0, 0.2), min_size=8, max_size=8), st.floats(0, 0.3))
def test_timestamp_conversion_is_independent_of_read_latency(latencies_s, age_s):
    clock = AudioClock(0.064)
    clock.advance_past(StreamStart(16_000), NOW - 1, 0.0)
    for index, latency_s in enumerate([0.001, *latencies_s], 1):
        clock.advance_past(BLOCK, NOW + 0.064 * index + latency_s, 0.064 * index)
    assert clock.convert_unix_time(NOW + 0.64 - age_s, BLOCK) == pytest.approx(0.64 - age_s, abs=0.0011)


def test_clock_offset_resets_after_an_overrun():
    clock = AudioClock(0.064)
    clock.advance_past(StreamStart(16_000), NOW, 0.0)
    clock.advance_past(BLOCK, NOW + 0.064, 0.064)
    clock.advance_past(State.OVERRUN, NOW + 5, 0.128)
    clock.advance_past(BLOCK, NOW + 5.064, 0.192)
    assert clock.convert_unix_time(NOW + 5.1, BLOCK) == pytest.approx(0.228, abs=1e-4)


def test_turn_order_survives_clock_offset_jitter():
    controller = Controller()
    (first,) = controller.process_datagrams([("turn 1", NOW)], lambda _: 5.0)
    (second,) = controller.process_datagrams([("turn 1", NOW + 0.005)], lambda _: 4.99)
    assert second.t >= first.t


def test_socket_buffers_and_timestamps_200_datagrams_between_reads(tmp_path):
    path = tmp_path / "control"
    with closing(ControlSocket(path)) as control_socket, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(TIMEOUT_S)
        sender.connect(str(path))
        before = time.time()
        for index in range(200):
            sender.send(b"yaw %d" % index)
        after = time.time()
        time.sleep(0.05)
        texts, timestamps = zip(*control_socket.receive_datagrams(), strict=True)
        assert texts == tuple(f"yaw {index}" for index in range(200))
        assert before - 1e-3 <= min(timestamps) <= max(timestamps) <= after
    assert not path.exists()


def test_binding_a_socket_in_use_fails_and_leaves_it_working(tmp_path, run_cli, run_expecting_input_error):
    path = tmp_path / "control"
    assert "no daemon" in run_expecting_input_error("control", "mute", "--socket", path)
    with closing(ControlSocket(path)) as control_socket:
        with pytest.raises(InputError, match="in use"):
            ControlSocket(path)
        assert run_cli("control", "ignore", "-60:-30", "--socket", path)[0] == 0
        assert [text for text, _ in control_socket.receive_datagrams()] == ["ignore -60:-30"]
