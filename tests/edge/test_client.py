"""`Client` against a fake of the daemon's sockets, and `find_talker` on scripted messages."""

import asyncio
import math
import socket
import subprocess
import sys
import time
from contextlib import closing
from itertools import islice

import pytest
from msgspec.structs import asdict

from support.fake_daemon import FakeDaemon, poll_until
from support.harness import MessageReceiver
from tragus import Client, Estimate, InputError, Message, NoDaemonError, Source, State, Utterance
from tragus.client import transport
from tragus.client.history import find_talker
from tragus.client.message import decode_message
from tragus.client.stream import MessageStream

NOW = 1.8e9
BLOCK_S = 0.064


@pytest.fixture
def daemon(tmp_path):
    with closing(FakeDaemon(tmp_path)) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with Client(daemon.path, udp=daemon.address) as client:
        yield client


def read_connected(messages, count):
    return list(islice((message for message in messages if message.connected), count))


def test_message_has_every_field_of_the_estimate():
    source = Source(3, -32.4, 0.93, 10.0, -12.4, 0.01)
    utterance = Utterance(3, 1.92, None, 0.91, -12.1, -32.1, 10.0)
    estimate = Estimate(
        *(41, 2.688, (source,), State.LISTENING, (0.25, 0.75), True, utterance, -32.4, 10.0, 20.0, ((60.0, 100.0),)),
        own_voice=True,
        full_circle=True,
        failed_channels=(2,),
        mount_deg=90.0,
    )
    message = decode_message(estimate.to_json(NOW, {State.OVERRUN: 2}), 0.0)
    assert asdict(message).items() >= asdict(estimate).items()
    assert message.state is State.LISTENING
    assert (message.azimuth_deg, message.time, message.faults[State.OVERRUN]) == (-32.4, NOW, 2)


def test_message_of_newer_daemon_keeps_unknown_state():
    message = decode_message(b'{"v":1,"seq":0,"t":0.064,"state":"new fault","new_field":[1]}', NOW)
    assert (message.state, message.connected, message.time) == ("new fault", True, NOW)


def test_invalid_duplicated_and_reordered_datagrams_are_dropped(daemon, client):
    messages = iter(client)
    invalid_source = b'{"v":1,"seq":9,"t":1,"sources":[{"id":1,"azimuth_deg":0,"confidence":1e300}]}'
    daemon.send_datagram(Estimate(5, 0.4).to_json(NOW + 0.4))
    for datagram in (b"", b"\xff\xfe", b"null", b"[" * 60_000, b'{"seq":6,"t":1}', b'{"v":2,"seq":6,"t":1}'):
        daemon.send_datagram(datagram)
    daemon.send_datagram(invalid_source)
    for seq, t in ((5, 0.4), (4, 0.3), (6, 0.5)):
        daemon.send_datagram(Estimate(seq, t).to_json(NOW + t))
    assert [(message.seq, message.restart_count) for message in read_connected(messages, 2)] == [(5, 0), (6, 0)]


@pytest.mark.parametrize(("seq", "t", "restart_count"), [(101, 6.5, 0), (0, 0.064, 1), (150, 1.5, 1)])
def test_timeout_is_reported_and_distinguished_from_restart(daemon, client, seq, t, restart_count):
    messages = iter(client)
    daemon.send_datagram(Estimate(100, 6.4, (Source(1, 30.0, 0.9),), target_deg=30.0).to_json(NOW))
    read_connected(messages, 1)
    timeout = next(messages)
    assert (timeout.connected, timeout.state, timeout.speech, timeout.target_deg) == (False, "no daemon", False, 30)
    daemon.send_datagram(Estimate(seq, t).to_json(NOW + 3))
    assert read_connected(messages, 1)[0].restart_count == restart_count


def test_async_iterators_are_independent_and_end_at_close(daemon, client):
    async def collect_seqs(messages):
        return [message.seq async for message in messages if message.connected]

    async def run_readers():
        canceled, *readers = (asyncio.create_task(collect_seqs(aiter(client))) for _ in range(3))
        await asyncio.sleep(0)
        canceled.cancel()
        for seq in range(3):
            daemon.send_datagram(Estimate(seq, BLOCK_S * seq).to_json())
        await asyncio.to_thread(poll_until, lambda: client.latest and client.latest.seq == 2)
        client.close()
        return await asyncio.gather(*readers)

    assert asyncio.run(run_readers()) == [[0, 1, 2]] * 2
    assert list(client) == []


def test_slow_iterator_skips_to_the_last_1000_messages():
    stream = MessageStream()
    messages = stream.iterate_from(0)
    for seq in range(2_500):
        stream.append_message(Message(seq, 0.0, v=1))
    stream.close()
    assert [message.seq for message in messages] == list(range(1_500, 2_500))


