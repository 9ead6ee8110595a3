"""The fit of an array's positions to the arrival times of talkers ahead, at the left and perhaps above.

A talker in the direction u advances a microphone at p by p . u. Nobody stands exactly as asked, so u is Gaussian about
the requested direction, and so are the advances. The cost of a channel order and a rotation is their Mahalanobis
distance, at the best scale.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from tragus.geometry import to_unit_vectors

ROTATIONS_DEG = np.arange(-179.0, 181.0)
_SEARCHED_ORDER_COUNT = 100  # a cube has 48 symmetries

# Standard deviations of a talker's direction vector. Its length varies because it shrinks with the elevation.
_RADIAL_DEVIATION = 0.15
_LATERAL_DEVIATION = 0.2
_VERTICAL_DEVIATION = 0.45
_MEAN_HEIGHT = 0.25  # of a standing talker above the device, per unit of distance
_ABOVE_DEVIATIONS = (0.3, 0.3, 0.25)

# The error of an advance comes from the positions, the room and the curvature of the wavefront.
_ADVANCE_ERROR_MM = 2.0
_RELATIVE_ADVANCE_ERROR = 0.04  # of the RMS radius


class LayoutFit(NamedTuple):
    """One explanation of the arrival times.

    Attributes:
        order: For each position, the index of the channel that is there.
        mount_deg: Where the positions' x axis points, left of the talker ahead.
        scale: The measured size over the configured one. A talker above a flat array makes it smaller.
        cost: The squared Mahalanobis distance.
    """

    order: tuple[int, ...]
    mount_deg: float
    scale: float
    cost: float


def fit_layouts(positions_mm: np.ndarray, advances_mm: np.ndarray) -> list[LayoutFit]:
    """Return the best fit of each plausible channel order, the configured order first.

    `positions_mm` is (microphones, 3), and `advances_mm` is (talkers, microphones), with zero means.
    """
    positions_mm = positions_mm - positions_mm.mean(axis=0)
    radius_mm = np.sqrt(np.square(positions_mm).sum(axis=1).mean())
    error_covariance = (_ADVANCE_ERROR_MM + _RELATIVE_ADVANCE_ERROR * radius_mm) ** 2 * np.eye(len(positions_mm))
    orders = _select_orders(advances_mm, np.linalg.inv(positions_mm @ positions_mm.T + error_covariance))

    # The cost is a quadratic in the inverse of the scale. Its coefficients are (rotations, orders).
    constant = linear = quadratic = np.zeros((len(ROTATIONS_DEG), 1))
    for talker_advances_mm, (mean, deviations) in zip(advances_mm, _make_direction_priors(), strict=False):
        expected_mm = mean @ positions_mm.T
        spreads_mm = deviations @ positions_mm.T
        precision = np.linalg.inv(spreads_mm.mT @ spreads_mm + error_covariance)
        measured_mm = talker_advances_mm[orders]
        constant = constant + (expected_mm @ precision @ expected_mm.mT)[:, 0]
        linear = linear + (expected_mm @ precision @ measured_mm.T)[:, 0]
        quadratic = quadratic + (measured_mm @ precision * measured_mm).sum(axis=-1)
    inverse_scales = np.maximum(linear / np.maximum(quadratic, 1e-9), 1e-3)
    costs = constant - 2 * inverse_scales * linear + np.square(inverse_scales) * quadratic
    return [
        LayoutFit(
            tuple(orders[index].tolist()), ROTATIONS_DEG[best], 1 / inverse_scales[best, index], costs[best, index]
        )
        for index, best in enumerate(costs.argmin(axis=0))
    ]


def _select_orders(advances_mm: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return the identity, and the orders that best fit plane waves from any directions, as (orders, microphones)."""
    orders = np.array(list(permutations(range(len(precision)))), np.int8)
    measured_mm = advances_mm[:, orders]
    costs = (measured_mm @ precision * measured_mm).sum(axis=(0, 2))
    costs[0] = -np.inf
    return orders[costs.argsort()[:_SEARCHED_ORDER_COUNT]]


def _make_direction_priors() -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each talker's (rotations, 1, 3) mean direction and (rotations, 3, 3) deviations, in the array's frame."""
    ahead = to_unit_vectors(-ROTATIONS_DEG)
    left = to_unit_vectors(90 - ROTATIONS_DEG)
    up = np.broadcast_to((0.0, 0.0, 1.0), ahead.shape)
    axes = np.stack([ahead, left, up], axis=1)
    priors = (
        ((1, 0, _MEAN_HEIGHT), (_RADIAL_DEVIATION, _LATERAL_DEVIATION, _VERTICAL_DEVIATION)),
        ((0, 1, _MEAN_HEIGHT), (_LATERAL_DEVIATION, _RADIAL_DEVIATION, _VERTICAL_DEVIATION)),
        ((0, 0, 1), _ABOVE_DEVIATIONS),
    )
    return [(np.array([mean]) @ axes, np.diag(deviations) @ axes) for mean, deviations in priors]
