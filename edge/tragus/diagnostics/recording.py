"""The diagnosis of a whole recording, from the states of its blocks."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from tragus.diagnostics.faults import FAULTS, MONO_FAULTS, SPACING_FAULTS
from tragus.diagnostics.pair import PairDiagnostics
from tragus.dsp.spectral_stage import SpectralStage
from tragus.estimate import State

_LARGEST_DEVICE_TDOA_S = 1.1e-3  # of a rigid sphere of 300 mm
_MIN_FAULT_FRACTION = 1 / 3  # of a clip, which may start with a pause that shows nothing

_BENIGN_FAULTS = (State.NO_SIGNAL, *MONO_FAULTS)
_DETECTION_LATENCY_S = 1.5  # of speech, before a fault that was present from the start is detected

# These take long to detect, so they invalidate a recording above this ratio of their duration to the time listening.
_MIN_DURATION_RATIOS = {State.TOO_NARROW: 0.25, State.TOO_WIDE: 0.25, State.LEFT_LATE: 2.0, State.RIGHT_LATE: 2.0}


def detect_wiring_fault(blocks: Iterable[np.ndarray]) -> State | None:
    """Return the fault that affects much of a clip of unknown geometry. `blocks` are Q31 (1024, 2) at 16 kHz."""
    diagnostics = PairDiagnostics(_LARGEST_DEVICE_TDOA_S)
    counts = Counter(map(diagnostics.check_block, map(SpectralStage().process_block, blocks)))
    if counts.keys() == {State.NO_SIGNAL}:
        return State.NO_SIGNAL
    del counts[State.NO_SIGNAL]
    faults = Counter({state: counts[state] for state in FAULTS if state not in SPACING_FAULTS})
    if faults.total() <= _MIN_FAULT_FRACTION * counts.total():
        return None
    return max(faults, key=faults.__getitem__)


def find_persistent_fault(durations_s: Mapping[State, float], speech_s: float = 0.0) -> State | None:
    """Return the fault that invalidates a whole recording, if there is one.

    `durations_s` is the recording's time in each state, and `speech_s` the time for which a talker was reported.
    """
    faults = {state: durations_s.get(state, 0.0) for state in FAULTS if state not in _BENIGN_FAULTS}
    listening_s = durations_s.get(State.LISTENING, 0.0)
    for state, min_ratio in _MIN_DURATION_RATIOS.items():
        if faults[state] > min_ratio * listening_s:
            return state
    if speech_s > _DETECTION_LATENCY_S or sum(faults.values()) <= listening_s:
        return None
    return max(faults, key=faults.__getitem__)
