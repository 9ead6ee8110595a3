"""Fuses the outputs of several pairs into directions on the circle.

A direction u has the lateral angle asin(u . a) for a pair with the axis a. Its score is the mean of the pairs' log
probabilities at those angles, on a grid of azimuth and elevation. The best grid point is then refined by least
squares on the pairs' own peaks. A second talker must be present for every pair, which rejects the phantom directions
where one pair's first talker crosses another pair's second.
"""

import math

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, Record, allocate_scratch, entry_point, kernel
from tragus.framing import MAX_MICROPHONE_COUNT
from tragus.geometry import compute_distance_deg
from tragus.models.confidence import TOLERANCE_DEG
from tragus.models.tensors import MAIN_LOGIT, OFFSET, OFFSET_UNIT_DEG, PRESENCE_LOGIT, VALUES_PER_DIRECTION

GRID_STEP_DEG = 5.0
LATERAL_GRID_DEG = np.arange(-90.0, 91.0, GRID_STEP_DEG)  # the pair network's
CIRCLE_GRID_DEG = np.arange(-180.0, 180.0, GRID_STEP_DEG)
LATERAL_COUNT = len(LATERAL_GRID_DEG)
AZIMUTH_COUNT = len(CIRCLE_GRID_DEG)
OUTPUT_SIZE = 1 + VALUES_PER_DIRECTION * LATERAL_COUNT
MAX_ELEVATION_COUNT = 9
_MAX_POINT_COUNT = MAX_ELEVATION_COUNT * AZIMUTH_COUNT

# Tuned on validation scenes.
_PROBABILITY_FLOOR = 1e-3  # so that no single pair can exclude a direction
_MIN_LOG_PRESENCE = -8.0
_MAIN_PRESENCE_WEIGHT = 0.5  # of the log presence in the main talker's score
_SECOND_MAIN_WEIGHT = 0.3  # of the log main-talker probability in the second talker's score
_POSTERIOR_EXPONENT = 2.0  # the pairs share microphones and a room, so they count as about two independent ones
_MIN_SEPARATION_DEG = 22.0  # of the second talker's grid point from the main talker
_REFINEMENT_RADIUS_DEG = 10.0
_RIDGE = 1e-3  # holds the components that the layout cannot measure at the grid point's

# Grid points run through the azimuths at each elevation in turn.
FUSION_TABLES = np.dtype(
    [
        ("point_count", np.int64),
        ("is_full_circle", np.int64),  # otherwise the azimuths are lateral angles, and only the front half is searched
        ("axes", np.float64, (MAX_MICROPHONE_COUNT, 3)),
        ("pair_weights", np.float64, MAX_MICROPHONE_COUNT),
        ("points", np.float64, (_MAX_POINT_COUNT, 3)),  # unit vectors
        ("log_priors", np.float32, _MAX_POINT_COUNT),
        ("fractions", np.float32, (MAX_MICROPHONE_COUNT, _MAX_POINT_COUNT)),  # of the way to the next lateral angle
        ("lateral_indices", np.uint8, (MAX_MICROPHONE_COUNT, _MAX_POINT_COUNT)),
    ]
)

_PAIRS = Dimension("pairs", 1, MAX_MICROPHONE_COUNT)


@entry_point(
    outputs=ArraySpec(np.float32, _PAIRS, OUTPUT_SIZE),
    all_tables=ArraySpec(FUSION_TABLES, 1),
    posterior=ArraySpec(np.float64, AZIMUTH_COUNT),
)
def fuse_outputs(outputs: np.ndarray, all_tables: np.ndarray, posterior: np.ndarray) -> tuple[float, ...]:
    """Fill the main talker's `posterior` on CIRCLE_GRID_DEG, from each pair's network output.

    Return the main talker's azimuth, elevation and mass, and the second talker's azimuth, elevation and presence.
    """
    tables = all_tables[0]
    probabilities = allocate_scratch((len(outputs), LATERAL_COUNT), np.float32)
    presences = allocate_scratch((len(outputs), LATERAL_COUNT), np.float32)
    for pair in range(len(outputs)):
        _compute_probabilities(outputs[pair], probabilities[pair], presences[pair])
    log_main = allocate_scratch(tables.point_count, np.float32)
    log_presence = allocate_scratch(tables.point_count, np.float32)
    _project_log_mean(probabilities, _PROBABILITY_FLOOR, tables, log_main)
    _project_log_mean(presences, math.exp(_MIN_LOG_PRESENCE), tables, log_presence)

    scores = allocate_scratch(tables.point_count, np.float32)
    for point in range(len(scores)):
        scores[point] = log_main[point] + _MAIN_PRESENCE_WEIGHT * log_presence[point] + tables.log_priors[point]
    main_point = int(scores.argmax())
    main_deg, main_elevation_deg = _refine_direction(main_point, outputs, probabilities, tables)
    mass = _marginalize_elevation(scores, scores[main_point], main_deg, posterior)

    for point in range(len(scores)):
        scores[point] = log_presence[point] + _SECOND_MAIN_WEIGHT * log_main[point] + tables.log_priors[point]
    for azimuth in range(AZIMUTH_COUNT):
        if compute_distance_deg(CIRCLE_GRID_DEG[azimuth], main_deg) < _MIN_SEPARATION_DEG:
            scores[azimuth::AZIMUTH_COUNT] = -np.inf
    second_point = int(scores.argmax())
    second_deg, second_elevation_deg = _refine_direction(second_point, outputs, presences, tables)
    return main_deg, main_elevation_deg, mass, second_deg, second_elevation_deg, math.exp(log_presence[second_point])


