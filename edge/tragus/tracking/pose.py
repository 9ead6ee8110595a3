"""The device's yaw in the world frame, from reports that may be early, late, out of order or absent."""

import math
from bisect import bisect_right

from tragus.geometry import wrap_deg
from tragus.tracking.rotation import RotationDetector

_FAST_ROTATION_DEG = 1.5  # per block
_MAX_INTERPOLATION_GAP_S = 0.25  # the yaw is a step function across a longer gap between reports
_MAX_EXTRAPOLATION_S = 0.5
_TIMEOUT_INTERVALS = 1.5  # reports have stopped when the next one is overdue by this many intervals
_MIN_RATE_WINDOW_S = 0.04  # a shorter window amplifies sensor noise in the yaw rate
_MAX_RATE_RATIO = 3.0  # between consecutive windows; a larger one is a step
_HISTORY_S = 2.0
_MIN_PRUNED_REPORT_COUNT = 128


class Pose:
    """The yaw at any recent time. It is 0 until the first report.

    The first report is no rotation: it only relates the frame in which talkers are tracked to the world frame, which
    is `origin_deg` away. The bearing filter has a frame of its own, in which only real rotation moves the device.

    Attributes:
        t: The end time of the current block.
        previous_t: The end time of the previous block.
        yaw_deg: The yaw at `t`, not wrapped.
        origin_deg: The world bearing of the tracking frame's 0 degrees, which is the first reported yaw.
        heading_deg: The direction of the microphones' 0 degrees at `t`, in the tracking frame.
        filter_heading_deg: The same in the filter's frame.
        has_yaw: Whether a report is due by `t`.
        is_side_observable: Whether a yaw or more than one microphone axis has been available to resolve the side.
        has_auxiliary_axis: Whether the last block of speech had observations on more than one axis.
        confirmed_until_s: The time after which the yaw is extrapolated, and may change with the next report.
        yaw_delta_deg: The change of `yaw_deg` from `previous_t` to `t`.
        rotation_deg: The real rotation in that interval.
        last_rotation_s: The end time of the last block with a fast rotation.
    """

    def __init__(self, mount_deg: float = 0.0) -> None:
        self.mount_deg = mount_deg
        self.t = 0.0
        self.previous_t = 0.0
        self.yaw_deg = 0.0
        self.origin_deg = 0.0
        self.heading_deg = mount_deg
        self.filter_heading_deg = mount_deg
        self.has_yaw = False
        self.is_side_observable = False
        self.has_auxiliary_axis = False
        self.confirmed_until_s = math.inf
        self.yaw_delta_deg = 0.0
        self.rotation_deg = 0.0
        self.last_rotation_s = -math.inf
        self._rotation_detector = RotationDetector()
        self._stationary_since_s = -math.inf

        # The reports, sorted by time.
        self._times_s: list[float] = []
        self._yaws_deg: list[float] = []
        self._latencies_s: list[float | None] = []
        self._due_count = 0  # of reports no later than `t`

        self._rate_deg_s = 0.0  # at the last due report
        self._stopping_time_s = math.inf  # from that report, if the device is decelerating

    def report_yaw(self, yaw_deg: float, t: float, latency_s: float | None = None) -> None:
        """Add the yaw at `t`, received `latency_s` later. Only reports with a latency are extrapolated."""
        index = bisect_right(self._times_s, t)
        self._times_s.insert(index, t)
        self._yaws_deg.insert(index, yaw_deg % 360)
        self._latencies_s.insert(index, latency_s)

    def report_yaw_batch(self, yaws_deg: list[float], times_s: list[float]) -> None:
        """Add reports that precede their audio. `times_s` is sorted, and `yaws_deg` is from 0 to 360."""
        if self._times_s and times_s[0] < self._times_s[-1]:
            for yaw_deg, t in zip(yaws_deg, times_s, strict=True):
                self.report_yaw(yaw_deg, t, 0.0)
        else:
            self._times_s += times_s
            self._yaws_deg += yaws_deg
            self._latencies_s += [0.0] * len(times_s)

    def rotate_yaw(self, yaw_delta_deg: float, t: float, latency_s: float | None = None) -> None:
        """Add a yaw increment at `t`. An out-of-order one applies after the newest report, so that none is lost."""
        if not self._times_s:  # unlike a first absolute yaw, a first increment is a rotation
            self.report_yaw(0.0, t, latency_s)
        self.report_yaw(self._yaws_deg[-1] + yaw_delta_deg, max(t, self._times_s[-1]), latency_s)

    def advance_time(self, t: float) -> float:
        """Advance to the block that ends at `t`, and return `rotation_deg`."""
        self.previous_t = self.t
        self.t = t
        if not self._times_s or t < self._times_s[0]:
            return 0.0
        previous_yaw_deg = self.yaw_deg
        if not self.has_yaw:
            self.has_yaw = self.is_side_observable = True
            self.origin_deg = previous_yaw_deg = self._yaws_deg[0]
        self._due_count = bisect_right(self._times_s, t)
        if self._due_count > _MIN_PRUNED_REPORT_COUNT:
            self._prune_reports()
        self._update_extrapolation()

        yaw_deg = self._interpolate_yaw_deg(t)
        self.yaw_delta_deg = math.remainder(yaw_deg - self.yaw_deg, 360.0)
        self.yaw_deg = yaw_deg
        self.heading_deg = yaw_deg - self.origin_deg + self.mount_deg
        self.rotation_deg = self._rotation_detector.detect_rotation(math.remainder(yaw_deg - previous_yaw_deg, 360.0))
        if self.rotation_deg:
            self.filter_heading_deg = (self.filter_heading_deg + self.rotation_deg) % 360
            self._stationary_since_s = t
            if abs(self.rotation_deg) > _FAST_ROTATION_DEG:
                self.last_rotation_s = t
        return self.rotation_deg

    def interpolate_filter_heading_deg(self, t: float) -> float:
        """Return `filter_heading_deg` at a recent time `t`, from the reports that are due."""
        if t >= self._stationary_since_s:
            return self.filter_heading_deg
        return self.filter_heading_deg + wrap_deg(self._interpolate_yaw_deg(t) - self.yaw_deg)

    def convert_world_bearing(self, bearing_deg: float) -> float:
        """Return a world bearing in the tracking frame, also if the first yaw report is not due yet."""
        return bearing_deg - (self._yaws_deg[0] if self._times_s and not self.has_yaw else self.origin_deg)

    def _interpolate_yaw_deg(self, t: float) -> float:
        next_index = bisect_right(self._times_s, t, 0, self._due_count)
        if not next_index:
            return self._yaws_deg[0]
        start_deg = self._yaws_deg[next_index - 1]
        elapsed_s = t - self._times_s[next_index - 1]
        if next_index == self._due_count:
            if elapsed_s > self._stopping_time_s:
                elapsed_s = self._stopping_time_s
            return start_deg + self._rate_deg_s * elapsed_s * (1 - elapsed_s / self._stopping_time_s / 2)
        interval_s = self._times_s[next_index] - self._times_s[next_index - 1]
        if interval_s > _MAX_INTERPOLATION_GAP_S:
            return start_deg
        return start_deg + wrap_deg(self._yaws_deg[next_index] - start_deg) * elapsed_s / interval_s

    def _update_extrapolation(self) -> None:
        """Estimate the yaw rate while timestamped reports keep arriving, since the newest is older than `t`."""
        self.confirmed_until_s = self.t
        self._rate_deg_s = 0.0
        self._stopping_time_s = math.inf
        last_index = self._due_count - 1
        latency_s = self._latencies_s[last_index]
        if latency_s is None or not last_index:
            return
        last_report_s = self._times_s[last_index]
        interval_s = last_report_s - self._times_s[last_index - 1]
        window_s = interval_s if interval_s > _MIN_RATE_WINDOW_S else _MIN_RATE_WINDOW_S
        age_s = self.previous_t - last_report_s  # not from `t`, since a report precedes the audio of its time
        has_timed_out = age_s > latency_s + _TIMEOUT_INTERVALS * window_s or age_s > _MAX_EXTRAPOLATION_S
        if has_timed_out or interval_s > _MAX_INTERPOLATION_GAP_S:
            return
        self.confirmed_until_s = last_report_s
        if self._yaws_deg[last_index] != self._yaws_deg[last_index - 1]:
            self._estimate_rate(last_report_s, window_s)

    def _estimate_rate(self, last_report_s: float, window_s: float) -> None:
        middle_deg = self._interpolate_yaw_deg(last_report_s - window_s)
        last_step_deg = wrap_deg(self._yaws_deg[self._due_count - 1] - middle_deg)
        previous_step_deg = wrap_deg(middle_deg - self._interpolate_yaw_deg(last_report_s - 2 * window_s))
        if last_step_deg * previous_step_deg <= 0:  # a single step has no rate
            return
        rate_ratio = last_step_deg / previous_step_deg
        self._rate_deg_s = min(rate_ratio, _MAX_RATE_RATIO) * previous_step_deg / window_s
        if rate_ratio < 1:  # assume constant deceleration
            self._stopping_time_s = rate_ratio / (1 - rate_ratio) * window_s

    def _prune_reports(self) -> None:
        """Delete half of the reports at a time, which amortizes the cost when a whole table was reported ahead."""
        half_count = len(self._times_s) // 2
        if half_count < self._due_count and self._times_s[half_count] < self.t - _HISTORY_S:
            for column in (self._times_s, self._yaws_deg, self._latencies_s):
                del column[:half_count]
            self._due_count -= half_count
