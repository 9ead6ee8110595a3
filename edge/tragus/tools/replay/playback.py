"""Playback of a recording through a localizer, with a report of its channel faults."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from tragus.audio.pipe import PipedRecording
from tragus.audio.recording import Recording
from tragus.diagnostics.faults import FAULTS, MONO_FAULTS
from tragus.diagnostics.recording import find_persistent_fault
from tragus.errors import InputError, require
from tragus.estimate import Estimate, State
from tragus.localizer import Localizer
from tragus.tools.replay.yaw_table import YawTable

log = logging.getLogger(__name__)

_MIN_REPORTED_FAULT_S = 0.2


def play_recording(
    recording: Recording | PipedRecording, localizer: Localizer, yaws: YawTable | None = None
) -> Iterator[list[Estimate]]:
    """Yield the estimates of each block of `recording`. `localizer` must not have processed any audio."""
    if yaws and isinstance(recording, Recording):
        yaws.check_time_range(recording.sample_count / recording.rate)
    return play_blocks(recording.read_blocks(), recording.rate, recording.name, localizer, yaws)


def play_blocks(
    blocks: Iterable[np.ndarray], rate: int, origin: str, localizer: Localizer, yaws: YawTable | None = None
) -> Iterator[list[Estimate]]:
    """Yield the estimates of each block. At the end, raise InputError for a persistent fault, and log others."""
    state_counts: Counter[State] = Counter()
    exclusion_counts: Counter[int] = Counter()
    speech_count = 0
    sample_count = 0
    reported_until_s = -math.inf
    for block in blocks:
        sample_count += len(block)
        if yaws:
            yaws.report_interval(localizer, reported_until_s, sample_count / rate)
            reported_until_s = sample_count / rate
        estimates = localizer.process(block)
        state_counts.update([estimate.state for estimate in estimates])
        speech_count += len([estimate for estimate in estimates if estimate.sources])
        if localizer.channel_count > 2:
            exclusion_counts.update([index for estimate in estimates for index in estimate.failed_channels])
        yield estimates

    block_s = localizer.update_s
    require(bool(state_counts), f"{origin} is too short: the first estimate needs {block_s * 1e3:.0f} ms")
    if yaws:
        yaws.check_time_range(sample_count / rate)  # the length of a pipe is known only now
    durations_s = {state: count * block_s for state, count in state_counts.items()}
    if fault := find_persistent_fault(durations_s, speech_count * block_s):
        device = localizer.model.info.geometry.description
        problem, fix = FAULTS[fault]
        raise InputError(f"{origin}, taken to be from {device}, gives no true angles: {problem}; {fix}")
    _log_faults(durations_s, origin)
    for index, count in sorted(exclusion_counts.items()):
        log.warning("microphone %d of %s is faulty, and was excluded for %.1f s", index, origin, count * block_s)


def _log_faults(durations_s: dict[State, float], origin: str) -> None:
    if durations_s.keys() == {State.NO_SIGNAL}:
        log.warning("%s is digital silence", origin)
    for state, duration_s in durations_s.items():
        if state in MONO_FAULTS:
            log.warning(
                "the two channels of %s are identical, or nearly so, for %.1f s, which reads as 0 degrees: "
                "either a mono copy, or a symmetric head facing the talker",
                origin,
                duration_s,
            )
        elif state in FAULTS and state is not State.NO_SIGNAL and duration_s > _MIN_REPORTED_FAULT_S:
            log.warning("%s has no angle for %.1f s, in which %s", origin, duration_s, FAULTS[state].problem)
