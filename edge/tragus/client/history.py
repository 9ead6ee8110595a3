"""The search of past messages for the talker of a time span."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from tragus.client.message import Message
from tragus.estimate import Source

_REPORT_LATENCY_S = 0.15  # from a sound to the last message that it should be looked for in
_ONSET_MARGIN_S = 0.3  # a wake-word engine may date the start this late
_PRIOR_WINDOW_S = 3.0  # before that margin; a talker's duty cycle in it lowers their score
_MIN_ONSET_FACTOR = 0.05  # of a talker who never stopped
_MIN_ONSET_BLOCK_COUNT = 2  # a single block may be an outlier, so it gets no preference
_MAX_ONSET_DUTY_CYCLE = 0.1
_INLIER_RADIUS_DEG = 20.0  # excludes the mirror image, if the side was resolved within the span


class Talker(Struct, frozen=True):
    """Who spoke in a time span.

    Attributes:
        id: As in `Source`.
        bearing_deg: The mean direction in the world frame, which `Client.lock` takes.
        azimuth_deg: That bearing in the device's frame at the newest yaw.
        elevation_deg: The mean elevation, or None if the geometry measures none.
        behind: The probability of being behind the microphones' axis at the end of the span; 0.5 without evidence.
        confidence: The mean probability that the direction is right to within 10 degrees.
        dominance: This talker's fraction of all talkers' scores: 1 if alone, and near 0.5 if another is as likely.
        began_in_span: The talker was silent before the span.
    """

    id: int
    bearing_deg: float
    azimuth_deg: float
    elevation_deg: float | None
    behind: float
    confidence: float
    dominance: float
    began_in_span: bool


def find_talker(messages: Sequence[Message], start_time: float, end_time: float) -> Talker | None:
    """Return the talker with the highest score between two Unix times. `messages` are of one run, oldest first."""
    prior_end_time = start_time - _ONSET_MARGIN_S
    prior_messages = []
    sources_by_id: dict[int, list[Source]] = defaultdict(list)
    for message, capture_time in zip(messages, _estimate_capture_times(messages), strict=True):
        if prior_end_time - _PRIOR_WINDOW_S < capture_time <= prior_end_time:
            prior_messages.append(message)
        elif start_time < capture_time <= end_time + _REPORT_LATENCY_S:
            for source in message.sources:
                if _compute_weight(source) > 0 and math.isfinite(source.bearing_deg):
                    sources_by_id[source.id].append(source)
    if not sources_by_id:
        return None

    duty_cycles = {talker_id: _compute_duty_cycle(prior_messages, talker_id) for talker_id in sources_by_id}
    scores = {talker_id: _compute_score(sources_by_id[talker_id], duty) for talker_id, duty in duty_cycles.items()}
    best_id = max(scores, key=scores.__getitem__)
    sources = _select_inliers(sources_by_id[best_id])
    bearing_deg = sources[-1].bearing_deg
    bearing_deg += _compute_mean(sources, [_wrap_deg(source.bearing_deg - bearing_deg) for source in sources])
    elevations_deg = [source.elevation_deg or 0.0 for source in sources]
    return Talker(
        id=best_id,
        bearing_deg=round(_wrap_deg(bearing_deg), 1),
        azimuth_deg=round(_wrap_deg(bearing_deg - messages[-1].yaw_deg), 1),
        elevation_deg=None if sources[-1].elevation_deg is None else round(_compute_mean(sources, elevations_deg), 1),
        behind=sources[-1].behind,
        confidence=round(_compute_mean(sources, [source.confidence for source in sources]), 2),
        dominance=round(scores[best_id] / sum(scores.values()), 2),
        began_in_span=duty_cycles[best_id] <= _MAX_ONSET_DUTY_CYCLE,
    )


def _estimate_capture_times(messages: Sequence[Message]) -> list[float]:
    """Return the Unix time of each message's newest sample, although a pipe delivers audio in bursts.

    A block can be read late but never early, so every later message gives an upper bound.
    """
    capture_times = []
    offset_s = math.inf
    for message in reversed(messages):
        offset_s = min(offset_s, message.time - message.t)
        capture_times.append(message.t + offset_s)
    return capture_times[::-1]


def _compute_duty_cycle(messages: Sequence[Message], talker_id: int) -> float:
    active_count = sum(any(source.id == talker_id for source in message.sources) for message in messages)
    return active_count / max(len(messages), 1)


def _compute_score(sources: Sequence[Source], prior_duty_cycle: float) -> float:
    """Return the evidence for one talker, reduced by how much they were already talking."""
    onset_factor = (1 - prior_duty_cycle) ** 2 if len(sources) >= _MIN_ONSET_BLOCK_COUNT else 0.0
    return max(onset_factor, _MIN_ONSET_FACTOR) * sum(map(_compute_weight, sources))


def _compute_weight(source: Source) -> float:
    return round(source.confidence**2, 4)


def _select_inliers(sources: Sequence[Source]) -> list[Source]:
    """Return the sources near the last one of at least average confidence."""
    min_confidence = 0.99 * sum(source.confidence for source in sources) / len(sources)
    anchor_deg = next(source.bearing_deg for source in reversed(sources) if source.confidence >= min_confidence)
    return [source for source in sources if abs(_wrap_deg(source.bearing_deg - anchor_deg)) <= _INLIER_RADIUS_DEG]


def _compute_mean(sources: Sequence[Source], values: Sequence[float]) -> float:
    weights = list(map(_compute_weight, sources))
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)


def _wrap_deg(angle_deg: float) -> float:
    return math.remainder(angle_deg, 360)  # `geometry.wrap_deg` would import NumPy
