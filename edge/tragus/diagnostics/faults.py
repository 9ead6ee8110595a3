"""The description of each channel fault, and its fix, for logs and error messages."""

from enum import StrEnum
from typing import NamedTuple

from tragus.estimate import State


class Fault(NamedTuple):
    """A problem and its fix, as clauses without an initial capital or a full stop."""

    problem: str
    fix: str


class ChannelFault(StrEnum):
    """The reason why a microphone of an array is left out."""

    DEAD = "dead"
    NOISY = "noisy"
    INVERTED = "inverted"
    UNSYNCHRONIZED = "out of sync"
    DUPLICATED = "duplicated"


_CHECK_WIRING = "check that microphone's wiring, select pin and capture switch"
_CHECK_ROUTING = "use a stereo device that has two microphones, and check its input routing"
_SHIELD_MICROPHONE = "shield that microphone from wind and touch, and check its wiring"
_CHECK_CLOCKS = "record both on one clock, check the geometry, and set the delay_us that `tragus doctor` measures"
_SET_GEOMETRY = "describe the device with --pair-mm, --sphere-mm or --model; `tragus doctor` measures it"

FAULTS = {
    State.NO_SIGNAL: Fault("both channels are dead", "check the overlay, the wiring and the mixer's capture switches"),
    State.LEFT_DEAD: Fault("the left channel is dead", _CHECK_WIRING),
    State.RIGHT_DEAD: Fault("the right channel is dead", _CHECK_WIRING),
    State.LEFT_NOISY: Fault("the left channel is masked by noise that the other lacks", _SHIELD_MICROPHONE),
    State.RIGHT_NOISY: Fault("the right channel is masked by noise that the other lacks", _SHIELD_MICROPHONE),
    State.IDENTICAL: Fault("the two channels are identical", _CHECK_ROUTING),
    State.COPIED: Fault("one channel is a copy of the other", _CHECK_ROUTING),
    State.INVERTED: Fault(
        "one channel is inverted", "swap one microphone's signal wires, or clear the mixer's polarity control"
    ),
    State.LEFT_LATE: Fault("the left channel is later than the geometry allows", _CHECK_CLOCKS),
    State.RIGHT_LATE: Fault("the right channel is later than the geometry allows", _CHECK_CLOCKS),
    State.UNRELATED: Fault(
        "the two channels do not carry the same sound",
        "check that both are microphones of this device, recorded on one clock",
    ),
    State.TOO_NARROW: Fault(
        "the microphones are much closer together than the model's",
        f"{_SET_GEOMETRY}; of hearing aids, take one microphone from each side with --channels",
    ),
    State.TOO_WIDE: Fault("the microphones are much farther apart than the model's", _SET_GEOMETRY),
}

CHANNEL_FIXES = {
    ChannelFault.DEAD: _CHECK_WIRING,
    ChannelFault.NOISY: _SHIELD_MICROPHONE,
    ChannelFault.INVERTED: FAULTS[State.INVERTED].fix,
    ChannelFault.UNSYNCHRONIZED: "check that the channel is a raw microphone of this device, not a processed output",
    ChannelFault.DUPLICATED: "check the device's input routing, and --channels",
}

DEAD_FAULTS = (State.LEFT_DEAD, State.RIGHT_DEAD)  # these three are indexed by channel
NOISY_FAULTS = (State.LEFT_NOISY, State.RIGHT_NOISY)
LATE_FAULTS = (State.LEFT_LATE, State.RIGHT_LATE)
SPACING_FAULTS = (State.TOO_NARROW, State.TOO_WIDE)

# In a file these may be no fault: a talker rendered in the median plane of a symmetric head gives equal channels.
MONO_FAULTS = (State.IDENTICAL, State.COPIED)
