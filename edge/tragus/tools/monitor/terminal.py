"""The terminal view: a dial and a history of bearings, drawn in characters."""

import math
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence

from tragus.geometry import wrap_deg
from tragus.tools.monitor.receiver import UdpReceiver, get_current_snapshot
from tragus.tools.monitor.snapshot import Snapshot, Talker
from tragus.tools.monitor.status import describe_status

_RADIUS_ROWS = 7  # a column is half as wide as a row is high
_COLUMN_COUNT = 61
_TEXT_COLUMN_COUNT = 78
_DETAIL_ROW_COUNT = 3  # reserved under the headline, so that the dial does not move
_ROW_DURATION_S = 0.25
_PREVIOUS_RUN_MARKER = "*"
_ENTER_SCREEN = "\x1b[?1049h\x1b[?25l"  # the alternate screen, with the cursor hidden
_LEAVE_SCREEN = "\x1b[?25h\x1b[?1049l"


def run_terminal_view(receiver: UdpReceiver) -> None:
    """Redraw the screen after each message, until interrupted."""
    sys.stdout.write(_ENTER_SCREEN)
    try:
        while True:
            row_count = shutil.get_terminal_size().lines - 1
            lines = render_screen(receiver.history, time.time(), receiver.address, row_count)
            sys.stdout.write("\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J")
            sys.stdout.flush()
            receiver.receive_message()
    finally:
        sys.stdout.write(_LEAVE_SCREEN)


def render_screen(history: Sequence[Snapshot], now_s: float, address: str, row_count: int) -> list[str]:
    """Return at most `row_count` lines."""
    snapshot = get_current_snapshot(history, now_s)
    status = describe_status(history, now_s, address)
    details = textwrap.wrap(status.advice, _TEXT_COLUMN_COUNT)
    if snapshot:
        details += map(_describe_talker, sorted(snapshot.talkers, key=lambda talker: talker.id))
    padding = [""] * (_DETAIL_ROW_COUNT - len(details))
    lines = [status.headline, *details, *padding, *_render_dial(snapshot)]
    lines.append(f"{'left 180':30}0{'right 180':>30}")
    lines += _render_history(history, now_s, row_count - len(lines))
    return lines[:row_count]


def _describe_talker(talker: Talker) -> str:
    elevation = "" if talker.elevation_deg is None else f" {talker.elevation_deg:+.1f} up,"
    mirror = "" if talker.mirror_deg is None else ", or mirrored front to back (?)"
    return f"talker {talker.id}: {talker.azimuth_deg:+.1f} deg,{elevation} {talker.confidence:.0%}{mirror}"


def _render_dial(snapshot: Snapshot | None) -> list[str]:
    """Draw the view from above. On the rim, x is an ignored sector, ~ its mirror image and @ the yaw."""
    grid = [[" "] * _COLUMN_COUNT for _ in range(2 * _RADIUS_ROWS + 1)]

    def draw_marker(bearing_deg: float, radius_rows: float, marker: str) -> None:
        row_index = _RADIUS_ROWS - round(radius_rows * math.cos(math.radians(bearing_deg)))
        column_index = _COLUMN_COUNT // 2 - round(2 * radius_rows * math.sin(math.radians(bearing_deg)))
        grid[row_index][column_index] = marker

    for bearing_deg in range(0, 360, 10):
        draw_marker(bearing_deg, _RADIUS_ROWS, "." if bearing_deg % 90 else "+")
    if snapshot:
        for sectors, marker in ((snapshot.mirrored, "~"), (snapshot.ignored, "x")):
            for from_deg, to_deg in sectors:
                for offset_deg in range(0, round((to_deg - from_deg) % 360) + 1, 2):
                    draw_marker(from_deg + offset_deg, _RADIUS_ROWS, marker)
        for talker in snapshot.talkers:
            if talker.mirror_deg is not None:
                draw_marker(talker.mirror_deg, _RADIUS_ROWS - 1, "?")
            for half_rows in range(2, 2 * _RADIUS_ROWS):
                draw_marker(talker.bearing_deg, half_rows / 2, _get_marker(talker))
        draw_marker(snapshot.yaw_deg, _RADIUS_ROWS, "@")
    draw_marker(0, 0, "o")
    return ["".join(row) for row in grid]


def _render_history(history: Sequence[Snapshot], now_s: float, row_count: int) -> list[str]:
    """Draw one row per `_ROW_DURATION_S`, newest first. A row in which no message arrived is blank."""
    rows: dict[int, str] = {}
    for snapshot in reversed(history):
        row_index = int((now_s - snapshot.arrival_s) / _ROW_DURATION_S)
        if row_index >= row_count:
            break
        if row_index not in rows:
            rows[row_index] = _render_history_row(snapshot, snapshot.arrival_s >= history[-1].run_start_s)
    return [f"{rows.get(index, ''):{_COLUMN_COUNT}} {-index * _ROW_DURATION_S:6.2f} s" for index in range(row_count)]


def _render_history_row(snapshot: Snapshot, is_current_run: bool) -> str:
    row = [" "] * _COLUMN_COUNT
    for bearing_deg in (180, 0, -179.9):
        row[_get_column_index(bearing_deg)] = ":"
    for talker in snapshot.talkers:
        row[_get_column_index(talker.bearing_deg)] = _get_marker(talker) if is_current_run else _PREVIOUS_RUN_MARKER
    return "".join(row)


def _get_column_index(bearing_deg: float) -> int:
    return round((180 - wrap_deg(bearing_deg)) / 360 * (_COLUMN_COUNT - 1))


def _get_marker(talker: Talker) -> str:
    return str(talker.id % 10)
