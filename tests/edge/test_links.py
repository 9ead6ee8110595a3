"""Serial and TCP readers that connect late, stall and disconnect."""

import json
import os
import socket
import time
import tty
from contextlib import closing, suppress
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from support.harness import TIMEOUT_S, find_free_port
from tragus import Estimate, Source
from tragus.outputs import serial_port, tcp
from tragus.service.config import Config, Odas, Serial
from tragus.service.output_set import OutputSet

BLOCK_S = 0.064
BLOCKS_PER_MINUTE = 940


def make_estimate(seq):
    return Estimate(seq, 0, (Source(3, -32.4, 0.93),))


@pytest.fixture
def send_next(monkeypatch):
    """A function that advances the links' clock by one block, sends an estimate and returns its `seq`."""
    clock = SimpleNamespace(now_s=0.0)
    for module in (serial_port, tcp):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    sequence_numbers = count()

    def send_estimate(outputs):
        clock.now_s += BLOCK_S
        seq = next(sequence_numbers)
        outputs.send_estimate(make_estimate(seq))
        return seq

    return send_estimate


def retry_until_received(receive, send=lambda: None):
    for _ in range(TIMEOUT_S * 20):
        send()
        with suppress(BlockingIOError):
            return receive()
        time.sleep(0.05)
    raise AssertionError("nothing was received")


def drain_buffer(read, pause_s=0.02):
    received = b""
    with suppress(BlockingIOError):
        while True:
            received += read(2**16)
            time.sleep(pause_s)
    return received


def open_pty(port_path):
    reader, device = os.openpty()
    tty.setraw(device)
    os.set_blocking(reader, False)
    port_path.symlink_to(os.ttyname(device))
    return reader, device


def test_serial_link_reopens_late_and_replaced_port(send_next, tmp_path):
    port_path = tmp_path / "port"
    with closing(OutputSet(Config(udp=(), serial=Serial(str(port_path))))) as outputs:
        for _ in range(2):
            send_next(outputs)
            reader, device = open_pty(port_path)
            assert retry_until_received(partial(os.read, reader, 99), partial(send_next, outputs)).startswith(b"$TRG,")
            port_path.unlink()
            os.close(reader)
            os.close(device)


def test_stalled_serial_reader_gets_only_its_own_buffer(send_next, tmp_path):
    read = partial(os.read, open_pty(tmp_path / "port")[0])
    with closing(OutputSet(Config(udp=(), serial=Serial(str(tmp_path / "port"))))) as outputs:
        retry_until_received(partial(read, 99), partial(send_next, outputs))
        for _ in range(BLOCKS_PER_MINUTE):
            send_next(outputs)
        assert len(drain_buffer(read)) < 4_096 + 10 * 27
        expected = serial_port.encode_talker_line(make_estimate(send_next(outputs)))
        assert retry_until_received(partial(read, 99)) == expected


def test_serial_link_sends_target_if_configured(send_next, tmp_path):
    reader, _ = open_pty(tmp_path / "port")
    with closing(OutputSet(Config(udp=(), serial=Serial(str(tmp_path / "port"), target=True)))) as outputs:
        assert retry_until_received(partial(os.read, reader, 99), partial(send_next, outputs)).startswith(b"$TRT,")


def parse_timestamps(received):
    return [json.loads(text + "}")["timeStamp"] for text in received.decode().split("\n}\n")[:-1]]


def accept_consumer(port, send, receive_buffer_size):
    with socket.create_server(("127.0.0.1", port)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_size)
        server.setblocking(False)
        consumer, _ = retry_until_received(server.accept, send)
    consumer.setblocking(False)
    retry_until_received(partial(consumer.recv, 2**16), send)
    return consumer


@pytest.mark.parametrize(
    ("socket_tables", "receive_buffer_size"), [(tcp._SOCKET_TABLES, 2**17), ((), 2_048)], ids=["local", "as if remote"]
)
def test_odas_link_survives_late_stalled_and_restarted_consumer(
    send_next, monkeypatch, socket_tables, receive_buffer_size
):
    monkeypatch.setattr(tcp, "_SOCKET_TABLES", socket_tables)
    monkeypatch.setattr(tcp, "_DEAD_PEER_TIMEOUT_MS", 1_000)
    port = find_free_port()
    with closing(OutputSet(Config(udp=(), odas=Odas(f"127.0.0.1:{port}")))) as outputs:
        for _ in range(2):
            send_next(outputs)
            with accept_consumer(port, partial(send_next, outputs), receive_buffer_size) as consumer:
                for _ in range(BLOCKS_PER_MINUTE):
                    send_next(outputs)
                    time.sleep(0.003)  # in total, well over the timeout, which must not end the connection
                stale_timestamps = parse_timestamps(drain_buffer(consumer.recv, pause_s=0.3))
                assert 0 < len(stale_timestamps) * BLOCK_S < 2.1

                retry_until_received(partial(consumer.recv, 2**16), partial(send_next, outputs))
                drain_buffer(consumer.recv)
                consumer.settimeout(TIMEOUT_S)
                for _ in range(30):
                    seq = send_next(outputs)
                    assert parse_timestamps(consumer.recv(2**16)) == [seq + 1]
