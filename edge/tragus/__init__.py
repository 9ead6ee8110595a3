"""Where is the talker? The direction of speech from 2 to 8 microphones.

    from tragus import Localizer

    localizer = Localizer("head", sample_rate=48_000)
    for block in blocks:  # (samples, microphones), of any length
        for estimate in localizer.process(block):
            if estimate.speech:
                print(estimate.azimuth_deg)

`Client` connects a program to a running daemon instead.

Angles are degrees, with 0 ahead and left positive. Of a pair, channel 0 is the left microphone.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tragus.analysis import analyze
    from tragus.client.connection import Client
    from tragus.client.history import Talker
    from tragus.client.message import Message
    from tragus.errors import InputError
    from tragus.estimate import Estimate, Source, State, Utterance
    from tragus.localizer import Localizer
    from tragus.own_voice.enrollment import enroll
    from tragus.own_voice.profile import OwnVoice
    from tragus.service.control_socket import NoDaemonError

__all__ = [
    "Client",
    "Estimate",
    "InputError",
    "Localizer",
    "Message",
    "NoDaemonError",
    "OwnVoice",
    "Source",
    "State",
    "Talker",
    "Utterance",
    "analyze",
    "enroll",
]

_MODULES = {
    "Client": "tragus.client.connection",
    "Estimate": "tragus.estimate",
    "InputError": "tragus.errors",
    "Localizer": "tragus.localizer",
    "Message": "tragus.client.message",
    "NoDaemonError": "tragus.service.control_socket",
    "OwnVoice": "tragus.own_voice.profile",
    "Source": "tragus.estimate",
    "State": "tragus.estimate",
    "Talker": "tragus.client.history",
    "Utterance": "tragus.estimate",
    "analyze": "tragus.analysis",
    "enroll": "tragus.own_voice.enrollment",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `Client` and `tragus control` load neither NumPy nor LiteRT."""
    if name not in _MODULES:
        raise AttributeError(f"module 'tragus' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
