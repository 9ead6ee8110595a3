"""The clips of speech that the checks ask for, and their sources."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tragus.audio.resampler import make_block_resampler
from tragus.audio.samples import to_q31
from tragus.audio.settings import Capture
from tragus.errors import require
from tragus.framing import BLOCK_SIZE
from tragus.tools.doctor.geometry import HEAD_SCALE_AHEAD_M, HEAD_SCALE_SIDEWAYS_M
from tragus.tools.enroll import read_enrollment_audio

OWN_VOICE_CLIP = "own-voice"
PROMPTS = {
    "ahead": "Stand about a metre away, straight ahead of the device.",
    "left": "Stand about a metre away at the device's own left, at a right angle to its ahead.",
    "above": "Speak from straight above the device, half a metre away or more.",
    **{
        f"front-{side}": f"Stand {HEAD_SCALE_AHEAD_M} m ahead of the head's centre and "
        f"{HEAD_SCALE_SIDEWAYS_M} m to its own {side}, while the head faces ahead."
        for side in ("left", "right")
    },
    OWN_VOICE_CLIP: "Let the wearer or the loudspeaker speak, with nobody else talking.",
}
_REQUIRED_CLIPS = ("ahead", "left")
_MIN_DURATION_S = 1

Clip = tuple[np.ndarray, int]  # Q31 (samples, microphones), and the sample rate

# Given a key of PROMPTS and the number of microphones, it returns that clip, or None if it has none.
ClipSource = Callable[[str, int], Clip | None]


def make_file_source(paths: Mapping[str, Path], capture: Capture) -> ClipSource:
    """Return a source that reads the file of each clip in `paths`."""
    for name in paths:
        require(name in PROMPTS, f"there is no clip {name!r}; the clips are {', '.join(PROMPTS)}")
    for name in _REQUIRED_CLIPS:
        require(name in paths, f"the clip {name} is missing; add --clip {name} FILE")

    def read_clip(name: str, microphone_count: int) -> Clip | None:
        if name not in paths:
            return None
        audio, sample_rate = read_enrollment_audio(paths[name], capture, microphone_count)
        duration_s = len(audio) / sample_rate
        require(
            duration_s >= _MIN_DURATION_S,
            f"the clip {name} lasts {duration_s:.2f} s, and needs {_MIN_DURATION_S} s or more",
        )
        return to_q31(audio), sample_rate

    return read_clip


def resample_clip(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return Q31 (samples, microphones) at 16 kHz, in whole blocks."""
    resample = make_block_resampler(sample_rate, BLOCK_SIZE, audio.shape[1])
    return np.concatenate([block.copy() for block in resample(audio)])
