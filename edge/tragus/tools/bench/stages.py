"""Benchmarks of `Localizer` in this process, without pacing."""

import time
from typing import Any

import numpy as np

from tragus.estimators.base import Estimator, Observation
from tragus.framing import SAMPLE_RATE
from tragus.localizer import Localizer
from tragus.tools.bench.cases import BLOCK_S, Case

_LOCALIZER_ARGUMENTS = ("sphere_mm", "mics_mm", "rear_mm", "steered_audio", "ignore", "own_voice")
_REPETITION_COUNT = 3
_DURATION_S = 32  # a whole number of chunks of every length that is timed


class _NullEstimator(Estimator):
    def observe(self, samples: np.ndarray, t: float) -> Observation:
        return Observation(t, speech=False)


def measure_stage_loads(model: str) -> dict[str, float]:
    """Return the load by chunk length, and by stage. An estimator that does nothing isolates the fixed cost."""
    case = Case(model)
    case_48_khz = Case(model, sample_rate=3 * SAMPLE_RATE)
    estimates = Localizer(model).process(case.generate_audio(_DURATION_S))
    start_s = time.process_time()
    for estimate in estimates:
        estimate.to_json()
    return {
        "JSON encoding": (time.process_time() - start_s) / _DURATION_S,
        "with no estimator": measure_localizer_load(case, BLOCK_S, estimator=lambda _: _NullEstimator()),
        "a block at a time": measure_localizer_load(case, BLOCK_S),
        "the same at 48 kHz": measure_localizer_load(case_48_khz, BLOCK_S),
        "32 samples at a time": measure_localizer_load(case, 32 / SAMPLE_RATE),
        f"{_DURATION_S} s at a time": measure_localizer_load(case, _DURATION_S),
    }


def measure_localizer_load(case: Case, chunk_s: float = 1.0, **arguments: Any) -> float:
    """Return the lowest load of `process` on chunks of `chunk_s` seconds. `arguments` go to `Localizer`."""
    chunk_count = round(_DURATION_S / chunk_s)
    chunks = np.split(case.generate_audio(_DURATION_S), chunk_count)
    yaw_batches = np.array_split(case.generate_yaw_rows(_DURATION_S), chunk_count)
    arguments |= {name: getattr(case, name) for name in _LOCALIZER_ARGUMENTS}
    cpu_times_s = []
    for _ in range(_REPETITION_COUNT):
        localizer = Localizer(case.model, case.sample_rate, **arguments)
        start_s = time.process_time()
        for chunk, yaw_rows in zip(chunks, yaw_batches, strict=True):
            if case.has_yaw:
                localizer.yaws(yaw_rows[:, 1], yaw_rows[:, 0])
            localizer.process(chunk)
        cpu_times_s.append(time.process_time() - start_s)
    return min(cpu_times_s) / _DURATION_S
