"""The check of the yaw's sign and unit, from one turn of the device while a talker in front of it stays still.

The tracker cannot detect either mistake: a clockwise yaw with a talker in front is consistent with a correct yaw and a
talker behind. The lateral angle is the same for both, so this check uses it and requires the talker to be in front.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tragus.audio.recording import Recording
from tragus.errors import require
from tragus.geometry import fold_deg, wrap_deg
from tragus.models.array import ArrayModel
from tragus.service.config import Config
from tragus.service.factory import create_localizer, open_configured_model
from tragus.tools.doctor.report import Report
from tragus.tools.monitor.receiver import UdpReceiver
from tragus.tools.replay.playback import play_recording
from tragus.tools.replay.yaw_table import read_yaw_table

YawSample = tuple[float, float]  # the main talker's azimuth against the microphones in degrees, and the reported yaw

_WINDOW_BLOCK_COUNT = 15  # about 1 s. It is odd, so that the median of a yaw that wraps is one of its values
_MAX_START_AZIMUTH_DEG = 45
_MIN_TURN_DEG = 20
_MAX_RADIAN_CHANGE = 7  # just over 2 pi, and well under any turn in degrees
_TURN_TOLERANCE = 0.3  # of the turn


def receive_yaw_samples(
    address: str, config: Config, phase_s: float, print_instruction: Callable[[str], None]
) -> list[YawSample]:
    """Guide the user through a turn, and return a sample for each of the daemon's messages that has speech."""
    front_deg = _get_front_deg(config)
    receiver = UdpReceiver(address)
    messages = []
    for instruction in ("Speak now, and keep the device still.", "Turn it now by about 45 degrees, and stop."):
        print_instruction(instruction)
        deadline = time.monotonic() + phase_s
        while time.monotonic() < deadline:
            receiver.receive_message()
        messages += list(receiver.history)
        receiver.history.clear()
        require(bool(messages), f"no messages arrive at {address}; start the daemon, or give its address with --udp")
    return [(message.talkers[0].azimuth_deg - front_deg, message.yaw_deg) for message in messages if message.talkers]


def read_yaw_samples(recording_path: Path, table_path: Path, config: Config) -> list[YawSample]:
    """Localize a recording without its yaw table, and return a sample for each block that has speech."""
    table = read_yaw_table(table_path)
    model = open_configured_model(config)
    capture = config.capture
    recording = Recording(recording_path, capture.channels, swap=capture.swap, microphone_count=model.channel_count)
    table.check_time_range(recording.sample_count / recording.rate)
    mount_deg = config.mount_deg - _get_front_deg(config)
    localizer = create_localizer(replace(config, mount_deg=mount_deg, ignore=()), model, recording.rate)
    estimates = [estimate for block in play_recording(recording, localizer) for estimate in block if estimate.speech]
    row_indices = table.t.searchsorted([estimate.t for estimate in estimates], side="right") - 1
    yaws_deg = table.yaw_deg[np.maximum(row_indices, 0)]
    return [(estimate.sources[0].azimuth_deg, yaw) for estimate, yaw in zip(estimates, yaws_deg, strict=True)]


def check_yaw(samples: list[YawSample]) -> Report:
    """Compare the changes of azimuth and of yaw between the first and the last second of speech."""
    report = Report()
    if len(samples) < 2 * _WINDOW_BLOCK_COUNT:
        report.add_fault("under 2 s of speech was detected", "keep talking before, during and after the turn")
        return report
    angles = np.array([(fold_deg(azimuth_deg), yaw) for azimuth_deg, yaw in samples])
    start_deg, start_yaw = np.median(angles[:_WINDOW_BLOCK_COUNT], axis=0)
    end_deg, end_yaw = np.median(angles[-_WINDOW_BLOCK_COUNT:], axis=0)
    turn_deg = start_deg - end_deg  # a turn to the left moves the talker to the right
    yaw_change = wrap_deg(end_yaw - start_yaw)
    report.notes.append(f"Turn, left positive: {turn_deg:+.0f} degrees by sound, and {yaw_change:+.1f} by the yaw.")

    is_in_radians = abs(yaw_change) < _MAX_RADIAN_CHANGE
    yaw_change_deg = wrap_deg(math.degrees(yaw_change)) if is_in_radians else yaw_change
    if abs(start_deg) > _MAX_START_AZIMUTH_DEG:
        problem = f"the talker began {abs(start_deg):.0f} degrees to the side of the microphones"
        report.add_fault(problem, "begin in front of them; if you did, give the daemon's --config or --mount-deg")
    elif abs(turn_deg) < _MIN_TURN_DEG:
        problem = f"the talker's azimuth changed by less than {_MIN_TURN_DEG} degrees"
        report.add_fault(problem, "turn the device by about 45 degrees, and keep talking after it stops")
    elif yaw_change == 0:
        report.add_fault("the yaw did not change", "check that its source runs, and the daemon's log for rejections")
    elif abs(abs(yaw_change_deg / turn_deg) - 1) > _TURN_TOLERANCE:
        fix = "keep the talker still and turn by under 70 degrees; if you did, check the yaw's axis and gear ratio"
        report.add_fault("the yaw's change matches the turn neither in degrees nor in radians", fix)
    else:
        if is_in_radians:
            report.add_fault("the yaw is in radians", "report it in degrees: multiply it by 180 / pi")
        if yaw_change_deg * turn_deg < 0:
            fix = "negate it, unless the talker was behind the microphones or `tragus doctor` finds them swapped"
            report.add_fault("the yaw increases clockwise, as a compass heading does", fix)
    return report


def _get_front_deg(config: Config) -> float:
    """Return where the talker is asked to stand: at the microphones' broadside, or ahead if they have none."""
    if not config.mics_mm:
        return config.mount_deg
    coverage = ArrayModel.from_positions(config.mics_mm).coverage
    return 0.0 if coverage.is_full_circle else config.mount_deg + coverage.axis_deg