def test_each_method_sends_its_command(daemon, client):
    now = time.time()
    for send, expected in [
        (lambda: client.yaw(12.5), "yaw 12.5"),
        (lambda: client.yaw(0, now), f"yaw 0 {now}"),
        (lambda: client.turn(-3), "turn -3"),
        (client.mute, "mute"),
        (lambda: client.mute(2, name="speaker"), "mute 2 as speaker"),
        (client.unmute, "unmute"),
        (lambda: client.unmute(name="speaker"), "unmute as speaker"),
        (client.unmute_all, "unmute all"),
        (lambda: client.ignore((-60, -30), (10, 20)), "ignore -60.0:-30.0 10.0:20.0"),
        (lambda: client.unignore((10, 20)), "unignore 10.0:20.0"),
        (client.unignore, "unignore"),
        (lambda: client.lock(0), "lock 0"),
        (lambda: client.lock(-30, 5), "lock -30 5"),
        (client.unlock, "unlock"),
    ]:
        send()
        assert daemon.receive_command() == expected.split()


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *(("yaw", (None, 5)), ("lock", (None, 5)), ("lock", (30, 0)), ("turn", (math.nan,)), ("ignore", (-60, -30))),
        *(("find_talker", (1.0, 2.0)), ("find_talker", (time.time(), 0)), ("find_talker", (math.nan, math.nan))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_argument_raises_input_error(client, method, arguments):
    with pytest.raises(InputError):
        getattr(client, method)(*arguments)


def test_command_without_daemon_raises_connection_error(tmp_path):
    with Client(tmp_path / "absent") as client, pytest.raises(NoDaemonError, match="absent") as raised:
        client.mute()
    assert isinstance(raised.value, ConnectionError)


def test_udp_port_in_use_raises_input_error(daemon):
    with MessageReceiver() as other, pytest.raises(InputError, match="omit `udp`"):
        Client(daemon.path, udp=other.address)


def test_default_client_uses_default_port_only_until_it_can_subscribe(daemon, tmp_path, monkeypatch):
    control_path = tmp_path / "default"
    monkeypatch.setattr(transport, "DEFAULT_UDP", daemon.address)
    monkeypatch.setattr(transport, "find_default_socket", lambda: control_path)
    seqs = iter(range(10**6))

    def send_and_bind():
        daemon.send_datagram(Estimate(next(seqs), 1.0).to_json())
        return not is_port_bound(daemon.port)

    with Client() as client:
        messages = iter(client)
        assert not send_and_bind()
        assert read_connected(messages, 1)[0].seq == 0
        control_path.symlink_to(daemon.path)
        poll_until(send_and_bind)
        verb, port = daemon.receive_command()
        assert verb == "subscribe"
        assert is_port_bound(int(port))


def is_port_bound(port):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def test_client_imports_neither_numpy_nor_litert(daemon):
    script = f"""
import sys, time, tragus
with tragus.Client({daemon.path!r}) as client:
    client.ignore((10, 20))
    client.find_talker(time.time() - 1, time.time())
print([name for name in ("numpy", "ai_edge_litert") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def create_messages(*segments, duration_s=8.0, burst_size=1, yaw_deg=0.0):
    """Return messages from `NOW` on. A segment is (id, bearing_deg, confidence, start_s, end_s)."""
    messages = []
    for seq in range(1, round(duration_s / BLOCK_S / burst_size) * burst_size + 1):
        t = seq * BLOCK_S
        sources = tuple(
            Source(talker_id, bearing_deg, confidence, bearing_deg=bearing_deg, behind=0.5)
            for talker_id, bearing_deg, confidence, start_s, end_s in segments
            if start_s < t <= end_s
        )
        read_time = NOW + math.ceil(seq / burst_size) * burst_size * BLOCK_S
        messages.append(Message(seq, t, sources, yaw_deg=yaw_deg, v=1, time=read_time))
    return messages


def test_talker_who_began_is_preferred_to_stronger_continuous_one():
    messages = create_messages((1, -50, 0.95, 0, 8), (2, 40, 0.6, 5.2, 5.5), yaw_deg=30)
    caller = find_talker(messages, NOW + 5, NOW + 5.8)
    assert (caller.id, caller.bearing_deg, caller.azimuth_deg, caller.confidence) == (2, 40, 10, 0.6)
    assert caller.began_in_span
    assert 0.5 < caller.dominance < 0.9
    television = find_talker(messages, NOW + 7, NOW + 7.8)
    assert (television.id, television.dominance, television.began_in_span) == (1, 1, False)


def test_single_block_does_not_displace_continuous_talker():
    messages = create_messages((1, -50, 0.9, 0, 8), (2, 40, 0.9, 5.2, 5.26))
    assert find_talker(messages, NOW + 5, NOW + 5.8).id == 1


def test_two_talkers_who_began_together_have_equal_dominance():
    messages = create_messages((1, -50, 0.9, 5, 6), (2, 40, 0.9, 5, 6))
    assert find_talker(messages, NOW + 5, NOW + 6).dominance == 0.5


def test_silent_span_has_no_talker():
    assert find_talker(create_messages((1, -50, 0.9, 1, 2)), NOW + 3, NOW + 4) is None
    assert find_talker([], NOW + 3, NOW + 4) is None


def test_mean_bearing_wraps_and_excludes_earlier_mirror_image():
    messages = create_messages((1, 2, 0.9, 5, 5.3), (1, 178, 0.9, 5.3, 5.6), (1, -178, 0.9, 5.6, 5.9))
    assert abs(find_talker(messages, NOW + 5, NOW + 6).bearing_deg) > 179


def test_span_is_found_although_audio_arrived_in_bursts():
    messages = create_messages((1, -50, 0.9, 4.1, 4.3), (2, 40, 0.9, 4.7, 5.1), burst_size=16)
    assert find_talker(messages, NOW + 4.1, NOW + 4.3).id == 1
