"""Separation of real rotation from the noise, quantization and drift of a yaw sensor."""

JITTER_DEG = 0.3  # per block; a rotation ends with a smaller yaw change

_STATIONARY_DEAD_BAND_DEG = 6.0  # a smaller rotation moves the mirror image by less than a peak's width
_SETTLING_DEAD_BAND_DEG = 0.5  # a neck that steers to the target would oscillate within the wider band
_SETTLING_BLOCK_COUNT = 16  # after a rotation by more than the wider band
_NOISE_GAIN = 11.0  # widens the dead band by about 3 standard deviations of white noise
_NOISE_WINDOW_BLOCK_COUNT = 32
_BASELINE_GAIN = 0.05  # per block; the baseline follows a drift of up to 4.5 degrees per second


class RotationDetector:
    """A dead band around a slowly adapting baseline of the yaw, whose width grows with the sensor's noise.

    The noise is measured where the yaw reverses in two consecutive blocks, which a real rotation does not do.
    """

    def __init__(self) -> None:
        self._deviation_deg = 0.0  # of the yaw from the baseline
        self._total_rotation_deg = 0.0  # of the rotation in progress, or 0
        self._settling_countdown = 0
        self._previous_delta_deg = 0.0
        self._previous_reversal_deg = 0.0
        self._noise_deg = 0.0
        self._noise_block_count = 0

    def detect_rotation(self, yaw_delta_deg: float) -> float:
        """Return the real rotation for a block's yaw change, or 0. A rotation's first block includes its lead-in."""
        self._update_noise(yaw_delta_deg)
        dead_band_deg = _STATIONARY_DEAD_BAND_DEG
        if self._settling_countdown:
            self._settling_countdown -= 1
            dead_band_deg = _SETTLING_DEAD_BAND_DEG
        noise_margin_deg = _NOISE_GAIN * self._noise_deg

        deviation_deg = self._deviation_deg + yaw_delta_deg
        if self._total_rotation_deg * yaw_delta_deg <= 0 or abs(yaw_delta_deg) <= JITTER_DEG:
            self._total_rotation_deg = 0.0
            if abs(deviation_deg) <= dead_band_deg + noise_margin_deg:
                self._deviation_deg = (1 - _BASELINE_GAIN) * deviation_deg
                return 0.0
        self._deviation_deg = 0.0
        self._total_rotation_deg += deviation_deg
        if abs(self._total_rotation_deg) > _STATIONARY_DEAD_BAND_DEG + noise_margin_deg:
            self._settling_countdown = _SETTLING_BLOCK_COUNT
        return deviation_deg

    def _update_noise(self, yaw_delta_deg: float) -> None:
        reversal_deg = 0.0
        if yaw_delta_deg * self._previous_delta_deg < 0:
            reversal_deg = min(abs(yaw_delta_deg), abs(self._previous_delta_deg))
        if self._noise_block_count < _NOISE_WINDOW_BLOCK_COUNT:
            self._noise_block_count += 1
        double_reversal_deg = min(reversal_deg, self._previous_reversal_deg)
        self._noise_deg += (double_reversal_deg - self._noise_deg) / self._noise_block_count
        self._previous_delta_deg = yaw_delta_deg
        self._previous_reversal_deg = reversal_deg
