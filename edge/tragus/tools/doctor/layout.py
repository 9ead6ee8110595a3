"""The check of an array's channel order, rotation and size, and of the order of two hearing aids' channels."""

from collections.abc import Sequence

import numpy as np

from tragus.geometry import compute_distance_deg, wrap_deg
from tragus.models.array import ArrayModel
from tragus.service.config import Config
from tragus.tools.doctor.layout_fit import LayoutFit, fit_layouts
from tragus.tools.doctor.report import Report
from tragus.tools.doctor.tdoa import measure_correlations

_MIN_HEIGHT_MM = 12  # of an array whose order only a talker above can show
_MIN_MOVEMENT = 0.3  # of the advances between the two clips, relative to their size; a right angle gives 1
_MAX_COST = 14.0
_COST_MARGIN = 6.0  # within which two fits are equally good
_MOUNT_TOLERANCE_DEG = 25  # a user may stand 15 degrees off at both positions
_REORDER_TOLERANCE_DEG = 12  # the largest rotation that another channel order may leave
_SCALE_RANGE = (0.55, 1.25)  # a talker 45 degrees above a flat array gives 0.7

_MIN_SIDE_GAP_RATIO = 2.0  # of the gap between the two aids' advances, to the spread within one aid
_REAR_SCALE_RANGE = (0.4, 2.0)  # a head lengthens the delay by up to half


def needs_talker_above(model: ArrayModel) -> bool:
    return bool(np.ptp(model.positions_mm[:, 2]) >= _MIN_HEIGHT_MM)


def check_array_layout(report: Report, clips: Sequence[np.ndarray], config: Config, model: ArrayModel) -> None:
    """Compare Q31 (samples, microphones) clips from ahead, the left and perhaps above with the configured layout."""
    advances_mm = np.array([measure_correlations(clip).compute_advances_mm() for clip in clips])
    if np.linalg.norm(advances_mm[1] - advances_mm[0]) <= _MIN_MOVEMENT * np.linalg.norm(advances_mm[:2]):
        problem = "speech from ahead and from the left had the same time differences of arrival"
        report.add_fault(problem, "speak from both positions; if you did, check that the channels are unprocessed")
        return
    fit = _choose_fit(fit_layouts(model.positions_mm, advances_mm), config.mount_deg, model.coverage.is_full_circle)
    if fit is None:
        _report_measured_positions(report, advances_mm)
        return

    offset_deg = wrap_deg(fit.mount_deg - config.mount_deg)
    report.notes.append(f"Rotation: the microphones face {fit.mount_deg:+.0f} degrees, if you stood exactly as asked.")
    report.notes.append(f"Size: {fit.scale:.2f} of mics_mm. A talker above the microphones makes it smaller.")
    is_reordered = fit.order != tuple(range(model.channel_count))
    problems, settings = [], []
    if is_reordered:
        problems.append(f"the channels are {_describe_order(model.positions_mm, fit.order)}")
        settings.append(_format_channels(fit.order, config))
    if abs(offset_deg) > (_REORDER_TOLERANCE_DEG if is_reordered else _MOUNT_TOLERANCE_DEG):
        problems.append(f"the array is rotated by {offset_deg:+.0f} degrees against mount_deg = {config.mount_deg:g}")
        settings.append(f"mount_deg = {fit.mount_deg:.0f}")
    if problems:
        report.add_fault(", and ".join(problems), f"if you stood as asked, set {', and '.join(settings)} in the config")
    if not _SCALE_RANGE[0] <= fit.scale <= _SCALE_RANGE[1]:
        report.add_fault(
            f"the scale is wrong: the array measures {fit.scale:.2f} times the size of mics_mm",
            f"if you were level with it, set {_format_positions(model.positions_mm * fit.scale)} in the config",
        )


