"""Reading of an own-voice enrollment recording."""

from pathlib import Path

import numpy as np

from tragus.audio.recording import Recording
from tragus.audio.settings import Capture
from tragus.own_voice.enrollment import MAX_DURATION_S


def read_enrollment_audio(path: Path, capture: Capture, microphone_count: int) -> tuple[np.ndarray, int]:
    """Return as much of the file as enrollment uses, as (samples, microphones), and its rate."""
    recording = Recording(path, capture.channels, swap=capture.swap, microphone_count=microphone_count)
    blocks = []
    sample_count = 0
    for block in recording.read_blocks():
        blocks.append(block)
        sample_count += len(block)
        if sample_count >= MAX_DURATION_S * recording.rate:
            break
    return np.concatenate(blocks), recording.rate
