"""An estimate as one flat row, for CSV files and NumPy arrays."""

from typing import NamedTuple

from tragus.estimate import Estimate, State


class EstimateRow(NamedTuple):
    """The message's fields, with the second source and the utterance flattened. An absent value is None."""

    seq: int
    t: float
    speech: bool
    azimuth_deg: float | None
    confidence: float | None
    id: int | None
    second_azimuth_deg: float | None
    second_confidence: float | None
    second_id: int | None
    state: State
    elevation_deg: float | None
    bearing_deg: float | None
    behind: float | None
    second_bearing_deg: float | None
    yaw_deg: float
    target_deg: float
    own_voice: bool
    utterance_id: int | None
    utterance_start: float | None
    utterance_end: float | None
    utterance_confidence: float | None
    utterance_bearing_deg: float | None
    utterance_azimuth_deg: float | None


def flatten_estimate(estimate: Estimate) -> EstimateRow:
    """Flatten `estimate` into one row, which omits any source after the second."""
    sources = iter(estimate.sources)
    main = next(sources, None)
    second = next(sources, None)
    utterance = estimate.utterance
    return EstimateRow(
        seq=estimate.seq,
        t=estimate.t,
        speech=main is not None,
        azimuth_deg=main.azimuth_deg if main else None,
        confidence=main.confidence if main else None,
        id=main.id if main else None,
        second_azimuth_deg=second.azimuth_deg if second else None,
        second_confidence=second.confidence if second else None,
        second_id=second.id if second else None,
        state=estimate.state,
        elevation_deg=main.elevation_deg if main else None,
        bearing_deg=main.bearing_deg if main else None,
        behind=main.behind if main else None,
        second_bearing_deg=second.bearing_deg if second else None,
        yaw_deg=estimate.yaw_deg,
        target_deg=estimate.target_deg,
        own_voice=estimate.own_voice,
        utterance_id=utterance.id if utterance else None,
        utterance_start=utterance.start if utterance else None,
        utterance_end=utterance.end if utterance else None,
        utterance_confidence=utterance.confidence if utterance else None,
        utterance_bearing_deg=utterance.bearing_deg if utterance else None,
        utterance_azimuth_deg=utterance.azimuth_deg if utterance else None,
    )
