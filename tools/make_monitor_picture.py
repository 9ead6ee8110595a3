"""Make docs/monitor.png: a screenshot of the web monitor after localizing a simulated minute.

PYTHONPATH=tests python tools/make_monitor_picture.py [OUTPUT_PATH [WIDTH]]
"""

import shutil
import socket
import sys
import threading
import time

import numpy as np
import soundfile
from playwright.sync_api import sync_playwright
from scipy import signal

from support.harness import ROOT, find_free_port
from support.sounds import DATA_DIRECTORY, RATE, get_array_response, render_recording, spatialize_source
from tragus import Estimate, Localizer, enroll
from tragus.geometry import fold_deg
from tragus.service.config import DEFAULT_UDP
from tragus.tools.monitor import web
from tragus.tools.monitor.receiver import UdpReceiver
from tragus.tools.monitor.snapshot import parse_snapshot
from tragus_training.sounds.primitives import mix_into

DURATION_S = 60
END_TIME_S = 1e9  # any Unix time
FRAME_SAMPLES = 512  # the yaw is constant within a frame
TELEVISION_DEG = 112
IGNORED = [(92, 132)]
SPHERE_MM = 166
LOUDSPEAKER_DEG = -15
LOUDSPEAKER_GAINS = (1.2, 3.0)  # it is close by, and nearer to the right microphone
ROBOT_VOICE_INDEX = 1
# Start in seconds, duration in seconds, voice index and bearing. The robot's own voice has no bearing.
SPEAKER_TURNS = [
    (1, 6, 0, 40),
    (8, 4, ROBOT_VOICE_INDEX, None),
    (13, 5, 2, -25),
    (27, 3, 1, TELEVISION_DEG),
    (20, 6, 0, 40),
    (31, 3, ROBOT_VOICE_INDEX, None),
    (35, 7, 2, -140),
    (43, 4, 0, 40),
    (48, 5, 2, -25),
    (54, 6, ROBOT_VOICE_INDEX, None),
    (57, 3, 0, 40),
]
YAW_KEYS_S = [2, 3, 14, 15.2, 21, 22.2, 36, 39, 44, 46, 49, 50.5]
YAW_KEYS_DEG = [0, 40, 40, -25, -25, 40, 40, -140, -140, 10, 10, -25]


def interpolate_yaw_deg(time_s: float) -> float:
    return float(np.interp(time_s, YAW_KEYS_S, YAW_KEYS_DEG))


def load_speech(voice_index: int, duration_s: float) -> np.ndarray:
    return np.resize(soundfile.read(DATA_DIRECTORY / f"voice{voice_index}.flac")[0], round(duration_s * RATE))


def render_own_voice(voice_index: int, duration_s: float) -> np.ndarray:
    return spatialize_source(load_speech(voice_index, duration_s), LOUDSPEAKER_DEG) * LOUDSPEAKER_GAINS


def render_scene() -> np.ndarray:
    """Return the audio, of shape (samples, 2)."""
    audio = 5e-4 * np.random.default_rng(0).standard_normal((2, DURATION_S * RATE))
    window = signal.get_window("hann", FRAME_SAMPLES)
    for start_s, duration_s, voice_index, bearing_deg in SPEAKER_TURNS:
        if bearing_deg is None:
            mix_into(audio, start_s * RATE, render_own_voice(voice_index, duration_s).T)
            continue
        dry = load_speech(voice_index, duration_s)
        for offset in range(0, len(dry) - FRAME_SAMPLES, FRAME_SAMPLES // 2):
            start = start_s * RATE + offset
            response = get_array_response().responses[
                round(fold_deg(bearing_deg - interpolate_yaw_deg(start / RATE))) + 90, 0
            ]
            mix_into(
                audio, start, signal.fftconvolve([window * dry[offset : offset + FRAME_SAMPLES]], response, axes=1)
            )
    return audio.T


def localize_scene() -> list[Estimate]:
    enrolled = enroll(render_recording(render_own_voice(ROBOT_VOICE_INDEX, 12)), sphere_mm=SPHERE_MM)
    localizer = Localizer(sphere_mm=SPHERE_MM, ignore=IGNORED, own_voice=enrolled)
    estimates = []
    for index, block in enumerate(render_scene().reshape(-1, RATE // 50, 2)):
        localizer.yaw(interpolate_yaw_deg(index / 50))
        estimates += localizer.process(block)
    return estimates


def main(output_path: str = str(ROOT / "docs/monitor.png"), width: str = "1160") -> None:
    estimates = localize_scene()
    address = f"127.0.0.1:{find_free_port()}"
    receiver = UdpReceiver(f"127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}")
    receiver.address = DEFAULT_UDP
    for estimate in estimates:
        receiver.history.append(parse_snapshot(estimate.to_json(), END_TIME_S - DURATION_S + estimate.t))
    time.time = lambda: END_TIME_S  # the server's and the page's clocks are frozen for the screenshot
    threading.Thread(target=web.run_web_view, args=(receiver, address), daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": int(width), "height": 480}, device_scale_factor=1.5)
        page.clock.set_fixed_time(END_TIME_S)
        page.goto(f"http://{address}/")
        page.wait_for_selector("#talkers .silent")  # the history has arrived
        page.wait_for_selector(".span-gap", state="detached")
        page.wait_for_selector(".dots")
        page.screenshot(path=output_path, full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
