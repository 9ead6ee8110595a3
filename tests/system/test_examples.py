"""The example programs, each against a fake of the daemon's two sockets."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.fake_daemon import FakeDaemon
from support.harness import ROOT, TIMEOUT_S
from tragus.geometry import fold_deg, wrap_deg

ROS_PACKAGE = ROOT / "examples/tragus_ros"
UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def daemon(tmp_path):
    with closing(FakeDaemon(tmp_path)) as daemon:
        yield daemon


@contextmanager
def run_in_background(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_neck_resolves_front_back_ambiguity_and_faces_talker_at_180_deg(daemon):
    has_moved = False
    with run_in_background(sys.executable, ROOT / "examples/neck.py", daemon.path, daemon.port):
        for _ in range(1_000):
            verb, yaw, timestamp = daemon.receive_command()
            azimuth_deg = wrap_deg(180 - float(yaw))
            if abs(azimuth_deg) < 1:
                break
            has_moved = has_moved or abs(float(yaw)) > 15
            if has_moved:
                daemon.send_talker(azimuth_deg, float(yaw), behind=1.0 if abs(azimuth_deg) > 90 else 0.0)
            else:
                daemon.send_talker(fold_deg(azimuth_deg), float(yaw))
    assert abs(azimuth_deg) < 1
    assert verb == "yaw"
    assert 0 <= time.time() - float(timestamp) < TIMEOUT_S


ROBOT_SCRIPT = """
import json, rclpy
from geometry_msgs.msg import PoseStamped, QuaternionStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Bool, Empty, Float64
from tragus_ros.node import TOPICS

rclpy.init()
node = rclpy.create_node("robot")
latest_values = {}
def record_value(topic, value):
    if topic == "utterance":
        value = [json.loads(value)[name] for name in ("id", "bearing_deg", "end_time")]
    latest_values[topic] = list(value) if topic == "talker_ids" else value
latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
for topic, message_type in TOPICS.items():
    callback = lambda message, topic=topic: record_value(topic, message.data)
    node.create_subscription(message_type, topic, callback, latched)
node.create_subscription(
    PoseStamped, "sound_localization", lambda pose: record_value("z", pose.pose.orientation.z), latched
)
orientation = QuaternionStamped()
orientation.quaternion.z, orientation.quaternion.w = -0.5, 0.75 ** 0.5
sent = {"yaw": Float64(data=0.5), "mute": Bool(data=True), "orientation": orientation}
sent |= {"lock": Float64(data=-0.5), "unlock": Empty()}
publishers = {topic: node.create_publisher(type(message), topic, 10) for topic, message in sent.items()}
def publish_inputs():
    orientation.header.stamp = node.get_clock().now().to_msg()
    orientation.header.stamp.sec -= 2
    for topic, message in sent.items():
        publishers[topic].publish(message)
    print(json.dumps(latest_values), flush=True)
