"""The terminal view, and the web view in Chromium."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from support.harness import SQUARE_OPTIONS, TIMEOUT_S, find_free_port, simulate_plane_wave
from support.sounds import RATE, make_silence, read_dry_speech, render_recording, spatialize_source
from tragus import Estimate, Localizer, Source, State
from tragus.estimate import Utterance
from tragus.tools.monitor.receiver import UdpReceiver
from tragus.tools.monitor.snapshot import parse_snapshot
from tragus.tools.monitor.status import describe_status
from tragus.tools.monitor.terminal import render_screen


def encode_message(*sources, seq=3, extra_fields=None, **fields):
    estimate = Estimate(seq, 0.064 * (seq + 1), sources, **fields)
    return json.dumps(json.loads(estimate.to_json()) | (extra_fields or {})).encode()


def make_source(source_id, azimuth_deg, confidence=0.9, behind=0.0):
    return Source(source_id, azimuth_deg, confidence, bearing_deg=azimuth_deg, behind=behind)


TWO_TALKERS = encode_message(
    make_source(9, -50.0, 0.6), make_source(1, 60.0), yaw_deg=30, ignored=((170, -130),), own_voice=True
)
AMBIGUOUS_SOURCE = make_source(1, -30.0, behind=0.5)
PAIR_MESSAGE = encode_message(AMBIGUOUS_SOURCE, ignored=((120, 150),))
ARRAY_MESSAGE = encode_message(
    AMBIGUOUS_SOURCE, ignored=((120, 150),), extra_fields={"full_circle": True, "failed_channels": [3, 1]}
)
INVALID_MESSAGE = b'{"sources": [], "state": "\\u001b[2J<script>"}'

expect.set_options(timeout=TIMEOUT_S * 1e3)


class FakeDaemon(threading.Thread):
    """A thread that sends an invalid message and then `message`, unless that is None, every 64 ms."""

    def __init__(self):
        super().__init__()
        self.message = None
        self.port = find_free_port(socket.SOCK_DGRAM)
        self.address = f"127.0.0.1:{self.port}"
        self.stopped = threading.Event()

    def send_datagram(self, datagram):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(datagram, ("127.0.0.1", self.port))

    def run(self):
        while not self.stopped.wait(0.064):
            self.send_datagram(INVALID_MESSAGE)
            if message := self.message:
                self.send_datagram(message)


@pytest.fixture
def fake_daemon():
    fake_daemon = FakeDaemon()
    fake_daemon.start()
    yield fake_daemon
    fake_daemon.stopped.set()


def render_message(message, age_s=0.0):
    snapshot = parse_snapshot(message, arrival_s=100.0)
    return render_screen([snapshot] if snapshot else [], 100.0 + age_s, "ADDRESS", row_count=40)


def test_terminal_draws_bearings():
    lines = render_message(TWO_TALKERS)
    assert lines[:3] == [
        "Talkers 1 and 9 are talking over the device's own voice",
        "talker 1: +60.0 deg, 90%",
        "talker 9: -50.0 deg, 60%",
    ]
    top, middle, bottom = lines[5], lines[11], lines[18]
    center_index = middle.index("o")
    assert "1111" in middle[:center_index]  # an azimuth of 60 and a yaw of 30
    assert top.index("@") < center_index < top.index("9")
    assert "x" in bottom[center_index:]
    assert [lines[20].index(marker) for marker in "19"] == [15, 33]


def test_terminal_shows_stale_message_only_in_history():
    lines = render_message(TWO_TALKERS, age_s=2.1)
    assert lines[0] == "No messages on ADDRESS"
    assert [line[-7:] for line in lines[4:] if "9" in line] == ["-2.00 s"]


def test_terminal_draws_mirror_images_for_pair_but_not_array():
    assert {"x", "~", "?"} <= set("".join(render_message(PAIR_MESSAGE)[4:]))
    lines = render_message(ARRAY_MESSAGE)
    assert lines[0] == "Talker 1 is talking"
    assert lines[1].startswith("Microphones 1 and 3 are faulty")
    assert {"x", "~", "?"} & set("".join(lines[4:])) == {"x"}


def test_terminal_omits_ids_of_previous_run():
    before = parse_snapshot(encode_message(make_source(7, 90.0), seq=500), 99.0)
    after = parse_snapshot(encode_message(make_source(7, -90.0), seq=0), 100.0, before)
    lines = render_screen([before, after], 100.0, "ADDRESS", row_count=40)
    assert (lines[20][45], lines[24][15]) == ("7", "*")


@pytest.mark.parametrize(
    ("sector", "fields", "expected"),
    [
        ((120, 150), {}, ((30, 60),)),
        ((800, 830), {}, ((70, 100),)),
        ((120, 150), {"yaw_deg": 380}, ((70, 100),)),
        ((120, 150), {"mount_deg": 90}, ((-150, -120),)),
        ((90, 270), {}, ()),
    ],
)
def test_mirrored_sector(sector, fields, expected):
    assert parse_snapshot(encode_message(ignored=(sector,), extra_fields=fields), 0.0).mirrored == expected


@pytest.mark.parametrize("sector", [(90, 180), (90, 181)])
def test_sector_is_mirrored_only_if_localizer_ignores_its_mirror_image(sector):
    estimates = Localizer("head", ignore=[sector]).process(render_recording(spatialize_source(read_dry_speech(), 45)))
    is_silenced = not any(estimate.speech for estimate in estimates)
    assert bool(parse_snapshot(estimates[-1].to_json(), 0.0).mirrored) == is_silenced


def test_arrival_time_excludes_time_in_socket_queue():
    port = find_free_port(socket.SOCK_DGRAM)
    with closing(UdpReceiver(f"127.0.0.1:{port}")) as receiver, socket.socket(type=socket.SOCK_DGRAM) as sender:
        time.sleep(0.1)  # the kernel enables timestamps asynchronously
        sender.sendto(TWO_TALKERS, ("127.0.0.1", port))
        sent_at_s = time.time()
        time.sleep(0.1)
        receiver.receive_message()
    assert receiver.history[0].arrival_s < sent_at_s + 0.05


@pytest.mark.parametrize("state", [*(state for state in State if state is not State.LISTENING), "a newer fault"])
def test_every_state_except_listening_has_advice(state):
    status = describe_status([parse_snapshot(encode_message(state=state), 0.0)], 0.0, "ADDRESS")
    assert status.category in ("paused", "fault")
    assert "talking" not in status.headline
    assert status.advice.endswith(".")


def test_terminal_view_runs_and_restores_screen(start_tragus, fake_daemon):
    fake_daemon.message = TWO_TALKERS
    process = start_tragus("monitor", "--udp", fake_daemon.address, stdout=subprocess.PIPE)
    assert any(b"talker 1: +60.0" in process.stdout.readline() for _ in range(20_000))
    process.terminate()
    assert process.communicate(timeout=TIMEOUT_S)[0].endswith(b"\x1b[?25h\x1b[?1049l")
    assert process.returncode == 0


@given(st.integers(0, 600), st.binary(max_size=6), st.integers(0, 3))
def test_corrupted_message_is_drawn_or_dropped(offset, inserted, deleted_count):
    offset %= len(TWO_TALKERS)
    corrupted = TWO_TALKERS[:offset] + inserted + TWO_TALKERS[offset + deleted_count :]
    assert all(line.isprintable() for line in render_message(corrupted))


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), env=dict(os.environ))


@pytest.fixture
def page(browser):
    """A page of a small phone's size, whose script errors fail the test."""
    errors = []
    with closing(browser.new_page(viewport={"width": 360, "height": 560})) as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


