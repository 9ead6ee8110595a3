"""The encoding of each output."""

import socket
import struct
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.harness import ROOT, TIMEOUT_S, MessageReceiver, find_free_port
from tragus import Estimate, Source, State
from tragus.outputs.odas import OdasEncoder
from tragus.outputs.osc import FilterIndexEncoder
from tragus.outputs.plot import TimelinePlot
from tragus.outputs.serial_port import encode_talker_line, encode_target_line
from tragus.service.config import Config, Osc
from tragus.service.output_set import OutputSet


def make_speech_estimate(*azimuths_deg, seq=41, confidence=0.93):
    return Estimate(seq, 2.688, tuple(Source(3 + index, angle, confidence) for index, angle in enumerate(azimuths_deg)))


def make_target_estimate(target_deg):
    """Make an estimate whose main talker is not at `target_deg`."""
    return Estimate(41, 2.688, (Source(3, 77.0, 0.93),), target_deg=target_deg)


def test_udp_reaches_ipv4_and_ipv6_receivers_while_another_port_is_closed():
    with MessageReceiver() as ipv4_receiver, MessageReceiver("::1") as ipv6_receiver:
        closed_address = f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
        with closing(OutputSet(Config(udp=(closed_address, ipv4_receiver.address, ipv6_receiver.address)))) as outputs:
            for _ in range(3):
                outputs.send_estimate(make_speech_estimate(-32.4))
        messages = [inbox.receive_message() for inbox in (ipv4_receiver, ipv6_receiver) for _ in range(3)]
    assert messages == 6 * messages[:1]
    assert (
        messages[0].items()
        >= {
            "v": 1,
            "seq": 41,
            "t": 2.688,
            "speech": True,
            "azimuth_deg": -32.4,
            "confidence": 0.93,
            "sources": [{"id": 3, "azimuth_deg": -32.4, "confidence": 0.93}],
            "state": "listening",
        }.items()
    )


