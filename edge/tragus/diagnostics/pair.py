"""The streaming diagnosis of two channels."""

import numpy as np
from msgspec import convert

from tragus.diagnostics.classifier import classify_window
from tragus.diagnostics.debouncer import FaultDebouncer
from tragus.diagnostics.faults import DEAD_FAULTS, LATE_FAULTS, NOISY_FAULTS
from tragus.diagnostics.measurement import make_pair_states, measure_block
from tragus.diagnostics.spacing import classify_spacing
from tragus.diagnostics.waveform import WINDOW_MEASURED
from tragus.diagnostics.window import Window
from tragus.dsp.spectral_stage import Spectrum
from tragus.estimate import State

_EVENT_FAULTS = (None, *DEAD_FAULTS, State.NO_SIGNAL, State.IDENTICAL)  # by waveform event
_MAX_DEVICE_TDOA_S = 1.3e-3  # a shorter delay that the geometry does not allow may come from a larger device
_STABLE_WINDOW_COUNT = 60  # 15 s
_LATE_TIMEOUT_WINDOW_COUNT = 120  # 30 s of healthy sound


class PairMonitor:
    """The decisions about one pair, from `states`: its one-element slice of the states of `measure_block`.

    Attributes:
        wiring: LISTENING, or the wiring fault that the windows show.
        spacing_fault: TOO_NARROW, TOO_WIDE or None.
        is_stable: The pair has had no symptom of a fault for 15 s, so fewer windows need measuring.
    """

    def __init__(self, states: np.ndarray) -> None:
        self.wiring = State.LISTENING
        self.spacing_fault: State | None = None
        self.is_stable = False
        self._events = states["waveform"]["event"]
        self._windows = states["window"]
        self._debouncer = FaultDebouncer()
        self._window_count = 0  # since the last symptom of a fault
        self._healthy_count = 0  # of those windows
        self._late_faults: set[State] = set()  # those whose delay a larger device could give

    def get_waveform_fault(self) -> State | None:
        """Return the fault that the newest block's samples prove."""
        return _EVENT_FAULTS[self._events.item()]

    def read_window(self) -> Window:
        """Return the window that was measured last."""
        return convert(self._windows.item(), Window)

    def update_faults(self, symptom: State | None, window: Window) -> None:
        """Add the next window and its symptom, unless a waveform fault already explains them."""
        if self._events.item():
            return
        self._debouncer.update_state(symptom, window)
        self.wiring = self._debouncer.state
        if self.wiring is not State.LISTENING or symptom not in (None, State.LISTENING):
            self._window_count = 0
            self._healthy_count = 0
        else:
            self._window_count += 1
            self._healthy_count += symptom is State.LISTENING
        self.is_stable = self._window_count > _STABLE_WINDOW_COUNT
        if self.wiring not in NOISY_FAULTS:
            self.spacing_fault = self._find_spacing_fault(window)

    def _find_spacing_fault(self, window: Window) -> State | None:
        if self.wiring is State.LISTENING:
            if self._healthy_count > _LATE_TIMEOUT_WINDOW_COUNT:
                self._late_faults.clear()
        elif self.wiring in LATE_FAULTS and self._debouncer.late_delay_s < _MAX_DEVICE_TDOA_S:
            self._late_faults.add(self.wiring)
        else:
            self._windows["spacing"] = 0  # the wiring fault has distorted the reverberation
            self._late_faults.clear()
            return None
        if len(self._late_faults) == len(LATE_FAULTS):  # no constant delay makes both channels late
            return State.TOO_WIDE
        return classify_spacing(window.spacing, self.spacing_fault)


class PairDiagnostics:
    """The detector of faults in the spectral stage's first pair of microphones.

    Constant and identical channels are detected in each block, and other faults in analysis windows of 256 ms.

    Args:
        max_tdoa_s: The largest time difference of arrival that the geometry allows.
        delay_us: The known delay of the right channel.
    """

    failed_channels: tuple[int, ...] = ()  # a pair has none to spare

    def __init__(self, max_tdoa_s: float, delay_us: float = 0.0) -> None:
        self._states = make_pair_states([max_tdoa_s], delay_us)
        self._monitor = PairMonitor(self._states)
        self._state = State.LISTENING

    def check_block(self, spectrum: Spectrum) -> State:
        """Return LISTENING or a fault."""
        monitor = self._monitor
        event = measure_block(spectrum.samples, spectrum.pairs[0], self._states, monitor.is_stable)
        if not event:
            return self._state
        if event == WINDOW_MEASURED:
            window = monitor.read_window()
            monitor.update_faults(classify_window(window), window)
            self._state = monitor.spacing_fault or monitor.wiring
        return monitor.get_waveform_fault() or self._state
