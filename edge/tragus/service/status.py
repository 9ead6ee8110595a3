"""Fault reporting: the counts in each message, the log, and systemd's status line."""

import logging
from collections import defaultdict

from tragus._support.logs import Throttle
from tragus.audio.channels import Channels, describe_microphone
from tragus.diagnostics.faults import FAULTS
from tragus.estimate import State
from tragus.service.notify import SystemdNotifier

log = logging.getLogger(__name__)

_FAULT_DESCRIPTIONS = {
    State.NO_DEVICE: "no audio is arriving: the card is missing or busy",
    State.STALLED: "no audio is arriving: the input has stalled",
    State.OVERRUN: "the capture buffer overran, and audio was dropped",
    **{state: f"{fault.problem}; {fault.fix}" for state, fault in FAULTS.items()},
}


class FaultCounter:
    """A count of the onsets of each fault.

    Attributes:
        steady_state: The state whose repetition is no onset. It is None after an overrun, because each one counts.
    """

    def __init__(self) -> None:
        self.fault_counts: dict[State, int] = {}
        self.steady_state: State | None = None

    def record_state(self, state: State) -> None:
        """Record the state of the next estimate."""
        if state is not self.steady_state:
            self.steady_state = None if state is State.OVERRUN else state
            self._handle_onset(state)

    def _handle_onset(self, state: State) -> None:
        if state in _FAULT_DESCRIPTIONS:
            self.fault_counts[state] = self.fault_counts.get(state, 0) + 1


class StatusReporter(FaultCounter):
    """A `FaultCounter` that also reports each onset, and each excluded microphone, to the log and to systemd.

    Attributes:
        failed_channels: The excluded microphones, as last reported.
    """

    def __init__(self, notifier: SystemdNotifier, channels: Channels | None = None) -> None:
        super().__init__()
        self.failed_channels: tuple[int, ...] = ()
        self._notifier = notifier
        self._channels = channels
        self._exclusion_throttles: dict[int, Throttle] = defaultdict(Throttle)
        self._logged_exclusions: set[int] = set()
        self._throttles: dict[State, Throttle] = defaultdict(Throttle)  # an intermittent fault would flood the log

    def report_failed_channels(self, failed_channels: tuple[int, ...]) -> None:
        """Report a change of the excluded microphones. A recovery is logged only if its exclusion was."""
        for index in sorted(set(failed_channels) ^ set(self.failed_channels)):
            microphone = describe_microphone(index, self._channels)
            throttle = self._exclusion_throttles[index]
            if index in self._logged_exclusions:
                self._logged_exclusions.remove(index)
                log.info("%s works again, and is back in use", microphone)
            elif index in failed_channels and throttle.is_due():
                self._logged_exclusions.add(index)
                log.warning("%s is faulty and excluded; check its wiring (%d so far)", microphone, throttle.count)
        self.failed_channels = failed_channels
        self._send_status(self.steady_state or State.OVERRUN)

    def _handle_onset(self, state: State) -> None:
        super()._handle_onset(state)
        self._send_status(state)
        if state in _FAULT_DESCRIPTIONS and self._throttles[state].is_due():
            log.warning("%s (%d so far)", _FAULT_DESCRIPTIONS[state], self.fault_counts[state])

    def _send_status(self, state: State) -> None:
        exclusions = [f"without {describe_microphone(index, self._channels)}" for index in self.failed_channels]
        self._notifier.send_notification(f"STATUS={', '.join([_FAULT_DESCRIPTIONS.get(state, state), *exclusions])}")
