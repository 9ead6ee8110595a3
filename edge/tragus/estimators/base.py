"""The estimator interface, and the observations that it passes to the tracker."""

import math

import numpy as np
from msgspec import Struct

from tragus.dsp.spectral_stage import Spectrum
from tragus.features.settings import Features
from tragus.framing import BLOCK_SIZE


class Candidate(Struct, gc=False, frozen=True):
    """A direction of arrival in one block, in the microphones' own frame.

    Attributes:
        azimuth_deg: Left is positive. It covers the circle with `full_circle` or an elevation. Otherwise it is a
            lateral angle, from -90 to 90, which stands for a direction in front and for its mirror image behind.
        confidence: The probability that it is right to within 10 degrees.
        elevation_deg: Up is positive.
        full_circle: The geometry has no front-back ambiguity, so the azimuth has no mirror image.
    """

    azimuth_deg: float
    confidence: float
    elevation_deg: float | None = None
    full_circle: bool = False


class DirectionMap(Struct, gc=False, frozen=True):
    """The probability distribution of the main talker's direction, which the bearing filter takes as a likelihood.

    Attributes:
        azimuths_deg: A rising float64 grid, of lateral angles or of the whole circle.
        probabilities: float64, for each of those. The next block may overwrite them.
    """

    azimuths_deg: np.ndarray
    probabilities: np.ndarray


class Observation(Struct, gc=False, frozen=True):
    """An estimator's result for one block.

    Attributes:
        t: Seconds of audio up to the newest sample.
        speech: The VAD decision. Candidates count only while it is true.
        candidates: Any number, strongest first.
        own_voice: The enrolled voice is active. It is not among the candidates.
        directions: Optional. Without it the tracker assumes a peak at the first candidate.
        axis_deg: The azimuth, in the device's frame, of the broadside to which the lateral angles refer.
        speech_logit: The VAD's logit, if it has one. A talker needs a high one to become the target.
    """

    t: float
    speech: bool
    candidates: tuple[Candidate, ...] = ()
    own_voice: bool = False
    directions: DirectionMap | None = None
    axis_deg: float = 0.0
    speech_logit: float = math.inf


class Estimator:
    """Turns blocks into observations. Ids, the mounting angle and the room's frame are left to the tracker.

    A subclass overrides `observe` to work on samples, or `process_block` to read the spectral stage's output.
    One that has a state across blocks may override the other methods too.
    """

    update_samples = BLOCK_SIZE
    azimuths_deg = np.empty(0)  # its grid of directions, if it has one
    probabilities = np.empty(0)  # of the main talker being at each of those, in the last block
    features: Features | None = None  # its network's last input, if it has one

    def observe(self, samples: np.ndarray, t: float) -> Observation:
        """Process the block that ends at `t`: int32 (update_samples, channels) at 16 kHz, with full scale at 2**31."""
        raise NotImplementedError

    def process_block(self, spectrum: Spectrum, t: float) -> Observation:
        """Process the `spectrum` of the block that ends at `t`."""
        return self.observe(spectrum.samples, t)

    def turn(self, left_deg: float) -> None:
        """Account for a yaw change of `left_deg` since the last block, which makes any direction state stale."""

    def exclude_channels(self, failed_channels: tuple[int, ...]) -> None:
        """Stop using the microphones of an array that have failed, and resume using all others."""

    def forget(self) -> None:
        """Reset the state about talkers, after a mute or a fault, and keep any noise estimate."""

    def pause(self) -> None:
        """Account for skipped blocks, during which the talker may have stopped."""
        self.forget()

    def restart(self) -> None:
        """Reset all state, after a discontinuity in the audio."""
        self.forget()