class WebMonitor:
    """`tragus monitor --web`, on ports that stay the same across restarts."""

    def __init__(self, start_command, udp_address):
        self.address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{self.address}/"
        self.udp_address = udp_address
        self._start_command = start_command
        self.start_process()

    def start_process(self):
        arguments = ("monitor", "--udp", self.udp_address, "--web", self.address)
        self.process = self._start_command(*arguments, stderr=subprocess.PIPE)
        assert b"open http" in self.process.stderr.readline()


@pytest.fixture
def monitor(start_tragus, fake_daemon):
    return WebMonitor(start_tragus, fake_daemon.address)


def evaluate_until_truthy(page, expression):
    """Return the first truthy value of `expression`. A loaded machine blanks the page now and then."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := page.evaluate(expression)):
        assert time.monotonic() < deadline_s, expression
        time.sleep(0.1)
    return value


def get_circles(page, selector):
    """Return the bearing and the color of each circle on the dial that matches `selector`."""
    expression = f"""(() => {{
        const circles = [...document.querySelectorAll('{selector}')];
        const getBearing = ({{cx, cy}}) => Math.round(Math.atan2(-cx.baseVal.value, -cy.baseVal.value) * 180 / Math.PI);
        return circles.length && circles.map(circle => [getBearing(circle), getComputedStyle(circle).color]);
    }})()"""
    return evaluate_until_truthy(page, expression)


NEWEST_DOT_AGE_S = """(() => {
    const dots = [...document.querySelectorAll('.dots')].map(path => path.getBBox());
    const axis = document.querySelector('#history .gridline')?.getBBox();
    return dots.length && 60 * (axis.x + axis.width - Math.max(...dots.map(box => box.x + box.width))) / axis.width;
})()"""
DOT_COUNT = "[...document.querySelectorAll('.dots')].flatMap(path => path.getAttribute('d').match(/M/g)).length"


def test_page_never_shows_stale_data_as_current(monitor, fake_daemon, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(monitor.url)
    status = page.locator("#status")
    expect(status).to_contain_text(f"No messages on {fake_daemon.address}")
    expect(page.locator("#advice code")).to_have_text(["tragus run", "udp"])

    fake_daemon.message = TWO_TALKERS
    (right_deg, right_color), (left_deg, left_color) = get_circles(page, ".badge")
    assert (left_deg, right_deg) == (90, -20)
    assert left_color != right_color
    expect(page.locator("#talkers b")).to_have_text(["Talker 1", "Talker 9"])
    expect(page.locator("#yaw")).to_have_text("+30°")
    expect(page.locator("#dial .ignored")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    monitor.process.send_signal(signal.SIGSTOP)  # the connection stays open, without events
    expect(status).to_contain_text(f"No response from the monitor at {monitor.address}")
    expect(page.locator(".needle")).to_have_count(0)
    assert "`" not in status.inner_text()
    fake_daemon.message = encode_message(state=State.MUTED)
    silence_start_s = time.monotonic()
    time.sleep(1.5)
    monitor.process.send_signal(signal.SIGCONT)
    expect(status).to_contain_text("unmute")

    page.reload()
    expect(page.locator("#talkers .silent")).to_have_count(2)
    min_age_s = time.monotonic() - silence_start_s
    assert evaluate_until_truthy(page, NEWEST_DOT_AGE_S) > min_age_s - 1
    assert all(url.startswith(monitor.url) for url in requested_urls)


@pytest.mark.parametrize("path", ["/events", "/history"])
def test_server_rejects_foreign_host_header(monitor, path):
    with closing(http.client.HTTPConnection(monitor.address)) as connection:
        connection.request("GET", path, headers={"Host": "rebound.example"})
        assert connection.getresponse().status == 403


def test_silent_talker_shows_confident_utterance_or_else_most_confident_frame(monitor, fake_daemon, page):
    utterance = Utterance(1, 0.0, None, 0.9, bearing_deg=-22.0, azimuth_deg=-22.0)
    fake_daemon.send_datagram(encode_message(make_source(1, -25.0), make_source(2, 50.0), utterance=utterance))
    fake_daemon.send_datagram(
        encode_message(make_source(1, -10.0, 0.2), make_source(2, 70.0, 0.2), utterance=utterance)
    )
    false_utterance = Utterance(1, 1.0, 1.1, 0.3, bearing_deg=-37.0, azimuth_deg=-37.0)
    fake_daemon.message = encode_message(utterance=false_utterance)
    page.goto(monitor.url)
    expect(page.locator("#talkers .silent")).to_contain_text(["at bearing \N{MINUS SIGN}22°", "at bearing +50°"])


def test_page_draws_mirror_images_for_pair_but_not_array(monitor, fake_daemon, page):
    fake_daemon.message = ARRAY_MESSAGE
    page.goto(monitor.url)
    expect(page.locator("#advice")).to_contain_text("Microphones 1 and 3 are faulty")
    expect(page.locator("#headline")).to_have_text("Talker 1 is talking")
    expect(page.locator("#history .ignored").first).to_be_attached()
    expect(page.locator(".span-fault").first).to_be_attached()
    assert page.locator(".mirrored, .mirror-image, #mirror-note:visible").count() == 0

    fake_daemon.message = PAIR_MESSAGE
    assert get_circles(page, ".mirror-image")[0][0] == -150
    expect(page.locator("#talkers")).to_contain_text("mirror image \N{MINUS SIGN}150°")
    expect(page.locator("#mirror-note")).to_be_visible()
    expect(page.locator("#dial .mirrored")).to_have_count(1)
    expect(page.locator("#advice")).to_be_empty()


def test_page_loads_full_history_at_50_kb_per_second(monitor, fake_daemon, page):
    message_count = 940
    for seq in range(message_count):
        sources = make_source(1, seq % 90 + 0.1), make_source(2, -(seq % 77) - 0.3)
        fake_daemon.send_datagram(encode_message(*sources, seq=seq, ignored=((120, 150),)))
        time.sleep(0.002)
    fake_daemon.message = encode_message(seq=message_count)
    conditions = {"offline": False, "latency": 100, "downloadThroughput": 50_000, "uploadThroughput": 50_000}
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", conditions)
    page.goto(monitor.url)
    expect(page.locator("#headline")).to_contain_text("Listening")
    assert evaluate_until_truthy(page, DOT_COUNT) > 1.5 * message_count  # a loaded machine drops some datagrams


@pytest.fixture
def start_daemon(start_tragus, monitor, page, tmp_path):
    """A function that starts the real daemon on a simulated card, with the monitor's page open."""
    page.goto(monitor.url)
    options = ("--device", "fake", "--udp", monitor.udp_address, "--control", tmp_path / "control")

    def start_process(fake_card, *arguments, geometry=("--model", "head")):
        return start_tragus("run", *options, *geometry, *arguments, env=fake_card.environment)

    return start_process


