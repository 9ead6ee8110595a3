"""Smoothing of a track's bearing that removes jitter at rest and adds no lag in motion.

With the innovation e = measured - predicted, the output is measured - g (measured - previous - walking step), where
g = G / (1 + (e / J)**2). The previous bearing is kept for e << J, and the measurement is taken unchanged for e >> J.
"""

import math

# Tuned on validation scenes.
_JITTER_DEG = 0.6  # J
_MAX_SMOOTHING = 0.95  # G
_VELOCITY_GAIN = 0.3
_MIN_WALKING_DEG_S = 15.0


class BearingSmoother:
    """An alpha-beta filter whose gain depends on the innovation.

    Attributes:
        walking_deg_s: The velocity estimate, suppressed when it is too low for a walker.
    """

    def __init__(self, bearing_deg: float) -> None:
        self.reset_state(bearing_deg)

    def reset_state(self, bearing_deg: float) -> None:
        """Set the bearing, with zero velocity."""
        self.walking_deg_s = 0.0
        self._bearing_deg = bearing_deg
        self._velocity_deg_s = 0.0

    def smooth_bearing(self, measured_deg: float, interval_s: float) -> float:
        """Return the smoothed bearing, given a measurement `interval_s` after the previous one."""
        step_deg = math.remainder(measured_deg - self._bearing_deg, 360.0)
        innovation_deg = step_deg - self._velocity_deg_s * interval_s

        # A large innovation is the estimator revising its output, not motion.
        is_small = abs(innovation_deg) < _JITTER_DEG
        clipped_deg = innovation_deg if is_small else math.copysign(_JITTER_DEG, innovation_deg)
        self._velocity_deg_s += _VELOCITY_GAIN * clipped_deg / interval_s
        walking_odds = (self._velocity_deg_s / _MIN_WALKING_DEG_S) ** 4.0
        self.walking_deg_s = self._velocity_deg_s * walking_odds / (1.0 + walking_odds)

        jitter_deg = step_deg - self.walking_deg_s * interval_s
        self._bearing_deg = measured_deg - _MAX_SMOOTHING * jitter_deg / (1.0 + (innovation_deg / _JITTER_DEG) ** 2.0)
        return self._bearing_deg
