"""The majority logic that attributes the faults of an array's pairs to its microphones."""

from collections import Counter
from collections.abc import Mapping

from tragus.diagnostics.faults import DEAD_FAULTS, LATE_FAULTS, NOISY_FAULTS, ChannelFault
from tragus.estimate import State

Pair = tuple[int, int]

# The faults of a pair that do not show which of its channels has them.
_SYMMETRIC_FAULTS = {
    State.INVERTED: ChannelFault.INVERTED,
    State.UNRELATED: ChannelFault.UNSYNCHRONIZED,
    **dict.fromkeys(LATE_FAULTS, ChannelFault.UNSYNCHRONIZED),
}


def attribute_faults(pair_states: Mapping[Pair, State]) -> dict[int, ChannelFault]:
    """Return the fault of each failed channel. `pair_states` has only the pairs that are faulty or known to be healthy.

    A channel scores 1 for each pair whose fault it may have, and -1 for each healthy pair. The channel with the highest
    positive score fails, its pairs are removed, and the scores are counted again.
    """
    channel_faults: dict[int, ChannelFault] = {}
    while failure := _find_worst_channel(pair_states):
        channel, channel_faults[channel] = failure
        pair_states = {pair: state for pair, state in pair_states.items() if channel not in pair}
    if ChannelFault.DEAD in channel_faults.values():  # so there is sound, and two constant channels have both missed it
        for pair, state in pair_states.items():
            if state is State.NO_SIGNAL:
                channel_faults |= dict.fromkeys(pair, ChannelFault.DEAD)
    return dict(sorted(channel_faults.items()))


def _find_worst_channel(pair_states: Mapping[Pair, State]) -> tuple[int, ChannelFault] | None:
    scores: Counter[int] = Counter()
    faults: dict[int, list[ChannelFault]] = {}
    for pair, state in pair_states.items():
        if state is State.LISTENING:
            scores.subtract(pair)
        for channel, fault in _list_candidates(pair, state):
            scores[channel] += 1
            faults.setdefault(channel, []).append(fault)
    if not faults:
        return None
    channel = max(faults, key=lambda index: (scores[index], index))
    ((fault, _),) = Counter(faults[channel]).most_common(1)
    is_tied = sum(scores[index] == scores[channel] for index in faults) > 1
    is_ambiguous = is_tied and len(faults[channel]) == 1 and fault in _SYMMETRIC_FAULTS.values()
    return None if scores[channel] <= 0 or is_ambiguous else (channel, fault)


def _list_candidates(pair: Pair, state: State) -> list[tuple[int, ChannelFault]]:
    if state in DEAD_FAULTS:
        return [(pair[DEAD_FAULTS.index(state)], ChannelFault.DEAD)]
    if state in NOISY_FAULTS:
        return [(pair[NOISY_FAULTS.index(state)], ChannelFault.NOISY)]
    return [(channel, _SYMMETRIC_FAULTS[state]) for channel in pair if state in _SYMMETRIC_FAULTS]
