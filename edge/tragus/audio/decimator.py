"""Decimation from 48 to 16 kHz in integer arithmetic, with 0.65 ms of delay."""

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, entry_point
from tragus.framing import MAX_MICROPHONE_COUNT

DECIMATION_FACTOR = 3
_TAP_COUNT = 63
_TAP_BITS = 15
_KAISER_BETA = 5.0
HISTORY_SIZE = _TAP_COUNT - DECIMATION_FACTOR  # input samples that the filter needs from the previous block

_MAX_LENGTH = 2**20
_CHANNELS = Dimension("channels", 1, MAX_MICROPHONE_COUNT)


def _design_taps() -> np.ndarray:
    centre = _TAP_COUNT // 2
    taps = np.sinc((np.arange(_TAP_COUNT) - centre) / DECIMATION_FACTOR) * np.kaiser(_TAP_COUNT, _KAISER_BETA)
    taps_q15 = np.round(taps / taps.sum() * 2**_TAP_BITS).astype(np.int32)
    taps_q15[centre] += 2**_TAP_BITS - taps_q15.sum()  # a DC gain of exactly 1
    return taps_q15


DECIMATOR_TAPS_Q15 = _design_taps()


class Decimator:
    """Turns Q31 (3 * output_size, channels) into (output_size, channels), in a buffer that the next call overwrites."""

    def __init__(self, output_size: int, channel_count: int = 2) -> None:
        self._taps = DECIMATOR_TAPS_Q15
        self._delay_line = np.empty((channel_count, HISTORY_SIZE + DECIMATION_FACTOR * output_size), np.int32)
        self._output = np.empty((output_size, channel_count), np.int32)
        self._is_primed = False

    def decimate_block(self, samples: np.ndarray) -> np.ndarray:
        if not self._is_primed:
            self._delay_line[:] = samples[:1].T  # extends the first sample backward
            self._is_primed = True
        _decimate_block(samples, self._delay_line, self._taps, self._output)
        return self._output


@entry_point(
    samples=ArraySpec(np.int32, Dimension("input samples", 1, _MAX_LENGTH), _CHANNELS),
    delay_line=ArraySpec(np.int32, _CHANNELS, Dimension("delay line", HISTORY_SIZE, _MAX_LENGTH)),
    taps=ArraySpec(np.int32, _TAP_COUNT),
    output=ArraySpec(np.int32, Dimension("output samples", 1, _MAX_LENGTH), _CHANNELS),
)
def _decimate_block(samples: np.ndarray, delay_line: np.ndarray, taps: np.ndarray, output: np.ndarray) -> None:
    input_size = len(samples)
    if input_size != DECIMATION_FACTOR * len(output) or delay_line.shape[1] != HISTORY_SIZE + input_size:
        raise ValueError("samples must be three times as long as output, and fit the delay line")
    for channel in range(len(delay_line)):
        line = delay_line[channel]
        for index in range(HISTORY_SIZE):
            line[index] = line[input_size + index]
        for index in range(input_size):
            line[HISTORY_SIZE + index] = samples[index, channel]
        for index in range(len(output)):
            recent = line[DECIMATION_FACTOR * index :]
            total_q46 = 0  # the taps' magnitudes sum to less than 2
            for tap in range(_TAP_COUNT):
                total_q46 += recent[tap] * taps[tap]
            output[index, channel] = max(-(2**31), min(2**31 - 1, total_q46 >> _TAP_BITS))
