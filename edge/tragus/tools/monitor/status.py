"""The status line and the advice that both views show."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from tragus.diagnostics.faults import FAULTS, Fault
from tragus.estimate import State
from tragus.tools.monitor.receiver import get_current_snapshot
from tragus.tools.monitor.snapshot import Snapshot

_OVERRUN_DISPLAY_S = 5.0  # the state itself lasts for one message, which is too short to read

_CAPTURE_FAULTS = {
    State.NO_DEVICE: Fault(
        "the sound card is missing or busy",
        "check that it is plugged in and that no program has it open as `hw:`; `tragus doctor` lists the cards",
    ),
    State.STALLED: Fault(
        "no audio is arriving", "check the card's overlay and clocks, or the program that pipes audio to Tragus"
    ),
    State.OVERRUN: Fault("the capture buffer overran and audio was dropped", "if this recurs, reduce the CPU load"),
}
_FAULTS_BY_STATE: dict[str, Fault] = {str(state): fault for state, fault in (_CAPTURE_FAULTS | FAULTS).items()}


class Status(Struct, frozen=True):
    """A headline, and advice if the user can act. Backticks in `advice` delimit code."""

    category: Literal["speech", "silence", "paused", "warning", "fault"]
    headline: str
    advice: str = ""


def describe_status(history: Sequence[Snapshot], now_s: float, address: str) -> Status:
    """Describe the daemon that sends to the UDP `address`."""
    snapshot = get_current_snapshot(history, now_s)
    if snapshot is None:
        advice = f"Start `tragus run`, or check that its `udp` setting names this machine and the port of {address}."
        return Status("fault", f"No messages on {address}", advice)
    if snapshot.talkers or snapshot.state == State.LISTENING:
        headline = _describe_activity(snapshot)
        if warning := _describe_warning(history, now_s):
            return Status("warning", headline, warning)
        return Status("speech" if snapshot.talkers else "silence", headline)
    if snapshot.state == State.MUTED:
        return Status("paused", "Muted", "A client requested this. `tragus control unmute all` ends it.")
    if snapshot.state == State.STARTING:
        return Status("paused", "Starting", "The sound card has just been opened.")
    fault = _FAULTS_BY_STATE.get(snapshot.state, Fault(snapshot.state, "run `tragus doctor`"))
    return Status("fault", _capitalize_clause(fault.problem), f"{_capitalize_clause(fault.fix)}.")


def _describe_activity(snapshot: Snapshot) -> str:
    if not snapshot.talkers:
        return "Only the device's own voice" if snapshot.own_voice else "Listening: nobody is talking"
    subject = _format_subject("Talker", [talker.id for talker in snapshot.talkers])
    suffix = " over the device's own voice" if snapshot.own_voice else ""
    return f"{subject} talking{suffix}"


def _describe_warning(history: Sequence[Snapshot], now_s: float) -> str:
    """Describe a condition that does not stop localization, or return an empty string."""
    if failed_channels := history[-1].failed_channels:
        subject = _format_subject("Microphone", failed_channels)
        return f"{subject} faulty and excluded (counting from 0). Check the wiring with `tragus doctor`."
    recent = takewhile(lambda snapshot: snapshot.arrival_s > now_s - _OVERRUN_DISPLAY_S, reversed(history))
    if any(snapshot.state == State.OVERRUN for snapshot in recent):
        fault = _CAPTURE_FAULTS[State.OVERRUN]
        return f"{_capitalize_clause(fault.problem)}; {fault.fix}."
    return ""


def _format_subject(noun: str, numbers: Sequence[int]) -> str:
    """Return, for example, "Talker 1 is" or "Talkers 1, 2 and 5 are"."""
    *others, last = map(str, sorted(numbers))
    return f"{noun}s {', '.join(others)} and {last} are" if others else f"{noun} {last} is"


def _capitalize_clause(clause: str) -> str:
    return clause[:1].upper() + clause[1:]
