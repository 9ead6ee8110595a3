"""Schedules the sound events of a scene, and the device's rotation. Time is counted in hops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tragus.framing import HOP_S
from tragus.geometry import compute_distance_deg
from tragus_training.sounds.primitives import sample_log_uniform

_END_MARGIN_HOPS = 25  # no event starts within this margin
_MIN_SEPARATION_DEG = 18  # between simultaneous talkers

EventType = Literal["utterance", "word", "non_speech"]


@dataclass(frozen=True)
class SoundEvent:
    type: EventType
    hops: range  # a word may end earlier
    bearing_deg: np.ndarray  # in the world frame, at each hop of the scene
    level_db: float


@dataclass(frozen=True)
class EventScheduler:
    hop_count: int
    turn_s: tuple[float, float]  # the range of a speaker turn's duration
    bearing_range_deg: tuple[float, float]
    rng: np.random.Generator

    def schedule_events(self, kind: str) -> list[SoundEvent]:
        if kind == "nobody":
            return []
        if kind in ("words", "household"):
            return self._schedule_isolated_events(has_non_speech=kind == "household")
        if kind == "walker":
            path_deg = self._draw_path()
            return self._schedule_turns(lambda: path_deg, short_pause_probability=0.85)
        events = self._schedule_turns(self._draw_bearing, short_pause_probability=0.7)
        if kind == "overlap":
            events += [self._schedule_overlap(event) for event in events if self.rng.random() < 0.85]
        return events

    def _schedule_turns(
        self, draw_bearing: Callable[[], np.ndarray], short_pause_probability: float
    ) -> list[SoundEvent]:
        rng = self.rng
        events: list[SoundEvent] = []
        start = 0 if rng.random() < 0.2 else _count_hops(rng.uniform(0.2, 2.0))
        while start < self.hop_count - _END_MARGIN_HOPS:
            duration_s = rng.uniform(4, 8) if rng.random() < 0.07 else sample_log_uniform(rng, *self.turn_s)
            is_earlier_talker = events and rng.random() < 0.12
            bearing_deg = events[rng.integers(len(events))].bearing_deg if is_earlier_talker else draw_bearing()
            events.append(SoundEvent("utterance", self._clip_hops(start, duration_s), bearing_deg, rng.normal(0, 2)))
            pause_s = rng.uniform(0, 0.3) if rng.random() < short_pause_probability else sample_log_uniform(rng, 0.3, 3)
            start = events[-1].hops.stop + _count_hops(pause_s)
        return events

    def _schedule_overlap(self, event: SoundEvent) -> SoundEvent:
        rng = self.rng
        low_deg, high_deg = self.bearing_range_deg
        bearings_deg = np.arange(low_deg, high_deg + 1)
        bearings_deg = bearings_deg[compute_distance_deg(bearings_deg, event.bearing_deg[0]) >= _MIN_SEPARATION_DEG]
        delay_hops = int(rng.uniform(0, 0.6) * len(event.hops)) if rng.random() < 0.4 else 0
        bearing_deg = np.full(self.hop_count, rng.choice(bearings_deg))
        return SoundEvent("utterance", event.hops[delay_hops:], bearing_deg, rng.normal(0, 2))

    def _schedule_isolated_events(self, *, has_non_speech: bool) -> list[SoundEvent]:
        """Schedule words, short phrases and optionally non-speech events, each at a new bearing."""
        rng = self.rng
        events: list[SoundEvent] = []
        start = _count_hops(sample_log_uniform(rng, 0.05, 2.5))
        while start < self.hop_count - _END_MARGIN_HOPS:
            event_type: EventType
            if has_non_speech and rng.random() < 0.6:
                event_type = "non_speech"
                duration_s = rng.uniform(2.5, 5) if rng.random() < 0.12 else sample_log_uniform(rng, 0.4, 2.2)
            else:
                event_type = "word" if rng.random() < 0.6 else "utterance"
                duration_s = 0.9 if event_type == "word" else sample_log_uniform(rng, 0.4, 2.5)
            hops = self._clip_hops(start, duration_s)
            bearing_deg = self._draw_bearing()
            level_db = rng.normal(2, 5) if event_type == "non_speech" else rng.normal(0, 3)
            events.append(SoundEvent(event_type, hops, bearing_deg, level_db))
            is_overlapped = event_type == "non_speech" and rng.random() < 0.08
            gap_s = sample_log_uniform(rng, 0.3, 4 if has_non_speech else 1.5)
            start = (hops.start if is_overlapped else hops.stop) + _count_hops(gap_s)
        return events

    def _clip_hops(self, start: int, duration_s: float) -> range:
        return range(start, min(start + _count_hops(duration_s), self.hop_count))

    def _draw_bearing(self) -> np.ndarray:
        low_deg, high_deg = self.bearing_range_deg
        bearing_deg = self.rng.uniform(low_deg - 3, high_deg + 3)  # oversamples the ends of the range
        return np.full(self.hop_count, round(np.clip(bearing_deg, low_deg, high_deg)))

    def _draw_path(self) -> np.ndarray:
        """Draw a constant-speed path that reverses at two random bearings."""
        rng = self.rng
        low_deg, high_deg = self.bearing_range_deg
        right_deg = low_deg + rng.uniform(0, 0.3) * (high_deg - low_deg)
        left_deg = high_deg - rng.uniform(0, 0.3) * (high_deg - low_deg)
        width_deg = left_deg - right_deg
        travelled_deg = rng.uniform(0, 2 * width_deg) + np.arange(self.hop_count) * HOP_S * rng.uniform(5, 40)
        return right_deg + np.abs(travelled_deg % (2 * width_deg) - width_deg)


def draw_yaw(hop_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (hops,) yaw angles in degrees: raised-cosine or linear steps, with pauses between them."""
    yaw_deg = np.zeros(hop_count)
    typical_speed_deg_s = sample_log_uniform(rng, 30, 160)
    start = _count_hops(rng.uniform(0, 1))
    while start < hop_count:
        step_deg = rng.choice([-1, 1]) * sample_log_uniform(rng, 8, 110)
        step_hops = _count_hops(abs(step_deg) / (typical_speed_deg_s * rng.uniform(0.75, 1.3))) + 2
        linear = np.minimum(np.arange(hop_count - start) / step_hops, 1)
        raised_cosine = (1 - np.cos(np.pi * linear)) / 2
        yaw_deg[start:] += step_deg * (raised_cosine if rng.random() < 0.7 else linear)
        start += step_hops + _count_hops(sample_log_uniform(rng, 0.15, 1.8))
    return yaw_deg


def _count_hops(duration_s: float) -> int:
    return int(duration_s / HOP_S)