def expect_angle(locator, expected_deg, prefix=""):
    """Wait until `locator` shows an angle within 2 degrees of `expected_deg`."""
    angles = [f"{expected_deg + error_deg:+d}°".replace("-", "\N{MINUS SIGN}") for error_deg in range(-2, 3)]
    expect(locator).to_contain_text(re.compile("|".join(re.escape(prefix + angle) for angle in angles)))


def synthesize_talker(azimuth_deg):
    return render_recording(*(spatialize_source(read_dry_speech(index), azimuth_deg) for index in range(3)))


def test_page_shows_missing_card_overrun_and_ignored_sector_of_real_daemon(
    start_daemon, fake_card, run_cli, page, tmp_path
):
    sound_card = fake_card(synthesize_talker(30))
    sound_card.set_fault("unplugged")
    daemon = start_daemon(sound_card)
    expect(page.locator("#headline")).to_have_text("The sound card is missing or busy")
    expect(page.locator("#advice code").last).to_have_text("tragus doctor")

    sound_card.set_fault("unplugged", False)
    expect_angle(page.locator("#azimuth"), 30)
    expect(page.locator("#azimuth")).to_be_in_viewport(ratio=1)
    expect(page.locator("#talkers li").first).to_be_in_viewport()

    daemon.send_signal(signal.SIGSTOP)
    expect(page.locator("#headline")).to_contain_text("No messages")
    daemon.send_signal(signal.SIGCONT)
    expect(page.locator("#advice")).to_contain_text("audio was dropped")
    expect_angle(page.locator("#azimuth"), 30)

    assert (
        run_cli("control", "ignore", "850:880", "--socket", tmp_path / "control")[0] == 0
    )  # 130:160, mirrored to 20:50
    expect(page.locator("#dial .mirrored")).to_have_count(1)
    expect(page.locator("#headline")).to_contain_text("nobody is talking")


