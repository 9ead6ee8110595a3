"""Joint assignment of measurements to tracks."""

from collections.abc import Hashable, Mapping, Sequence
from operator import itemgetter
from typing import TypeVar

GATE_DEG = 12.0  # a measurement is never assigned to a track at this cost or more

_UNASSIGNED_COST_DEG = 2 * GATE_DEG
_MIN_BID_DEG = 0.01

TrackKey = TypeVar("TrackKey", bound=Hashable)


def assign_tracks(costs_deg: Sequence[Mapping[TrackKey, float]]) -> list[TrackKey | None]:
    """Return a distinct track, or None, for each measurement, such that the total cost is minimal.

    `costs_deg[i]` maps each track to its cost for measurement i. The method is Bertsekas's auction: a measurement
    takes its cheapest track, even from another one, and raises that track's price to that of its second choice.
    """
    assignments: list[TrackKey | None] = [None] * len(costs_deg)
    prices_deg: dict[TrackKey, float] = {}
    bidder_indices = list(range(len(costs_deg)))
    while bidder_indices:
        bidder_index = bidder_indices.pop()
        offers: list[tuple[float, TrackKey | None]] = [(_UNASSIGNED_COST_DEG, None)]
        for track, cost_deg in costs_deg[bidder_index].items():
            if cost_deg < GATE_DEG:
                offers.append((cost_deg + prices_deg.get(track, 0.0), track))
        offers.sort(key=itemgetter(0))
        best_cost_deg, best_track = offers[0]
        if best_track is None:
            continue
        if best_track in prices_deg:
            outbid_index = assignments.index(best_track)
            assignments[outbid_index] = None
            bidder_indices.append(outbid_index)
        assignments[bidder_index] = best_track
        prices_deg[best_track] = prices_deg.get(best_track, 0.0) + offers[1][0] - best_cost_deg + _MIN_BID_DEG
    return assignments
