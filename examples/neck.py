"""Turn a neck that carries the microphones until it faces the talker, even one who is behind.

    python neck.py [CONTROL_SOCKET [PORT]]

`Neck` is a simulation. Replace it with your own motor and encoder.
"""

import math
import sys
import time
from contextlib import suppress

from tragus import Client, Estimate, NoDaemonError

STEP_S = 0.02
OVERSHOOT_DEG = 25


class Neck:
    """A simulated neck. Angles are degrees in the world frame, left positive."""

    speed_deg_s = 90.0
    yaw_deg = 0.0  # the encoder's reading, not the commanded angle

    def move_toward(self, goal_deg: float, duration_s: float) -> None:
        max_step_deg = self.speed_deg_s * duration_s
        self.yaw_deg += max(-max_step_deg, min(max_step_deg, compute_turn_deg(self.yaw_deg, goal_deg)))


def compute_turn_deg(from_deg: float, to_deg: float) -> float:
    return math.remainder(to_deg - from_deg, 360)


def compute_goal_deg(message: Estimate, previous_goal_deg: float) -> float:
    """Return the bearing to face."""
    goal_deg = message.yaw_deg + message.target_deg
    if not (message.speech and 0.1 < message.behind < 0.9):
        return goal_deg
    # Front and back stay ambiguous until the neck moves, so overshoot the talker in the current direction of motion.
    remaining_deg = compute_turn_deg(message.yaw_deg, previous_goal_deg)
    return goal_deg + math.copysign(OVERSHOOT_DEG, remaining_deg if abs(remaining_deg) > 2 else message.target_deg)


def main(control_path: str | None = None, port: str | None = None) -> None:
    neck = Neck()
    goal_deg = neck.yaw_deg
    previous_message = None
    with Client(control_path, udp=port and f"127.0.0.1:{port}") as client:
        while True:
            message = client.latest
            if message and message is not previous_message and message.connected and message.utterance:
                goal_deg = compute_goal_deg(message, goal_deg)
            previous_message = message
            neck.move_toward(goal_deg, STEP_S)
            with suppress(NoDaemonError):  # the daemon may be starting
                client.yaw(neck.yaw_deg, time.time())
            time.sleep(STEP_S)


if __name__ == "__main__":
    main(*sys.argv[1:])