def test_page_shows_talker_behind_an_array_of_real_daemon_without_mirror_images(start_daemon, fake_card, page):
    start_daemon(fake_card(simulate_plane_wave(read_dry_speech(), 150)), "--ignore", "20:40", geometry=SQUARE_OPTIONS)
    expect_angle(page.locator("#azimuth"), 150)  # a pair would ignore the sector's mirror image, 140:160, too
    expect(page.locator("#history .ignored").first).to_be_attached()
    assert page.locator(".mirrored, .mirror-image, #mirror-note:visible").count() == 0


def test_page_keeps_history_across_restarts_of_real_daemon_and_monitor(start_daemon, monitor, fake_card, page):
    sound_card = fake_card(render_recording(spatialize_source(read_dry_speech(), -22), make_silence(4)))
    daemon = start_daemon(sound_card)
    expect_angle(page.locator("#talkers .silent").first, -22, prefix="at bearing ")
    daemon.kill()
    daemon.wait()
    expect(page.locator("#headline")).to_contain_text("No messages")

    dot_count = page.evaluate(DOT_COUNT)
    monitor.process.kill()
    monitor.process.wait()
    expect(page.locator("#headline")).to_contain_text("No response")
    monitor.start_process()
    expect(page.locator("#headline")).to_contain_text("No messages")
    expect(page.locator("#talkers b").first).to_have_text("Talker 1")

    sound_card.set_fault("unplugged")
    start_daemon(sound_card)
    expect(page.locator(".restart")).to_be_attached()
    expect(page.locator("#talkers li")).to_have_count(0)
    assert page.evaluate(DOT_COUNT) == dot_count > 0
    assert page.locator(".dots:not([color=grey])").count() == 0
    sound_card.set_fault("unplugged", False)
    expect(page.locator("#talkers b").first).to_have_text("Talker 1")
    expect(page.locator(".dots:not([color=grey])").first).to_be_attached()


def test_page_shows_own_voice_of_real_daemon(start_daemon, fake_card, run_cli, page, tmp_path):
    own_voice = render_recording(
        *(spatialize_source(read_dry_speech(index % 3), -15) * (1.2, 3.0) for index in range(6))
    )
    soundfile.write(tmp_path / "own.wav", own_voice, RATE)
    assert run_cli("enroll", tmp_path / "own.wav", "--model", "head", "--out", tmp_path / "own.json")[0] == 0
    start_daemon(fake_card(own_voice), "--own-voice", tmp_path / "own.json")
    expect(page.locator("#headline")).to_have_text("Only the device's own voice")
    expect(page.locator("#own-voice")).to_be_visible()
    expect(page.locator(".span-own-voice").first).to_be_attached()