node.create_timer(0.05, publish_inputs)
rclpy.spin(node)
"""


@pytest.mark.slow
def test_colcon_builds_ros_node_that_forwards_both_directions(tmp_path, daemon, monkeypatch):
    python = tmp_path / "ros/bin/python"
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, tmp_path / "ros"], check=True)
    packages = ["ros-rclpy[fastrtps]", "ros-std-msgs", "ros-geometry-msgs", "colcon-ros"]
    subprocess.run([UV, "pip", "install", "-q", "--python", python, *packages], check=True)
    shutil.copytree(ROS_PACKAGE, tmp_path / "workspace/src/tragus_ros")
    subprocess.run([python.with_name("colcon"), "build"], cwd=tmp_path / "workspace", check=True)
    prefix = tmp_path / "workspace/install/tragus_ros"
    launched = ElementTree.parse(prefix / "share/tragus_ros/launch/tragus.launch.xml").find("node")
    executable = prefix / "lib" / launched.get("pkg") / launched.get("exec")
    in_workspace = ["sh", "-c", 'cd "$0" && . ./setup.sh && exec "$@"', prefix.parent]
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    monkeypatch.setenv("ROS_DOMAIN_ID", "87")  # away from any real robot on this machine
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path))
    parameters = ["--ros-args", "-p", f"port:={daemon.port}", "-p", f"control:={daemon.path}"]

    def wait_for_topics(expected, on_poll=lambda: None):
        for _ in range(TIMEOUT_S * 20):
            on_poll()
            if (latest_values := json.loads(robot.stdout.readline())) == expected:
                return
        raise AssertionError(latest_values)

    with (
        run_in_background(*in_workspace, executable, *parameters),
        run_in_background(*in_workspace, python, "-c", ROBOT_SCRIPT, stdout=subprocess.PIPE) as robot,
    ):
        commands = {}
        while len(commands) < 5:
            words = daemon.receive_command()
            commands[" ".join(words[:2])] = words[2:]
        assert commands.keys() == {"yaw 28.65", "yaw -60.00", "mute 0.3", "lock -28.65", "unlock"}
        assert float(commands["yaw -60.00"][0]) < time.time() - 2
        assert (commands["mute 0.3"], commands["lock -28.65"]) == (["as", "/tragus"], ["30"])

        direction = {"sound_direction": 60, "z": math.sin(math.radians(30))}
        direction |= {"utterance": [7, 60.0, None], "utterance_bearing": math.radians(60)}
        talking = {"is_speeching": True, "sound_confidence": 0.75, "talker_ids": [7], "tragus_state": "listening"}
        silent = {"is_speeching": False, "sound_confidence": 0.0, "talker_ids": [], "tragus_state": "no daemon"}
        wait_for_topics(direction | talking, lambda: daemon.send_talker(60.0))
        wait_for_topics(direction | silent)


# Foxy has no build on PyPI. This stub of rclpy has only names that Foxy has, and prints what is published.
FOXY_SCRIPT = """
import json, runpy, sys, time
from types import SimpleNamespace as Namespace
from unittest.mock import MagicMock

parameters = {"port": 0, "control": sys.argv[2]}
timers = []

class Node:
    def __init__(self, name):
        self.get_name = lambda: name
        self.get_namespace = lambda: "/robot"
        self.get_clock = self.get_logger = self.create_subscription = MagicMock()
    def declare_parameter(self, name, value):
        return Namespace(value=parameters.get(name, value))
    def create_publisher(self, message_type, topic, qos):
        return Namespace(publish=lambda message: print(json.dumps([topic, message.data], default=str), flush=True))
    def create_timer(self, period_s, callback):
        timers.append(callback)

def spin(node):
    node.handle_mute(Namespace(data=False))
    while True:
        time.sleep(0.05)
        for callback in timers:
            callback()

message_names = ["Bool", "Empty", "Float32", "Float64", "Int32", "Int32MultiArray", "String"]
sys.modules.update({
    "rclpy": Namespace(init=lambda: None, spin=spin),
    "rclpy.executors": Namespace(ExternalShutdownException=SystemExit),
    "rclpy.node": Namespace(Node=Node),
    "rclpy.qos": MagicMock(spec=["DurabilityPolicy", "QoSProfile", "qos_profile_sensor_data"]),
    "geometry_msgs.msg": MagicMock(spec=["PoseStamped", "QuaternionStamped"]),
    "std_msgs.msg": Namespace(**dict.fromkeys(message_names, Namespace)),
})
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def find_python(version):
    if version is None:
        return sys.executable
    pyenv_root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    python = next(pyenv_root.glob(f"versions/{version}.*/bin/python"), None) or shutil.which(f"python{version}")
    return python or pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize("version", [None, "3.8"])
def test_ros_node_subscribes_and_survives_invalid_datagrams_with_foxy_api(daemon, version):
    command = [find_python(version), "-I", "-c", FOXY_SCRIPT, ROOT / "examples/ros2_node.py", daemon.path]
    with run_in_background(*command, stdout=subprocess.PIPE) as node:
        assert daemon.receive_command() == ["unmute", "as", "/robot/tragus"]
        verb, port = daemon.receive_command()
        assert verb == "subscribe"
        daemon.port = int(port)
        for datagram in (b"", b"\xff", b"7", b"{}", b'{"utterance":[1]}', b"[" * 60_000):
            daemon.send_datagram(datagram)
        sent_time = time.time()
        daemon.send_talker(60.0)
        utterance = next(json.loads(data) for topic, data in map(json.loads, node.stdout) if topic == "utterance")
    assert (utterance["id"], utterance["bearing_deg"], utterance["end_time"]) == (7, 60, None)
    assert sent_time - 1.001 <= utterance["start_time"] <= time.time() - 0.999