def check_rear_order(report: Report, ahead: np.ndarray, left: np.ndarray, config: Config, rear_mm: float) -> bool:
    """Return whether two (samples, 4) clips are in the order front left, front right, rear left, rear right."""
    ahead_mm, left_mm = (measure_correlations(clip).compute_advances_mm() for clip in (ahead, left))
    leftward_mm = left_mm - ahead_mm  # which cancels an electronic delay between the aids
    right_aid, left_aid = leftward_mm.argsort().reshape(2, 2)
    right_spread_mm, gap_mm, left_spread_mm = np.diff(np.sort(leftward_mm))
    if gap_mm <= _MIN_SIDE_GAP_RATIO * max(right_spread_mm, left_spread_mm):
        problem = "speech from the left did not reach two microphones well before the other two"
        report.add_fault(problem, "speak from both positions; if you did, select two on each side with `channels`")
        return False

    (rear_left, front_left), (rear_right, front_right) = (aid[ahead_mm[aid].argsort()] for aid in (left_aid, right_aid))
    spacings_mm = ahead_mm[[front_left, front_right]] - ahead_mm[[rear_left, rear_right]]
    report.notes.append("Front to rear, by sound: {:.0f} mm on the left, and {:.0f} on the right.".format(*spacings_mm))
    min_mm, max_mm = np.multiply(_REAR_SCALE_RANGE, rear_mm)
    if spacings_mm.min() < min_mm or spacings_mm.max() > max_mm:
        problem = f"the spacing of the front and rear microphones does not fit rear_mm = {rear_mm:g}"
        report.add_fault(problem, "measure between the ports, and seat each aid so that its ports are level")
        return False

    order = (front_left, front_right, rear_left, rear_right)
    if order == (0, 1, 2, 3):
        return True
    descriptions = {(1, 0, 3, 2): "left and right are swapped", (2, 3, 0, 1): "front and rear are swapped"}
    problem = descriptions.get(order, "the channels are not front left, front right, rear left, rear right")
    report.add_fault(problem, f"set {_format_channels(order, config)} in the config, and check again")
    return False


def _choose_fit(fits: list[LayoutFit], mount_deg: float, is_full_circle: bool) -> LayoutFit | None:
    """Return the smallest change that explains the clips. A symmetric array has several equally good ones."""
    configured = fits[0]
    max_cost = min(min(fit.cost for fit in fits) + _COST_MARGIN, _MAX_COST)

    def compute_offset_deg(fit: LayoutFit) -> float:
        return compute_distance_deg(fit.mount_deg, mount_deg)

    if configured.cost <= max_cost and compute_offset_deg(configured) <= _MOUNT_TOLERANCE_DEG:
        return configured
    max_offset_deg = 180 if is_full_circle else 90  # a larger one would turn the reported half of the circle away
    good_fits = [fit for fit in fits if fit.cost <= max_cost and compute_offset_deg(fit) <= max_offset_deg + 1]
    if unrotated := [fit for fit in good_fits if compute_offset_deg(fit) <= _REORDER_TOLERANCE_DEG]:
        return min(unrotated, key=lambda fit: fit.cost)
    if configured in good_fits:
        return configured
    return min(good_fits, key=lambda fit: fit.cost + compute_offset_deg(fit) / _MOUNT_TOLERANCE_DEG, default=None)


def _describe_order(positions_mm: np.ndarray, order: tuple[int, ...]) -> str:
    """Say whether `order` rotates the layout, mirrors it, or does neither."""
    centred_mm = positions_mm[:, :2] - positions_mm[:, :2].mean(axis=0)
    points = centred_mm @ (1, 1j)
    moved = points[list(order)]
    for description, original in (("mirrored", points.conj()), ("rotated", points)):
        if abs(np.vdot(original, moved)) > 0.99 * np.vdot(points, points).real and not np.allclose(points, moved):
            return description
    return "in the wrong order"


def _report_measured_positions(report: Report, advances_mm: np.ndarray) -> None:
    positions = _format_positions(advances_mm.T)
    report.add_fault(
        "the times of arrival fit mics_mm in no order of the channels",
        f"check the positions; if you stood exactly as asked and level with the microphones, they are {positions} "
        "with mount_deg = 0",
    )


def _format_channels(order: Sequence[int], config: Config) -> str:
    """Return the setting that applies `order` on top of the configured selection."""
    channels = config.capture.channels or range(len(order))
    return f"channels = {[channels[index] for index in order]} under [capture]"


def _format_positions(positions_mm: np.ndarray) -> str:
    columns_mm = positions_mm if positions_mm[:, 2:].any() else positions_mm[:, :2]
    return f"mics_mm = {(columns_mm.round(1) + 0.0).tolist()}"  # adding 0 turns -0.0 into 0.0
