"""The events that an audio source yields."""

import numpy as np
from msgspec import Struct

from tragus.estimate import State


class StreamStart(Struct, frozen=True, tag="opened"):
    """The start of a new stream, with its sample rate in Hz."""

    rate: int


# A block is int16 or Q31 (samples, microphones). A state stands for one block period without audio.
SourceEvent = np.ndarray | State | StreamStart
