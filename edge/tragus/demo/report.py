"""The text of `tragus demo`: the estimates for the bundled recordings, beside their ground truth."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from tragus.audio.recording import Recording
from tragus.demo import (
    ARRAY_MICS_MM,
    ARRAY_RECORDING,
    ARRAY_TRUTH,
    RECORDING,
    TRUTH,
    TURNING_RECORDING,
    TURNING_TRUTH,
    TURNING_YAW,
)
from tragus.estimate import Estimate
from tragus.localizer import Localizer
from tragus.tools.replay.playback import play_recording
from tragus.tools.replay.yaw_table import read_yaw_table

_SEGMENT_FRACTIONS = (0.25, 0.5, 0.98)  # the times within each speech segment that get a row


def generate_report() -> Iterator[str]:
    yield "A robot's fan runs at its right, in a reverberant room. Three people speak in turn.\n"
    yield from _format_static_table(_localize_recording(RECORDING, Localizer("head")), TRUTH)
    yield "\nNow it turns to two people. Each begins behind it, which sounds like in front until the head moves.\n"
    yield from _format_turning_table(_localize_recording(TURNING_RECORDING, Localizer("head"), TURNING_YAW))
    yield "\nA square of four microphones needs no rotation. Three people speak around it, over a fan.\n"
    yield from _format_static_table(_localize_recording(ARRAY_RECORDING, Localizer(mics_mm=ARRAY_MICS_MM)), ARRAY_TRUTH)
    yield "\nAngles are degrees, left positive. For every message, run:"
    yield f"  tragus replay {RECORDING} --model head"
    yield f"  tragus replay {TURNING_RECORDING} --model head --yaw {TURNING_YAW}"
    yield f"  tragus replay {ARRAY_RECORDING} " + " ".join(f"--mic-mm={x},{y}" for x, y in ARRAY_MICS_MM)


def _localize_recording(path: Path, localizer: Localizer, yaw_path: Path | None = None) -> list[Estimate]:
    recording = Recording(path, microphone_count=localizer.channel_count)
    yaw_table = read_yaw_table(yaw_path) if yaw_path else None
    return [estimate for block in play_recording(recording, localizer, yaw_table) for estimate in block]


def _format_static_table(estimates: list[Estimate], truth_path: Path) -> Iterator[str]:
    """Yield a row for each segment, with its median azimuth if most of its blocks have speech."""
    yield f"{'time (s)':12}{'truth':>8}{'Tragus':>8}{'confidence':>12}"
    for start_s, end_s, true_deg in json.loads(truth_path.read_text()):
        segment = [estimate for estimate in estimates if start_s < estimate.t <= end_s]
        talkers = [estimate.sources[0] for estimate in segment if estimate.speech]
        row = f"{start_s:4.1f} to {end_s:4.1f}{_format_angle(true_deg)}"
        if 2 * len(talkers) <= len(segment):
            yield row + _format_angle(None)
        else:
            estimated_deg = median(talker.azimuth_deg for talker in talkers)
            yield f"{row}{_format_angle(estimated_deg)}{median(talker.confidence for talker in talkers):12.2f}"


def _format_turning_table(estimates: list[Estimate]) -> Iterator[str]:
    yield f"{'time (s)':12}{'truth':>8}{'Tragus':>8}{'behind':>12}{'yaw':>8}"
    for start_s, end_s, true_deg in json.loads(TURNING_TRUTH.read_text()):
        for fraction in _SEGMENT_FRACTIONS:
            row_t = start_s + fraction * (end_s - start_s)
            estimate = next(estimate for estimate in estimates if estimate.t >= row_t)
            bearings = _format_angle(true_deg) + _format_angle(estimate.bearing_deg)
            yield f"{estimate.t:4.1f}{'':8}{bearings}{estimate.behind:12.2f}{_format_angle(estimate.yaw_deg)}"


def _format_angle(angle_deg: float | None) -> str:
    return f"{'nobody':>8}" if angle_deg is None else f"{angle_deg:+8.1f}"
