"""Finds directions between the templates, by ridge regression on each template's neighbours.

The log of the right response over the left, l = level + j phase, changes almost linearly from one template to the next.
So near template t, a mixture of its neighbours n has l_t + sum(c_n (l_n - l_t)), and lies at the same mixture of their
directions. The coefficients c solve a weighted least-squares problem, with a ridge because eight neighbours span only
two dimensions. Two unit Stokes vectors whose logs differ by d have a squared distance of
2 b1 b2 (cosh(Re d) - cos(Im d)), where b is each one's balance, so the fit has the same metric as the templates.
"""

import numpy as np

from tragus.geometry import make_delay_grid
from tragus.models.spatial import TEMPLATE_HZ

_NEIGHBOUR_COUNT = 8
_RIDGE = 0.02  # of the mean eigenvalue
_EPSILON = 1e-9
_MAX_POWER_DIFFERENCE = 0.999  # of a unit Stokes vector; keeps the log finite
_MAX_LEVEL_RESIDUAL = 9  # nepers; keeps its cosh finite
_DELAY_STEP_S = 1e-5


class TemplateInterpolator:
    """Refines (templates, 3) `directions`, whose `templates` are (3, templates, bins) unit Stokes vectors."""

    def __init__(self, directions: np.ndarray, templates: np.ndarray) -> None:
        neighbours = _find_neighbours(directions)
        self._directions = directions
        self._log_ratios, self._balances = _compute_log_ratio(templates)
        self._direction_steps = directions[neighbours] - directions[:, None]  # (templates, neighbours, 3)
        self._log_steps = _compute_log_steps(self._log_ratios, neighbours)
        self._ridge = np.eye(_NEIGHBOUR_COUNT, dtype=np.float32) * (_RIDGE / _NEIGHBOUR_COUNT)

    def refine_directions(
        self, indices: np.ndarray, observed: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best direction around each of the templates at `indices`, and its squared distance.

        `observed` is (3, bins) unit Stokes vectors, and `precision` is each bin's weight.
        """
        log_ratio, balance = _compute_log_ratio(observed)
        bin_weights = precision * balance * self._balances[indices]  # (indices, bins)

        # As real numbers, with each bin's level and phase side by side.
        differences = _wrap_phases(log_ratio - self._log_ratios[indices]).view(np.float32)  # (indices, 2 bins)
        steps = self._log_steps[indices].view(np.float32)  # (indices, neighbours, 2 bins)
        weighted_steps = steps * bin_weights.repeat(2, axis=1)[:, None]

        gram = weighted_steps @ steps.swapaxes(1, 2)
        gram += (gram.trace(axis1=1, axis2=2) + _EPSILON)[:, None, None] * self._ridge
        projections = weighted_steps @ differences[..., None]
        coefficients = np.linalg.solve(gram, projections).swapaxes(1, 2)  # (indices, 1, neighbours)

        residuals = differences - (coefficients @ steps)[:, 0]
        level_residuals = residuals[:, ::2].clip(-_MAX_LEVEL_RESIDUAL, _MAX_LEVEL_RESIDUAL)
        phase_residuals = residuals[:, 1::2]
        distances = 2 * (bin_weights * (np.cosh(level_residuals) - np.cos(phase_residuals))).sum(axis=1)

        refined = self._directions[indices] + (coefficients @ self._direction_steps[indices])[:, 0]
        lengths = np.sqrt(np.square(refined).sum(axis=1, keepdims=True))
        return refined / lengths, distances


def _find_neighbours(directions: np.ndarray) -> np.ndarray:
    """Return the (templates, _NEIGHBOUR_COUNT) indices of each direction's nearest others."""
    nearest = np.argpartition(directions @ -directions.T, _NEIGHBOUR_COUNT)[:, : _NEIGHBOUR_COUNT + 1]
    is_other = nearest != np.arange(len(directions))[:, None]
    return nearest[is_other].reshape(-1, _NEIGHBOUR_COUNT)


def _compute_log_ratio(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the complex log of right over left, and the balance, which falls from 1 as one channel dominates."""
    power_difference, real, imaginary = vectors
    power_difference = power_difference.clip(-_MAX_POWER_DIFFERENCE, _MAX_POWER_DIFFERENCE)
    log_ratio = np.arctan2(imaginary, real) * np.complex64(1j) - np.arctanh(power_difference)
    balance = np.sqrt(1 - np.square(power_difference))
    return log_ratio, balance


def _wrap_phases(log_ratios: np.ndarray) -> np.ndarray:
    """Wrap each imaginary part to within pi, in place."""
    log_ratios.imag -= 2 * np.pi * np.rint(log_ratios.imag / (2 * np.pi))
    return log_ratios


def _compute_log_steps(log_ratios: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return the (templates, neighbours, bins) change of the log ratio from each template to each neighbour.

    A change of delay can exceed half a cycle, so each template's own delay is removed before wrapping.
    """
    delays_s, steering = make_delay_grid(TEMPLATE_HZ, _DELAY_STEP_S)
    correlations = (np.exp(-1j * log_ratios.imag) @ steering.astype(np.complex64)).real
    template_delays_s = delays_s[correlations.argmax(axis=1)]
    delay_logs = (2j * np.pi * np.outer(template_delays_s, TEMPLATE_HZ)).astype(np.complex64)
    aligned = log_ratios - delay_logs
    aligned_steps = _wrap_phases(aligned[neighbours] - aligned[:, None])
    delay_steps = delay_logs[neighbours] - delay_logs[:, None]
    return aligned_steps + delay_steps
