"""Conversion from Unix time to audio time, which is the clock of `Estimate.t`."""

from collections import deque

import numpy as np

from tragus.audio.source import SourceEvent
from tragus.estimate import State

_OFFSET_HISTORY_LENGTH = 16  # about 1 s, in which a card's crystal drifts by 0.1 ms


class AudioClock:
    """A minimum filter over the offset between the clocks: a block can be read late, but never early.

    Attributes:
        t: The audio time of the newest sample in seconds. As in the localizer, a block without audio counts too.
    """

    def __init__(self, block_s: float) -> None:
        self.t = 0.0
        self._block_s = block_s
        self._sample_rate = 1
        self._offsets_s: deque[float] = deque(maxlen=_OFFSET_HISTORY_LENGTH)  # Unix time minus `t`

    def convert_unix_time(self, unix_time: float, next_event: SourceEvent) -> float:
        """Return the audio time of `unix_time`, at most the end of `next_event`, which is read but not processed."""
        if not self._offsets_s:
            return self.t
        t = max(unix_time - min(self._offsets_s), 0.0)
        if isinstance(next_event, np.ndarray):
            return min(t, self.t + len(next_event) / self._sample_rate)
        return min(t, self.t + self._block_s if isinstance(next_event, State) else self.t)

    def advance_past(self, event: SourceEvent, read_time: float, last_estimate_t: float) -> None:
        """Account for an `event` that was read at the Unix time `read_time` and has been processed."""
        if isinstance(event, np.ndarray):
            self.t += len(event) / self._sample_rate
        elif isinstance(event, State):
            self.t += self._block_s
            self._offsets_s.clear()  # the audio has a gap of unknown length
        else:
            self._sample_rate = event.rate
            self.t = last_estimate_t  # the localizer discards a partial block when it restarts
            self._offsets_s.clear()
            return
        self._offsets_s.append(read_time - self.t)
