"""The streaming diagnosis of three to eight channels, which leaves out failed microphones."""

from collections.abc import Sequence

from tragus.diagnostics.attribution import Pair, attribute_faults
from tragus.diagnostics.classifier import MIN_CLEAR_PEAK, classify_window
from tragus.diagnostics.faults import MONO_FAULTS, ChannelFault
from tragus.diagnostics.measurement import make_pair_states, measure_block
from tragus.diagnostics.outliers import classify_array_window
from tragus.diagnostics.pair import PairMonitor
from tragus.diagnostics.waveform import WINDOW_MEASURED
from tragus.diagnostics.window import Window
from tragus.dsp.spectral_stage import Spectrum
from tragus.estimate import State

# A pair is known to be healthy until the others have had a symptom in this many windows without it.
_HEALTHY_TIMEOUT_WINDOW_COUNT = 3

_FRONT_PAIR = (0, 1)
_REAR_CHANNELS = (2, 3)


class ArrayDiagnostics:
    """The detector of faults in an array's microphones.

    Args:
        pairs: The (left, right) channel indices of each of the spectral stage's pairs, in its order.
        max_tdoas_s: The largest time difference of arrival that each pair's geometry allows.
        delay_us: The known delay of the first pair's right channel, such as a right hearing aid's.

    Attributes:
        channel_faults: The fault of each microphone to leave out, by channel index.
        failed_channels: Those indices, in ascending order.
    """

    def __init__(self, pairs: Sequence[Pair], max_tdoas_s: Sequence[float], delay_us: float = 0.0) -> None:
        self.channel_faults: dict[int, ChannelFault] = {}
        self.failed_channels: tuple[int, ...] = ()
        self._states = make_pair_states(max_tdoas_s, delay_us)
        self._monitors = dict(zip(pairs, map(PairMonitor, self._states[:, None]), strict=True))
        self._healthy_timeouts = dict.fromkeys(pairs, 0)
        self._pair_states: dict[Pair, State] = {}
        self._previous_event = 0
        self._is_stable = False
        self._state = State.LISTENING

    def check_block(self, spectrum: Spectrum) -> State:
        """Update the attributes. Return LISTENING if a pair is usable and no channel is duplicated, else a fault."""
        event = measure_block(spectrum.samples, spectrum.all_pairs, self._states, self._is_stable)
        if event == WINDOW_MEASURED:
            self._diagnose_windows()
        if event or self._previous_event:
            self._update_channel_faults()
        self._previous_event = event
        return self._state

    def _diagnose_windows(self) -> None:
        windows = {pair: monitor.read_window() for pair, monitor in self._monitors.items()}
        live_channels: set[int] = set()
        for pair, window in windows.items():
            if window.correlation.peak > MIN_CLEAR_PEAK:
                live_channels.update(pair)
        symptoms = {pair: self._classify_window(pair, window, live_channels) for pair, window in windows.items()}
        for pair, monitor in self._monitors.items():
            monitor.update_faults(symptoms[pair], windows[pair])
        if any(symptoms.values()):
            for pair, symptom in symptoms.items():
                timeout = 0 if symptom else max(self._healthy_timeouts[pair] - 1, 0)
                self._healthy_timeouts[pair] = _HEALTHY_TIMEOUT_WINDOW_COUNT if symptom is State.LISTENING else timeout
        self._is_stable = all(monitor.is_stable for monitor in self._monitors.values())

    def _classify_window(self, pair: Pair, window: Window, live_channels: set[int]) -> State | None:
        is_live = [channel in live_channels for channel in pair]
        return classify_array_window(window, self._monitors[pair].wiring, is_live)

    def _update_channel_faults(self) -> None:
        pair_states = {}
        for pair, monitor in self._monitors.items():
            state = monitor.get_waveform_fault() or monitor.wiring
            if state is not State.LISTENING or self._healthy_timeouts[pair]:
                pair_states[pair] = state
        if pair_states != self._pair_states:
            self._pair_states = pair_states
            self.channel_faults = self._attribute_faults()
            self.failed_channels = tuple(self.channel_faults)
        self._state = self._find_state()

    def _attribute_faults(self) -> dict[int, ChannelFault]:
        return attribute_faults(self._pair_states)

    def _find_state(self) -> State:
        remaining = [
            self._pair_states.get(pair, State.LISTENING)
            for pair in self._monitors
            if self.channel_faults.keys().isdisjoint(pair)
        ]
        for fault in MONO_FAULTS:  # nothing shows which of the two channels has the microphone
            if fault in remaining:
                return fault
        if State.LISTENING in remaining:
            return State.LISTENING
        faults = remaining or [state for state in self._pair_states.values() if state is not State.LISTENING]
        return min(faults, key=lambda fault: fault is State.NO_SIGNAL)


class HearingAidDiagnostics(ArrayDiagnostics):
    """The detector of faults in two hearing aids, whose channels are front left, front right, rear left and rear right.

    `pairs` starts with (0, 1), and has each rear microphone with its front one. The state is that of the front pair, as
    from `PairDiagnostics`, and only rear microphones are left out.
    """

    def _classify_window(self, pair: Pair, window: Window, live_channels: set[int]) -> State | None:
        if pair == _FRONT_PAIR:  # it has no spare, so it tolerates what a lone pair does
            return classify_window(window)
        return super()._classify_window(pair, window, live_channels)

    def _attribute_faults(self) -> dict[int, ChannelFault]:
        faults = attribute_faults(self._pair_states)
        for pair, state in self._pair_states.items():
            if state in MONO_FAULTS:
                faults.setdefault(max(pair), ChannelFault.DUPLICATED)
        return {channel: faults[channel] for channel in _REAR_CHANNELS if channel in faults}

    def _find_state(self) -> State:
        monitor = self._monitors[_FRONT_PAIR]
        return monitor.get_waveform_fault() or monitor.spacing_fault or monitor.wiring
