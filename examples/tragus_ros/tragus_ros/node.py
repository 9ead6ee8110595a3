"""A ROS 2 node between the daemon and a robot. It also has the direction topics of respeaker_ros.

docs/ros.md lists the topics and parameters. The node runs in the ROS distribution's Python, which is 3.8 on Foxy and
cannot import `tragus`. It therefore uses the daemon's sockets directly, and only the part of rclpy that Foxy has.
"""

from __future__ import annotations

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
from std_msgs.msg import Bool, Empty, Float32, Float64, Int32, Int32MultiArray, String

TOPICS = {
    "is_speeching": Bool,
    "sound_confidence": Float32,
    "talker_ids": Int32MultiArray,
    "tragus_state": String,
    "sound_direction": Int32,
    "utterance_bearing": Float64,
    "utterance": String,
}
NO_DAEMON = {"speech": False, "confidence": 0.0, "talker_ids": [], "state": "no daemon", "utterance": None}
DAEMON_TIMEOUT_S = 0.5  # the daemon counts as stopped after this long without a message
MUTE_DURATION_S = 0.3  # a mute is renewed while it is requested, so it expires if this node dies
SUBSCRIBE_INTERVAL_S = 0.25
MAX_DATAGRAM_COUNT = 64  # per poll, so that a flood cannot starve the other callbacks