@kernel
def _compute_probabilities(output: np.ndarray, probabilities: np.ndarray, presences: np.ndarray) -> None:
    total = np.float32(0)
    for index in range(LATERAL_COUNT):
        values = output[1 + VALUES_PER_DIRECTION * index :]
        probabilities[index] = np.exp(values[MAIN_LOGIT])
        presences[index] = np.float32(1) / (np.float32(1) + np.exp(-values[PRESENCE_LOGIT]))
        total += probabilities[index]
    for index in range(LATERAL_COUNT):
        probabilities[index] /= total


@kernel
def _project_log_mean(values: np.ndarray, floor: float, tables: Record, projected: np.ndarray) -> None:
    """Fill each grid point with the mean of log(`values` + `floor`) at its lateral angle for each pair."""
    logs = allocate_scratch(LATERAL_COUNT, np.float32)
    projected[:] = 0
    for pair in range(len(values)):
        for index in range(LATERAL_COUNT):
            logs[index] = np.log(values[pair, index] + np.float32(floor)) / np.float32(len(values))
        for point in range(len(projected)):
            index = tables.lateral_indices[pair, point]
            projected[point] += logs[index] + tables.fractions[pair, point] * (logs[index + 1] - logs[index])


@kernel
def _marginalize_elevation(scores: np.ndarray, max_score: float, peak_deg: float, posterior: np.ndarray) -> float:
    """Fill `posterior`, and return its mass within 10 degrees of `peak_deg`."""
    for azimuth in range(AZIMUTH_COUNT):
        score = scores[azimuth]
        for point in range(azimuth, len(scores), AZIMUTH_COUNT):
            score = max(score, scores[point])
        posterior[azimuth] = np.exp(np.float32(_POSTERIOR_EXPONENT * (score - max_score)))
    total = posterior.sum()
    mass = 0.0
    for azimuth in range(AZIMUTH_COUNT):
        posterior[azimuth] /= total
        distance_deg = compute_distance_deg(CIRCLE_GRID_DEG[azimuth], peak_deg)
        mass += posterior[azimuth] * _compute_overlap(distance_deg, TOLERANCE_DEG)
    return mass


@kernel
def _refine_direction(point: int, outputs: np.ndarray, weights: np.ndarray, tables: Record) -> tuple[float, float]:
    """Return the azimuth and elevation that best fit each pair's peak near the grid `point`."""
    direction = tables.points[point]
    equations = allocate_scratch((3, 4), np.float64)  # the normal equations, with their right side as the last column
    equations[:] = 0
    for pair in range(len(outputs)):
        axis = tables.axes[pair]
        expected_sine = axis[0] * direction[0] + axis[1] * direction[1] + axis[2] * direction[2]
        expected_deg = math.degrees(math.asin(max(-1.0, min(expected_sine, 1.0))))
        lateral_deg, mass = _compute_local_centroid(outputs[pair], weights[pair], expected_deg)
        residual = math.sin(math.radians(lateral_deg)) - expected_sine
        weight = tables.pair_weights[pair] * mass
        for row in range(3):
            for column in range(3):
                equations[row, column] += weight * axis[row] * axis[column]
            equations[row, row] += weight * _RIDGE
            equations[row, 3] += weight * axis[row] * residual

    _solve_equations(equations)
    x = direction[0] + equations[0, 3]
    y = direction[1] + equations[1, 3]
    z = direction[2] + equations[2, 3]
    if not tables.is_full_circle:
        x = math.sqrt(max(1 - y * y - z * z, 0.0))
    return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))


@kernel
def _compute_local_centroid(output: np.ndarray, weights: np.ndarray, centre_deg: float) -> tuple[float, float]:
    """Return one pair's weighted mean lateral angle near `centre_deg`, and the weight there."""
    mass = 1e-12  # so that a pair without weight agrees with `centre_deg`
    moment = mass * centre_deg
    for index in range(LATERAL_COUNT):
        weight = weights[index] * _compute_overlap(abs(LATERAL_GRID_DEG[index] - centre_deg), _REFINEMENT_RADIUS_DEG)
        offset_deg = OFFSET_UNIT_DEG * output[1 + VALUES_PER_DIRECTION * index + OFFSET]
        mass += weight
        moment += weight * (LATERAL_GRID_DEG[index] + offset_deg)
    return max(-90.0, min(moment / mass, 90.0)), mass


@kernel
def _compute_overlap(distance_deg: float, radius_deg: float) -> float:
    """Return the fraction of a grid step, centred `distance_deg` away, that lies within `radius_deg`."""
    return max(0.0, min((radius_deg - distance_deg) / GRID_STEP_DEG + 0.5, 1.0))


@kernel
def _solve_equations(equations: np.ndarray) -> None:
    """Reduce a positive definite system by Gauss-Jordan elimination, leaving the solution as its last column."""
    for pivot in range(3):
        for column in range(3, pivot - 1, -1):
            equations[pivot, column] /= equations[pivot, pivot]
        for row in range(3):
            if row != pivot:
                for column in range(3, pivot - 1, -1):
                    equations[row, column] -= equations[row, pivot] * equations[pivot, column]
