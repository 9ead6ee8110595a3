"""Non-speech sounds of 1.5 s, by other synthesis methods than those of the training data."""

import numpy as np
from scipy import signal

from support.sounds import RATE

TIME_S = np.arange(round(1.5 * RATE)) / RATE


def synthesize_guitar(rng):
    """Use Karplus-Strong synthesis."""
    period = int(RATE / rng.uniform(82, 440))
    pluck = np.pad(rng.standard_normal(period), (0, len(TIME_S) - period))
    return signal.lfilter([1], [1, *np.zeros(period - 1), -0.497, -0.497], pluck)


def synthesize_bell(rng):
    """Use Chowning's frequency modulation."""
    carrier_hz = rng.uniform(300, 1_200)
    decay = np.exp(-3 * TIME_S)
    return decay * np.sin(2 * np.pi * carrier_hz * TIME_S + 5 * decay * np.sin(2 * np.pi * 1.4 * carrier_hz * TIME_S))


def synthesize_cello(rng):
    """Filter a sawtooth with vibrato through two body resonances."""
    pitch_hz = rng.uniform(65, 260) * (1 + 0.01 * np.sin(2 * np.pi * 5.5 * TIME_S))
    excitation = signal.sawtooth(2 * np.pi * np.cumsum(pitch_hz) / RATE) * np.minimum(TIME_S / 0.1, 1)
    return sum(signal.lfilter(*signal.iirpeak(hz, 3, RATE), excitation) for hz in (220, 1_500))


def synthesize_dtmf_tones(rng):
    key_indices = (TIME_S / 0.25).astype(int)
    rows_hz = rng.choice([697, 770, 852, 941], 6)[key_indices]
    columns_hz = rng.choice([1_209, 1_336, 1_477], 6)[key_indices]
    return (np.sin(2 * np.pi * rows_hz * TIME_S) + np.sin(2 * np.pi * columns_hz * TIME_S)) * (TIME_S % 0.25 < 0.15)


def synthesize_knocks(rng):
    impulses = np.zeros(len(TIME_S))
    impulses[:: int(RATE * rng.uniform(0.15, 0.3))] = 1
    return sum(signal.lfilter(*signal.iirpeak(hz, 12, RATE), impulses) for hz in rng.uniform(120, 1_500, 4))


def synthesize_vacuum_cleaner(rng):
    """Add a rising motor tone to low-pass noise that has an abrupt onset."""
    whine_hz = rng.uniform(400, 900) * (1 - np.exp(-4 * TIME_S))
    airflow = signal.lfilter([1], [1, -0.7], rng.standard_normal(len(TIME_S)))
    return airflow + np.sin(2 * np.pi * np.cumsum(whine_hz) / RATE)


def synthesize_siren(rng):
    return signal.square(2 * np.pi * np.cumsum(700 + 300 * np.sin(2 * np.pi * rng.uniform(1, 4) * TIME_S)) / RATE)


def synthesize_water_drops(rng):
    """Repeat a decaying sinusoid whose pitch rises, as a bubble's does."""
    age_s = TIME_S % rng.uniform(0.2, 0.5)
    return np.exp(-60 * age_s) * np.sin(2 * np.pi * rng.uniform(700, 1_800) * age_s * (1 + 8 * age_s))


SYNTHESIZERS = [
    synthesize_guitar,
    synthesize_bell,
    synthesize_cello,
    synthesize_dtmf_tones,
    synthesize_knocks,
    synthesize_vacuum_cleaner,
    synthesize_siren,
    synthesize_water_drops,
]
