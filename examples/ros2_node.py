"""A ROS 2 node between the daemon and a robot. It also has the direction topics of respeaker_ros.

    python3 ros2_node.py --ros-args -p port:=5577 -p control:=/run/tragus/control

docs/outputs.md lists the topics. Tragus already follows REP 103 (0 ahead, left positive), so there is no yaw offset:
set `mount_deg` in its config. There are no audio topics, because audio never leaves the daemon.
"""

import json
import math
import socket
import time
from contextlib import suppress

import rclpy
from geometry_msgs.msg import PoseStamped, QuaternionStamped
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from std_msgs.msg import Bool, Float32, Float64, Int32, Int32MultiArray, String

TOPICS = {
    "is_speeching": Bool,
    "sound_confidence": Float32,
    "talker_ids": Int32MultiArray,
    "tragus_state": String,
    "sound_direction": Int32,
}
NO_DAEMON = {"speech": False, "confidence": 0.0, "sources": [], "state": "no daemon", "utterance": None}
QUIET_S = 0.5  # without a message, after which the daemon counts as stopped
MUTE_S = 0.3  # a mute is renewed while it is wanted, so a node that dies does not leave the robot deaf


class TragusNode(Node):
    """Republishes the daemon's messages, and passes the robot's yaw and mute on to it."""

    def __init__(self) -> None:
        super().__init__("tragus")
        self.frame_id = self.declare_parameter("sensor_frame_id", "respeaker_base").value
        self.control_path = self.declare_parameter("control", "/run/tragus/control").value
        self.control = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.listener.bind(("127.0.0.1", self.declare_parameter("port", 5577).value))
        self.heard_at = -math.inf
        self.muted = False
        self.mute_name = self.get_fully_qualified_name()  # so that it never ends another program's mute

        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.outputs = {topic: self.create_publisher(kind, topic, latched) for topic, kind in TOPICS.items()}
        self.pose = self.create_publisher(PoseStamped, "sound_localization", latched)
        self.published: dict[str, object] = {}

        self.create_subscription(Float64, "yaw", self.on_yaw, qos_profile_sensor_data)
        self.create_subscription(QuaternionStamped, "orientation", self.on_orientation, qos_profile_sensor_data)
        self.create_subscription(Bool, "mute", self.on_mute, 10)
        self.create_timer(0.01, self.poll)
        self.create_timer(MUTE_S / 3, self.renew_mute)

    def poll(self) -> None:
        with suppress(BlockingIOError, ValueError):
            while message := json.loads(self.listener.recv(65_535)):
                self.heard_at = time.monotonic()
                self.republish(message)
        if time.monotonic() > self.heard_at + QUIET_S:
            self.republish(NO_DAEMON)

    def republish(self, message: dict) -> None:
        if message["speech"] or message["utterance"]:  # before that, the target stands for nobody
            target_deg = message["target_deg"]
            if self.publish_if_new("sound_direction", round(target_deg)):
                self.pose.publish(self.facing(math.radians(target_deg)))
        self.publish_if_new("sound_confidence", float(message["confidence"]))
        self.publish_if_new("talker_ids", [source["id"] for source in message["sources"]])
        self.publish_if_new("is_speeching", message["speech"])
        self.publish_if_new("tragus_state", message["state"])

    def publish_if_new(self, topic: str, value: object) -> bool:
        if self.published.get(topic) == value:
            return False
        self.published[topic] = value
        self.outputs[topic].publish(TOPICS[topic](data=value))
        return True

    def facing(self, yaw: float) -> PoseStamped:
        stamped = PoseStamped()
        stamped.header.frame_id = self.frame_id
        stamped.header.stamp = self.get_clock().now().to_msg()
        stamped.pose.orientation.z = math.sin(yaw / 2)
        stamped.pose.orientation.w = math.cos(yaw / 2)
        return stamped

    def on_yaw(self, yaw: Float64) -> None:
        self.command(f"yaw {math.degrees(yaw.data):.2f}")

    def on_orientation(self, stamped: QuaternionStamped) -> None:
        q = stamped.quaternion
        yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), 1 - 2 * (q.y**2 + q.z**2))
        stamp_s = stamped.header.stamp.sec + stamped.header.stamp.nanosec / 1e9
        age_s = self.get_clock().now().nanoseconds / 1e9 - stamp_s if stamp_s else 0.0  # ROS time may be simulated
        self.command(f"yaw {math.degrees(yaw):.2f} {time.time() - age_s:.4f}")

    def on_mute(self, mute: Bool) -> None:
        self.muted = mute.data
        self.renew_mute()
        if not self.muted:
            self.command(f"unmute as {self.mute_name}")

    def renew_mute(self) -> None:
        if self.muted:
            self.command(f"mute {MUTE_S} as {self.mute_name}")

    def command(self, text: str) -> None:
        try:
            self.control.sendto(text.encode(), self.control_path)
        except OSError as error:
            self.get_logger().warning(f"cannot reach {self.control_path}: {error}", throttle_duration_sec=10)


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(TragusNode())
