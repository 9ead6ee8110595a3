"""ODAS's tracked-source format, byte for byte, since some of its consumers parse it by character position."""

from collections.abc import Collection

from tragus.estimate import Estimate, Source
from tragus.geometry import to_unit_vector

_SLOT_COUNT = 4
_EMPTY_ID = 0
_SLOT_FORMAT = '        { "id": %d, "tag": "%s", "x": %.3f, "y": %.3f, "z": %.3f, "activity": %.3f }'
_EMPTY_SLOT = _SLOT_FORMAT % (_EMPTY_ID, "", 0, 0, 0, 0)


class OdasEncoder:
    """An encoder in which a source keeps its slot for as long as it is active, as in ODAS."""

    def __init__(self) -> None:
        self._slot_ids = [_EMPTY_ID] * _SLOT_COUNT
        self._active_ids: set[int] = set()

    def __call__(self, estimate: Estimate) -> bytes:
        sources_by_id = {source.id: source for source in estimate.sources[:_SLOT_COUNT]}
        if sources_by_id.keys() != self._active_ids:
            self._assign_slots(sources_by_id.keys())
        slots = ",\n".join([_format_slot(sources_by_id.get(source_id)) for source_id in self._slot_ids])
        return f'{{\n    "timeStamp": {estimate.seq + 1},\n    "src": [\n{slots}\n    ]\n}}\n'.encode()

    def _assign_slots(self, active_ids: Collection[int]) -> None:
        self._active_ids = set(active_ids)
        self._slot_ids = [source_id if source_id in active_ids else _EMPTY_ID for source_id in self._slot_ids]
        for source_id in active_ids:
            if source_id not in self._slot_ids:
                self._slot_ids[self._slot_ids.index(_EMPTY_ID)] = source_id


def _format_slot(source: Source | None) -> str:
    if source is None:
        return _EMPTY_SLOT
    x, y, z = to_unit_vector(source.azimuth_deg, source.elevation_deg or 0.0)
    return _SLOT_FORMAT % (source.id, "dynamic", x, y, z, source.confidence)