class TragusNode(Node):
    """Republishes the daemon's messages, and passes the robot's yaw, mute and lock on to it."""

    def __init__(self) -> None:
        super().__init__("tragus")
        self.frame_id = self.declare_parameter("sensor_frame_id", "respeaker_base").value
        self.control_path = self.declare_parameter("control", "/run/tragus/control").value
        self.control = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        port = self.declare_parameter("port", 5577).value
        self.receiver.bind(("127.0.0.1", port))
        self.lock_timeout_s = self.declare_parameter("lock_timeout_s", 30).value
        self.last_message_s = -math.inf
        self.is_muted = False
        # The node's own name keeps it from ending another program's mute. Foxy lacks `get_fully_qualified_name`.
        self.mute_name = f"{self.get_namespace().rstrip('/')}/{self.get_name()}"
        self.last_utterance: dict | None = None

        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.topic_publishers = {
            topic: self.create_publisher(message_type, topic, latched) for topic, message_type in TOPICS.items()
        }
        self.pose_publisher = self.create_publisher(PoseStamped, "sound_localization", latched)
        self.last_values: dict[str, object] = {}

        self.create_subscription(Float64, "yaw", self.handle_yaw, qos_profile_sensor_data)
        self.create_subscription(QuaternionStamped, "orientation", self.handle_orientation, qos_profile_sensor_data)
        self.create_subscription(Bool, "mute", self.handle_mute, 10)
        self.create_subscription(Float64, "lock", self.handle_lock, 10)
        self.create_subscription(Empty, "unlock", lambda _: self.send_command("unlock"), 10)
        if port == 0:
            self.create_timer(SUBSCRIBE_INTERVAL_S, self.request_messages)
        self.create_timer(0.01, self.poll_daemon)
        self.create_timer(MUTE_DURATION_S / 3, self.renew_mute)

    def poll_daemon(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(MAX_DATAGRAM_COUNT):
                if message := parse_message(self.receiver.recv(65_535)):
                    self.last_message_s = time.monotonic()
                    self.publish_topics(message)
        if time.monotonic() > self.last_message_s + DAEMON_TIMEOUT_S:
            self.publish_topics(NO_DAEMON)

    def request_messages(self) -> None:
        if time.monotonic() > self.last_message_s + SUBSCRIBE_INTERVAL_S:  # the daemon may have restarted
            self.send_command(f"subscribe {self.receiver.getsockname()[1]}")

    def publish_topics(self, message: dict) -> None:
        if message["speech"] or message["utterance"]:  # the target is meaningless before the first speech
            target_deg = message["target_deg"]
            if self.publish_if_changed("sound_direction", round(target_deg)):
                self.pose_publisher.publish(self.create_pose(math.radians(target_deg)))
        if message["utterance"] and message["utterance"] != self.last_utterance:
            self.publish_utterance(message["utterance"], message["clock_offset_s"])
        self.publish_if_changed("sound_confidence", message["confidence"])
        self.publish_if_changed("talker_ids", message["talker_ids"])
        self.publish_if_changed("is_speeching", message["speech"])
        self.publish_if_changed("tragus_state", message["state"])

    def publish_utterance(self, utterance: dict, clock_offset_s: float) -> None:
        """Publish `utterance` with its `start` and `end` also as Unix times."""
        self.last_utterance = utterance
        start_time = round(utterance["start"] + clock_offset_s, 3)
        end_time = None if utterance["end"] is None else round(utterance["end"] + clock_offset_s, 3)
        self.publish_if_changed("utterance_bearing", math.radians(utterance["bearing_deg"]))
        self.publish_if_changed("utterance", json.dumps({**utterance, "start_time": start_time, "end_time": end_time}))

    def publish_if_changed(self, topic: str, value: object) -> bool:
        if self.last_values.get(topic) == value:
            return False
        self.last_values[topic] = value
        self.topic_publishers[topic].publish(TOPICS[topic](data=value))
        return True

    def create_pose(self, yaw_rad: float) -> PoseStamped:
        stamped = PoseStamped()
        stamped.header.frame_id = self.frame_id
        stamped.header.stamp = self.get_clock().now().to_msg()
        stamped.pose.orientation.z = math.sin(yaw_rad / 2)
        stamped.pose.orientation.w = math.cos(yaw_rad / 2)
        return stamped

    def handle_yaw(self, yaw: Float64) -> None:
        self.send_command(f"yaw {math.degrees(yaw.data):.2f}")

    def handle_orientation(self, stamped: QuaternionStamped) -> None:
        q = stamped.quaternion
        yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), 1 - 2 * (q.y**2 + q.z**2))
        stamp_s = stamped.header.stamp.sec + stamped.header.stamp.nanosec / 1e9
        age_s = self.get_clock().now().nanoseconds / 1e9 - stamp_s if stamp_s else 0.0  # ROS time may be simulated
        self.send_command(f"yaw {math.degrees(yaw):.2f} {time.time() - age_s:.4f}")

    def handle_mute(self, mute: Bool) -> None:
        self.is_muted = mute.data
        self.renew_mute()
        if not self.is_muted:
            self.send_command(f"unmute as {self.mute_name}")

    def renew_mute(self) -> None:
        if self.is_muted:
            self.send_command(f"mute {MUTE_DURATION_S} as {self.mute_name}")

    def handle_lock(self, bearing: Float64) -> None:
        timeout = f" {self.lock_timeout_s}" if self.lock_timeout_s > 0 else ""
        self.send_command(f"lock {math.degrees(bearing.data):.2f}{timeout}")

    def send_command(self, text: str) -> None:
        try:
            self.control.sendto(text.encode(), self.control_path)
        except OSError as error:
            self.get_logger().warning(f"cannot reach {self.control_path}: {error}", throttle_duration_sec=10)


def parse_message(datagram: bytes) -> dict | None:
    """Return the fields that the topics need, or None if `datagram` is not a message of the daemon."""
    try:
        message = json.loads(datagram)
        if utterance := message["utterance"]:
            utterance["start"] = float(utterance["start"])
            utterance["end"] = None if utterance["end"] is None else float(utterance["end"])
            utterance["bearing_deg"] = float(utterance["bearing_deg"])
        fields = {
            "speech": bool(message["speech"]),
            "confidence": float(message["confidence"]),
            "talker_ids": [int(source["id"]) % 2**31 for source in message["sources"]],
            "state": str(message["state"]),
            "utterance": utterance,
            "target_deg": float(message["target_deg"]),
            "clock_offset_s": float(message.get("time", time.time())) - message["t"],
        }
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return None
    return fields if abs(fields["target_deg"]) <= 180 and 0 <= fields["confidence"] <= 1 else None


def main() -> None:
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(TragusNode())


if __name__ == "__main__":
    main()
