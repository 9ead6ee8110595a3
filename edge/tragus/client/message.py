"""The typed form of the daemon's JSON message."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from tragus.estimate import Estimate, State

NO_DAEMON = "no daemon"

_STATES = {state.value: state for state in State}


class Message(Estimate, frozen=True, kw_only=True):
    """An `Estimate` as the daemon sent it.

    Attributes:
        state: A `State`; "no daemon" while no messages arrive; or the name of a state that a newer daemon has added.
        time: The Unix time at which the newest sample was read. For a replay that sends none, the time of arrival.
        faults: How many times each fault has occurred, by state.
        restart_count: How many restarts of the daemon the client has seen. Each resets ids, `t` and all commands.
    """

    v: Literal[1]
    state: str = State.LISTENING  # type: ignore[assignment]
    audio: None = None  # never sent
    time: float = 0.0
    faults: dict[str, int] = msgspec.field(default_factory=dict)
    restart_count: int = 0

    @property
    def connected(self) -> bool:
        """Whether the message comes from the daemon, and not from the client's timeout."""
        return self.state != NO_DAEMON


_DECODER = msgspec.json.Decoder(Message)


def decode_message(datagram: bytes, arrival_time: float) -> Message | None:
    """Decode `datagram`, or return None if it is not a message."""
    try:
        message = _DECODER.decode(datagram)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if not all(0 <= source.confidence <= 1 for source in message.sources):
        return None
    return replace(
        message,
        state=_STATES.get(message.state, message.state),
        spatial=message.target_elevation_deg is not None,
        time=message.time or arrival_time,
    )


def create_timeout_message(previous: Message | None, unix_time: float) -> Message:
    """Create the message that reports a missing daemon. As during a fault, the target and the utterance persist."""
    if previous is None:
        return Message(0, 0.0, v=1, state=NO_DAEMON, time=unix_time)
    return replace(previous, state=NO_DAEMON, time=unix_time, sources=(), own_voice=False, probabilities=None)