def run_in_network_namespace(script):
    """Run `script` in new namespaces, so that no packet leaves and the default port and control socket are unused."""
    prepare = "mount -t tmpfs none /run && ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo"
    command = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", f'{prepare} && exec "$0" -c "$1"']
    if subprocess.run([*command, "true", ""], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    imports = "".join(
        f"from {item.__module__} import {item.__name__}\n" for item in (Estimate, Source, Config, OutputSet)
    )
    return subprocess.check_output([*command, sys.executable, imports + script], text=True, timeout=TIMEOUT_S)


def test_multicast_reaches_every_receiver():
    script = """
from tragus.tools.monitor.receiver import UdpReceiver
receivers = [UdpReceiver("239.255.55.77:5577") for _ in range(2)]
OutputSet(Config(udp=("239.255.55.77:5577",))).send_estimate(Estimate(0, 0.5, yaw_deg=7))
for receiver in receivers:
    receiver.receive_message()
print([receiver.history[0].yaw_deg for receiver in receivers])
"""
    assert run_in_network_namespace(script) == "[7.0, 7.0]\n"


def test_listen_example_receives_default_output():
    script = f"""
import select, subprocess, sys
with subprocess.Popen([sys.executable, "{ROOT}/examples/listen.py"], stdout=subprocess.PIPE, text=True) as receiver:
    outputs = OutputSet(Config())
    while not select.select([receiver.stdout], [], [], 0.05)[0]:
        outputs.send_estimate(Estimate(0, 0.5, (Source(1, 12.0, 0.9),)))
    print(receiver.stdout.readline(), end="")
    receiver.kill()
"""
    assert run_in_network_namespace(script) == "+12 degrees, confidence 0.90\n"


def test_talker_line_fits_9600_baud():
    assert encode_talker_line(make_speech_estimate(-32.4)) == b"$TRG,41,S,-32.4,93*2B\r\n"
    assert encode_talker_line(Estimate(256, 0, state=State.NO_DEVICE)).startswith(b"$TRG,0,F,,*")
    assert len(encode_talker_line(make_speech_estimate(-179.9, seq=255, confidence=1))) * 10 / 0.064 < 9_600 / 2


def test_target_line_holds_angle_in_silence():
    assert encode_target_line(make_target_estimate(-32.4)) == b"$TRT,41,S,-32.4,93*38\r\n"
    assert encode_target_line(Estimate(42, 0, target_deg=-32.4)).startswith(b"$TRT,42,Q,-32.4,0*")
    spatial = Estimate(42, 0, spatial=True, target_deg=150, target_elevation_deg=12)
    assert encode_target_line(spatial).startswith(b"$TRT,42,Q,150.0,0,12.0*")
    assert encode_talker_line(spatial).startswith(b"$TRG,42,Q,,,*")


def test_arduino_example_accepts_only_valid_lines(tmp_path):
    (tmp_path / "Servo.h").write_text("""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef unsigned char byte;
#define constrain(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
struct Servo { void attach(int) {} void write(int angle) { printf("%d ", angle); } };
struct { void begin(int) {} int available() { return ungetc(getchar(), stdin) != EOF; } int read() { return getchar(); } } Serial;
void setup(), loop();
int main() { setup(); loop(); }
""")  # noqa: E501
    sketch = ROOT / "examples/arduino_servo/arduino_servo.ino"
    subprocess.run(["g++", "-Wall", "-Werror", "-x", "c++", f"-I{tmp_path}", sketch, "-o", tmp_path / "a"], check=True)
    valid_line = encode_talker_line(make_speech_estimate(-32.4))
    stream = [
        b"\xff boot noise $" + 99 * b"x",
        valid_line,
        valid_line.replace(b"32", b"72"),
        valid_line[:12],
        encode_talker_line(make_speech_estimate(150)),
    ]
    stream += [encode_talker_line(make_speech_estimate()), encode_talker_line(make_speech_estimate(10, confidence=0.2))]
    stream += [encode_target_line(make_target_estimate(20)), encode_target_line(Estimate(0, 0, target_deg=-45))]
    assert subprocess.check_output([tmp_path / "a"], input=b"".join(stream)) == b"58 180 110 45 "


def test_osc_sends_target_in_degrees(message_receiver):
    with closing(OutputSet(Config(udp=(), osc=Osc(message_receiver.address, "/angle")))) as outputs:
        for estimate in (make_speech_estimate(), make_target_estimate(-32.5), Estimate(0, 0, target_deg=12)):
            outputs.send_estimate(estimate)
    for expected_deg in (0, -32.5, 12):
        assert message_receiver.recv(99) == b"/angle\0\0,f\0\0" + struct.pack(">f", expected_deg)


@pytest.mark.parametrize(
    ("settings", "expected_indices"),
    [
        ({"directions": 73}, [36, 42, 12]),
        ({"directions": 73, "first_deg": 180, "last_deg": -180}, [36, 30, 60]),
        ({"directions": 37, "first_deg": -90, "last_deg": 90}, [18, 24, 0]),
        ({"directions": 72, "first_deg": 0, "last_deg": 355}, [0, 6, 48]),
    ],
)
def test_osc_filter_indices(settings, expected_indices, message_receiver):
    with closing(OutputSet(Config(udp=(), osc=Osc(message_receiver.address, **settings)))) as outputs:
        for target_deg in (0, 31, -120):
            outputs.send_estimate(make_target_estimate(target_deg))
    assert [struct.unpack(">f", message_receiver.recv(99)[-4:])[0] for _ in range(3)] == expected_indices


@given(st.floats(-180, 180), st.integers(2, 400), st.floats(-180, 180), st.floats(2, 359), st.sampled_from([1, -1]))
def test_osc_filter_index_is_always_in_range(azimuth_deg, filter_count, first_deg, span_deg, sign):
    encode = FilterIndexEncoder("/abc", filter_count, first_deg, last_deg=first_deg + sign * span_deg)
    message = encode(make_target_estimate(azimuth_deg))
    assert len(message) == 16
    assert struct.unpack(">f", message[-4:])[0] in range(filter_count)


def test_odas_layout_and_stable_slot_assignment():
    encode = OdasEncoder()
    encode(make_speech_estimate(0, 30))
    empty = '        { "id": 0, "tag": "", "x": 0.000, "y": 0.000, "z": 0.000, "activity": 0.000 }'
    assert encode(Estimate(6, 0, (Source(4, 30, 0.5),))).decode().split("\n") == [
        "{",
        '    "timeStamp": 7,',
        '    "src": [',
        f"{empty},",
        '        { "id": 4, "tag": "dynamic", "x": 0.866, "y": 0.500, "z": 0.000, "activity": 0.500 },',
        f"{empty},",
        empty,
        "    ]",
        "}",
        "",
    ]


def test_svg_plot_is_well_formed_with_control_characters_in_title(tmp_path):
    plot = TimelinePlot(tmp_path / "plot.svg", "a\x01\x1b--<&>\n$b$.wav")
    plot.add_estimates([make_speech_estimate(30)])
    plot.save()
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")


def test_udp_output_imports_no_other_output():
    script = f"""
import sys
from {Config.__module__} import Config
from {OutputSet.__module__} import OutputSet
OutputSet(Config(udp=("127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}",)))
print(*(name for name in sys.modules if name.startswith(("serial", "tragus.outputs."))))
"""
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert sorted(imported_modules) == ["tragus.outputs.address", "tragus.outputs.links"]
