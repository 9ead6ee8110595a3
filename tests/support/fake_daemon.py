"""A fake of the daemon's two sockets, for the programs that connect to them."""

import socket
import time
from itertools import count

from support.harness import TIMEOUT_S, find_free_port
from tragus import Estimate, Source, Utterance
from tragus.geometry import wrap_deg
from tragus.service.commands import parse_command


class FakeDaemon:
    def __init__(self, directory):
        self.port = find_free_port(socket.SOCK_DGRAM)
        self.address = f"127.0.0.1:{self.port}"
        self.path = str(directory / "control")
        self._control = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._control.bind(self.path)
        self._control.settimeout(TIMEOUT_S)
        self._sender = socket.socket(type=socket.SOCK_DGRAM)
        self._seqs = count()

    def send_datagram(self, datagram):
        self._sender.sendto(datagram, ("127.0.0.1", self.port))

    def send_talker(self, azimuth_deg, yaw_deg=0.0, behind=0.5):
        bearing_deg = wrap_deg(azimuth_deg + yaw_deg)
        source = Source(7, azimuth_deg, 0.75, bearing_deg=bearing_deg, behind=behind)
        utterance = Utterance(7, 0.0, None, 0.75, bearing_deg, azimuth_deg)
        seq = next(self._seqs)
        estimate = Estimate(seq, 1.0, (source,), utterance=utterance, target_deg=azimuth_deg, yaw_deg=yaw_deg)
        self.send_datagram(estimate.to_json(time.time()))

    def receive_command(self):
        text = self._control.recv(256).decode()
        parse_command(text, time.time())  # raises if the real daemon would reject it
        return text.split()

    def close(self):
        self._control.close()
        self._sender.close()


def poll_until(predicate):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.02)
