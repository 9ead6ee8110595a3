"""The state machine that turns symptoms into a fault: strong evidence begins one, and evidence against it ends it."""

from collections import defaultdict

from tragus.diagnostics.classifier import MIN_BASS_MAGNITUDE, has_sound, has_voice
from tragus.diagnostics.correlation import DELAY_MARGIN, MAX_SKEW_S
from tragus.diagnostics.faults import DEAD_FAULTS, LATE_FAULTS, NOISY_FAULTS
from tragus.diagnostics.window import Window
from tragus.estimate import State

# A symptom adds 1 to its fault's score. The scores decay at each window with sound, and a healthy one clears them.
_SCORE_DECAY = 0.93
_ONSET_SCORES = {
    State.LEFT_DEAD: 2.5,
    State.RIGHT_DEAD: 2.5,
    State.LEFT_NOISY: 1.0,  # wind and handling noise pass quickly
    State.RIGHT_NOISY: 1.0,
    State.INVERTED: 2.5,
    State.LEFT_LATE: 2.5,
    State.RIGHT_LATE: 2.5,
    State.COPIED: 2.5,
    State.UNRELATED: 4.0,
}
_MIN_SUSPECT_SCORE = 0.5
_MIN_REPEATED_SCORE = 1.1  # the one window in which a channel dies may look unrelated
_NOISE_MARGIN_DB = 8.0

# A fault ends when the weights of the healthy windows since its last symptom reach 1.
_HEALTHY_WEIGHT = 1 / 2
_CENTERED_WEIGHT = 1 / 8
_AMBIGUOUS_WEIGHT = 1 / 120
_MIN_UNMASKED_PEAK = 0.3


class FaultDebouncer:
    """The wiring fault of one pair.

    Attributes:
        state: LISTENING, or the fault.
        late_delay_s: The magnitude of the longest delay that the current LEFT_LATE or RIGHT_LATE has shown.
    """

    def __init__(self) -> None:
        self.state = State.LISTENING
        self.late_delay_s = 0.0
        self._scores: defaultdict[State, float] = defaultdict(float)
        self._recovery = 0.0
        self._noise_db = 0.0  # the noisy channel's level at its last symptom

    def update_state(self, symptom: State | None, window: Window) -> None:
        """Add the next window and its symptom."""
        if symptom is State.LISTENING:
            self._scores.clear()
            if self.state is not State.LISTENING:
                self._recovery += self._compute_healthy_weight(window)
                if self._recovery >= 1:
                    self.state = State.LISTENING
            return
        if has_sound(window.left) or has_sound(window.right):
            for fault in self._scores:
                self._scores[fault] *= _SCORE_DECAY
        if symptom is not None and self._is_credible(symptom, window):
            self._add_symptom(symptom, window)
        elif self.state in NOISY_FAULTS and self._has_noise_ended(window):
            self.state = State.LISTENING

    def _is_credible(self, symptom: State, window: Window) -> bool:
        """Return False for noise in one channel while the other may be dead, unless that one has a voice."""
        if symptom not in NOISY_FAULTS:
            return True
        is_left = symptom is State.LEFT_NOISY
        other_dead = State.RIGHT_DEAD if is_left else State.LEFT_DEAD
        return self._scores[other_dead] < _MIN_SUSPECT_SCORE or has_voice(window.right if is_left else window.left)

    def _add_symptom(self, fault: State, window: Window) -> None:
        scores = self._scores
        self._recovery = 0.0
        for scored_fault in DEAD_FAULTS if fault is State.UNRELATED else (fault,):
            scores[scored_fault] += 1
        # Channels that each miss the other's voices are both alive.
        dead_scores = [scores[dead] for dead in DEAD_FAULTS]
        min_score = _MIN_SUSPECT_SCORE if self.state is State.UNRELATED else _MIN_REPEATED_SCORE
        if fault is State.UNRELATED or (fault in DEAD_FAULTS and min(dead_scores) > min_score):
            fault = State.UNRELATED
            scores[fault] = 2 * min(dead_scores)
        if fault is not self.state:
            if scores[fault] < _ONSET_SCORES[fault] + scores[self.state] / 2:
                return
            self.state = fault
            self.late_delay_s = 0.0
        if fault in NOISY_FAULTS:
            self._noise_db = (window.left if fault is State.LEFT_NOISY else window.right).vowel_db
        elif fault in LATE_FAULTS:
            mean = window.mean_correlation
            delay_s = mean.outside_delay_s if mean.outside > mean.inside else 0.0
            self.late_delay_s = max(self.late_delay_s, abs(delay_s), window.max_tdoa_s)

    def _has_noise_ended(self, window: Window) -> bool:
        """Return whether the noise has dropped, or is now a gust that both channels have."""
        noisy, other = (window.left, window.right) if self.state is State.LEFT_NOISY else (window.right, window.left)
        if noisy.vowel_db < self._noise_db - _NOISE_MARGIN_DB:
            return True
        has_equal_floors = abs(noisy.floor_db - other.floor_db) < _NOISE_MARGIN_DB
        return has_equal_floors and has_sound(noisy) and noisy.vowel_db < other.vowel_db + _NOISE_MARGIN_DB

    def _compute_healthy_weight(self, window: Window) -> float:
        """Return the evidence of a healthy window against the current fault.

        A constant delay shifts a talker on the late side to an allowed TDOA, so that window only looks healthy. It
        counts fully if no direction explains it under the delay, and partly if the reverberation is not late.
        """
        if self.state in NOISY_FAULTS and window.correlation.inside < _MIN_UNMASKED_PEAK:
            return 0.0
        if self.state not in LATE_FAULTS:
            return _HEALTHY_WEIGHT
        sign = 1 if self.state is State.RIGHT_LATE else -1
        min_offset_s = self.late_delay_s - window.max_tdoa_s
        delay_s = sign * window.correlation.inside_delay_s
        if delay_s < min_offset_s - DELAY_MARGIN * window.max_tdoa_s - MAX_SKEW_S:
            return _HEALTHY_WEIGHT if window.mean_correlation.inside > window.mean_correlation.outside else 0.0
        max_centered_s = min(min_offset_s / 2, max(delay_s - MAX_SKEW_S, MAX_SKEW_S))
        is_centered = window.bass.magnitude > MIN_BASS_MAGNITUDE and sign * window.bass.delay_s < max_centered_s
        return _CENTERED_WEIGHT if is_centered else _AMBIGUOUS_WEIGHT
