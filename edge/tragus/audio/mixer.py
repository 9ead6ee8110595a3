"""A card's mixer, accessed through `amixer`, which uses the control names of drivers and data sheets."""

import logging
import re
import subprocess
from dataclasses import dataclass

log = logging.getLogger(__name__)

_AMIXER_TIMEOUT_S = 3.0  # a Jetson has thousands of controls; the daemon's watchdog allows 10 s
_AGC_NAME = re.compile(r"\b(AGC|ALC|Auto Gain Control)\b.*(Switch|Function)$|^Auto Gain Control$")
_CONTROL = re.compile(r"^numid=.*?,name='(?P<name>[^\n]*)'(?P<details>.*?)\n  : values=(?P<values>[^\n]*)", re.M | re.S)
_ITEM = re.compile(r"; Item #\d+ '(.*)'")
_CARD = re.compile(r"""CARD=([\w-]+)|(?:hw|dsnoop):([\w-]+)(?:$|[,"'])""")
_SWITCH_SYNONYMS = {"1": "on", "yes": "on", "true": "on", "0": "off", "no": "off", "false": "off"}


@dataclass(frozen=True)
class _Control:
    """One control, as `amixer` prints it."""

    values: list[str]  # one per channel: on or off, an integer, or an index into `items`
    items: list[str]  # empty unless the control is an enumeration

    def has_setting(self, setting: str) -> bool:
        """Compare with a comma-separated `setting`. As in `amixer`, a single value applies to every channel."""
        expected_values = [value.strip().lower() for value in setting.split(",")]
        if len(expected_values) == 1:
            expected_values *= len(self.values)
        return all(map(self._is_equivalent, expected_values, self.values))

    def describe_value(self) -> str:
        if not self.items:
            return ",".join(self.values)
        return f"'{self._get_item(self.values[0])}', and its choices are {', '.join(map(repr, self.items))}"

    def _is_equivalent(self, expected: str, actual: str) -> bool:
        if self.items:
            return expected in (actual, self._get_item(actual).lower())
        if actual in ("on", "off"):
            return _SWITCH_SYNONYMS.get(expected, expected) == actual
        return expected == actual or expected.endswith(("%", "db"))  # amixer converts and rounds these

    def _get_item(self, index: str) -> str:
        return self.items[int(index)] if int(index) < len(self.items) else index


def apply_settings(device: str, settings: dict[str, str], *, quiet: bool = False) -> None:
    """Set the controls and, unless `quiet`, verify them: `amixer` selects item 0 for an unknown item name.

    A missing control is only a warning, since control names differ between kernels.
    """
    if not settings:
        return
    script = "".join(
        f"cset name={_escape_argument(repr(name))} {_escape_argument(value)}\n" for name, value in settings.items()
    )
    controls = _run_amixer(device, "--stdin", script) or {}
    if quiet:
        return
    for name, value in settings.items():
        if name not in controls:
            log.warning("could not set the mixer control '%s' to %s on %s", name, value, device)
        elif not controls[name].has_setting(value):
            actual = controls[name].describe_value()
            log.warning("the mixer control '%s' did not take %s: it is %s", name, value, actual)


def find_enabled_agc_controls(device: str) -> list[str] | None:
    """Return the names of the automatic gain controls that are on, or None if the mixer cannot be read."""
    controls = _run_amixer(device, "contents")
    if controls is None:
        return None
    return [name for name, control in controls.items() if _AGC_NAME.search(name) and set(control.values) - {"off", "0"}]


def get_control_device(device: str) -> str:
    """Return the mixer of a PCM name: hw:CARD=x for dsnoop:CARD=x,RATE=48000, and hw:1 for plughw:1,0."""
    match = _CARD.search(device)
    if not match:
        return device
    return f"hw:CARD={match[1]}" if match[1] else f"hw:{match[2]}"


def _escape_argument(text: str) -> str:
    """Escape `text` as one argument on a line of `amixer --stdin`."""
    return re.sub(r"(\W)", r"\\\1", " ".join(text.splitlines()))


def _run_amixer(device: str, argument: str, script: str = "") -> dict[str, _Control] | None:
    """Return the controls that `amixer` prints, or None if it fails."""
    command = ["amixer", "-D", get_control_device(device), argument]
    try:
        result = subprocess.run(
            command, input=script, capture_output=True, errors="replace", timeout=_AMIXER_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return {
        match["name"]: _Control(match["values"].split(","), _ITEM.findall(match["details"]))
        for match in _CONTROL.finditer(result.stdout)
    }
