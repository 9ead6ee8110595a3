"""A talker's bearing together with its front-back mirror image, which a microphone pair cannot distinguish."""

import math

from msgspec import Struct

from tragus.estimators.base import Candidate
from tragus.geometry import compute_distance_deg
from tragus.models.confidence import TOLERANCE_DEG
from tragus.tracking.posterior import SAME_SIDE_DEG

_MIN_MIRROR_PROBABILITY = 0.05  # a less probable mirror image is excluded from association
_MIRROR_COST_DEG = 6.0  # association cost of a mirror image of probability 0, falling to none at 0.5
_REFERENCE_STD_DEG = 4.0  # a larger standard deviation widens the association gate in proportion


class BearingHypothesis(Struct, gc=False):
    """Two bearings in the world frame that explain a measurement, and the odds between them.

    Attributes:
        bearing_deg: The reported bearing.
        mirror_deg: Its mirror image across the microphone axis.
        mirror_probability: The probability that the talker is at `mirror_deg`.
        behind: The probability of being behind the microphone axis at the time of the measurement.
        confidence: The probability that the direction is within 10 degrees of the truth.
        elevation_deg: The elevation, if the estimator measures one.
        std_deg: The standard deviation of the bearing filter's posterior, or 0 for a raw candidate.
        is_full_circle: Whether the measurement has no front-back ambiguity. `mirror_deg` is then meaningless.
    """

    bearing_deg: float
    mirror_deg: float
    mirror_probability: float
    behind: float
    confidence: float
    elevation_deg: float | None = None
    std_deg: float = 0.0
    is_full_circle: bool = False

    @property
    def is_filtered(self) -> bool:
        """Whether the bearing filter produced this hypothesis."""
        return self.std_deg > 0

    @property
    def gate_scale(self) -> float:
        """The divisor of association costs, which lets an uncertain bearing match from farther away."""
        return self.std_deg / _REFERENCE_STD_DEG if self.std_deg > _REFERENCE_STD_DEG else 1.0

    def compute_two_sided_cost_deg(self, known: "BearingHypothesis", displacement_deg: float) -> float:
        """Return the association cost to `known` after it moved by `displacement_deg`, over the sides of both.

        A filtered hypothesis keeps its side, since the filter's prior already contains the known bearings.
        """
        sides = [(self.bearing_deg, 0.0)] if self.is_filtered else self._list_sides(0.0)
        gate_scale = self.gate_scale
        return min(
            compute_distance_deg(bearing_deg, known_deg) / gate_scale + side_cost_deg + known_side_cost_deg
            for known_deg, known_side_cost_deg in known._list_sides(displacement_deg)
            for bearing_deg, side_cost_deg in sides
        )

    def get_nearest_bearing_deg(self, reference_deg: float) -> float:
        """Return the bearing or its mirror image, whichever is nearer to `reference_deg` and is not excluded."""
        is_mirror_nearer = compute_distance_deg(self.mirror_deg, reference_deg) < compute_distance_deg(
            self.bearing_deg, reference_deg
        )
        if is_mirror_nearer and self.mirror_probability > _MIN_MIRROR_PROBABILITY:
            return self.mirror_deg
        return self.bearing_deg

    def move_bearing(self, bearing_deg: float) -> None:
        """Set the bearing, and move the mirror image by the opposite amount."""
        self.mirror_deg -= bearing_deg - self.bearing_deg
        self.bearing_deg = bearing_deg

    def copy_side_from(self, known: "BearingHypothesis") -> "BearingHypothesis":
        """Return this raw candidate's hypothesis with the front-back odds of the same talker's `known` one."""
        if self.is_full_circle:
            return self
        front_probability = known._get_probability_near(self.bearing_deg)
        rear_probability = known._get_probability_near(self.mirror_deg)
        behind = rear_probability / (front_probability + rear_probability)
        is_known_behind = compute_distance_deg(self.mirror_deg, known.bearing_deg) < compute_distance_deg(
            self.bearing_deg, known.bearing_deg
        )
        if is_known_behind and rear_probability > front_probability:
            return BearingHypothesis(
                self.mirror_deg, self.bearing_deg, 1 - behind, behind, self.confidence, self.elevation_deg
            )
        return BearingHypothesis(self.bearing_deg, self.mirror_deg, behind, behind, self.confidence, self.elevation_deg)

    def _list_sides(self, displacement_deg: float) -> list[tuple[float, float]]:
        """Return each bearing that is not excluded, with the association cost of assuming it."""
        sides = [(self.bearing_deg + displacement_deg, 0.0)]
        if self.mirror_probability > _MIN_MIRROR_PROBABILITY:
            cost_deg = _MIRROR_COST_DEG * max(1 - 2 * self.mirror_probability, 0.0)
            sides.append((self.mirror_deg - displacement_deg, cost_deg))
        return sides

    def _get_probability_near(self, bearing_deg: float) -> float:
        probability = 0.0
        if compute_distance_deg(bearing_deg, self.bearing_deg) < SAME_SIDE_DEG:
            probability += 1 - self.mirror_probability
        if compute_distance_deg(bearing_deg, self.mirror_deg) < SAME_SIDE_DEG:
            probability += self.mirror_probability
        return max(probability, _MIN_MIRROR_PROBABILITY / 2)


def create_hypothesis(candidate: Candidate, broadside_deg: float) -> BearingHypothesis:
    """Return the hypothesis of a raw `candidate` whose azimuth is relative to the bearing `broadside_deg`."""
    bearing_deg = broadside_deg + candidate.azimuth_deg
    mirror_deg = broadside_deg + 180 - candidate.azimuth_deg
    confidence = candidate.confidence
    if candidate.full_circle:
        behind = _compute_rear_probability(candidate)
        return BearingHypothesis(bearing_deg, mirror_deg, 0.0, behind, confidence, candidate.elevation_deg, 0.0, True)
    if candidate.elevation_deg is None:
        return BearingHypothesis(bearing_deg, mirror_deg, 0.5, 0.5, confidence)
    mirror_probability = (1 - confidence) / 2
    behind = mirror_probability if abs(candidate.azimuth_deg) <= 90 else 1 - mirror_probability
    return BearingHypothesis(bearing_deg, mirror_deg, mirror_probability, behind, confidence, candidate.elevation_deg)


def _compute_rear_probability(candidate: Candidate) -> float:
    """Return P(|azimuth| > 90) for a Cauchy error that is within NEAR_DEG with the candidate's confidence."""
    margin_deg = compute_distance_deg(candidate.azimuth_deg, 0.0) - 90
    inverse_scale_per_deg = math.tan(math.pi / 2 * candidate.confidence) / TOLERANCE_DEG
    return 0.5 + math.atan(margin_deg * inverse_scale_per_deg) / math.pi
