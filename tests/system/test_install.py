"""The systemd units, the installer, and the ways to install with pip."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.harness import ROOT, TRAGUS
from tragus.models.tflite import BUNDLED_DIRECTORY

SYSTEM_UNIT = ROOT / "systemd/tragus.service"
USER_UNIT = ROOT / "systemd/user/tragus.service"
UV = Path(sys.executable).with_name("uv")
PYTHON_VERSION = sysconfig.get_python_version()
BOOT_CONFIG_TEXT = "dtparam=audio=on\n[pi4]\narm_boost=1\n"
MAX_INSTALL_MB = 160


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def write_script(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def write_wheel(directory, name, script_bytes):
    """Write a wheel for this interpreter that holds one script, which has the wheel's name."""
    python_tag = f"cp{PYTHON_VERSION.replace('.', '')}"
    tag = f"{python_tag}-{python_tag}-linux_{platform.machine()}"
    with zipfile.ZipFile(directory / f"{name}-1-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}-1.data/scripts/{name}", script_bytes)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


class Target:
    """A Raspberry Pi's file system for `install.sh --root`, with a wheel directory for `--wheels`."""

    def __init__(self, root):
        self.root = root
        self.prefix = root / "opt/tragus"
        self.config = root / "etc/tragus/tragus.toml"
        self.boot_config = root / "boot/firmware/config.txt"
        self.wheel_directory = root / "wheels"
        self.boot_config.parent.mkdir(parents=True)
        self.boot_config.write_text(BOOT_CONFIG_TEXT)

    def run_installer(self, *arguments):
        environment = os.environ | {"PATH": f"{self.root}/bin:{os.environ['PATH']}"}
        return run_command(ROOT / "systemd/install.sh", "--root", self.root, *arguments, env=environment)

    def install_wheels(self, *arguments):
        return self.run_installer("--wheels", self.wheel_directory, *arguments)

    def write_tragus_wheel(self, script):
        write_wheel(self.wheel_directory, "tragus", f"#!/bin/sh\n{script}\n")

    def link_python(self):
        """Put this interpreter where the installer looks first."""
        (self.prefix / "python/bin").mkdir(parents=True)
        (self.prefix / f"python/bin/python{PYTHON_VERSION}").symlink_to(Path(sys.executable).resolve())

    def read_config(self):
        return tomllib.loads(self.config.read_text())

    def run_tragus(self, *arguments):
        return run_command(self.prefix / "venv/bin/tragus", *arguments)

    def list_venvs(self):
        return list(self.prefix.glob("venvs/*"))


@pytest.fixture
def empty_target(tmp_path):
    return Target(tmp_path)


@pytest.fixture
def target(empty_target):
    """A target with small wheels, which forward to the programs under test and so compile nothing."""
    empty_target.wheel_directory.mkdir()
    write_wheel(empty_target.wheel_directory, "uv", f'#!/bin/sh\nexec "{UV}" "$@"\n')
    empty_target.write_tragus_wheel(f'case "$*" in *--check*) exec "{TRAGUS}" "$@" ;; esac')
    empty_target.link_python()
    return empty_target


@pytest.mark.parametrize("unit", [SYSTEM_UNIT, USER_UNIT], ids=["system", "user"])
def test_unit_passes_systemd_verification(tmp_path, unit):
    unit_copy = tmp_path / "tragus.service"
    unit_copy.write_text(unit.read_text().replace("/opt/tragus/venv/bin/tragus", TRAGUS))
    result = run_command("systemd-analyze", "verify", "--man=no", unit_copy)
    assert result.returncode == 0
    assert "tragus.service" not in result.stderr


def test_system_unit_has_low_exposure_level():
    report = run_command("systemd-analyze", "security", "--offline=true", SYSTEM_UNIT).stdout
    assert float(re.search(r"exposure level for tragus.service: ([\d.]+)", report)[1]) <= 3.0


def test_system_unit_keeps_alsa_ipc_objects():
    assert not re.findall(r"^(?:RemoveIPC|PrivateIPC|DynamicUser)=", SYSTEM_UNIT.read_text(), re.MULTILINE)


@pytest.mark.parametrize("file_name", ["constraints.txt", "build-constraints.txt"])
def test_constraints_hold_only_names_versions_and_markers(file_name):
    pins = (ROOT / file_name).read_text().splitlines()[1:]
    assert pins
    assert [pin for pin in pins if not re.fullmatch(r"[\w-]+==[\w.]+( ; [\w .=']+)?", pin)] == []


def test_dry_run_prints_every_step_and_changes_nothing(empty_target):
    paths_before = sorted(empty_target.root.rglob("*"))
    result = empty_target.run_installer("respeaker-2mic-v1", "--dry-run")
    assert result.returncode == 0
    for step in ("--build-constraints", "--check", "config.txt.before-tragus", "tragus.toml", "tragus.service"):
        assert step in result.stderr
    assert sorted(empty_target.root.rglob("*")) == paths_before
    assert empty_target.boot_config.read_text() == BOOT_CONFIG_TEXT


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((), "name a board"),
        (("i2s-mems",), "--pair-mm"),
        (("i2s-mems", "--pair-mm"), "needs a value"),
        (("i2s-mems", "--pair-mm", "80", "--model", "head"), "only one"),
        (("respeaker-2mic-v1", "--own-voice", "absent"), "enroll"),
        (("respeaker-2mic-v1", "--wheels", "absent"), "make wheels"),
        (("usb", "--model", "head"), "--device"),
        (("-x",), "unknown"),
    ],
)
def test_incomplete_options_are_rejected_before_any_change(empty_target, arguments, expected_message):
    result = empty_target.run_installer(*arguments)
    assert result.returncode == 2
    assert expected_message in result.stderr
    assert not (empty_target.root / "opt").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(("--pair-mm", "5.8"), "300"), (("--sphere-mm", "80mm"), "80mm"), (("--model", "absent"), "absent")],
)
def test_invalid_geometry_is_not_written_to_config(target, arguments, expected_message):
    result = target.install_wheels("i2s-mems", *arguments)
    assert result.returncode == 2
    assert expected_message in result.stderr.splitlines()[-2]
    assert not target.config.exists()
    assert not (target.prefix / "venv").exists()


def test_glibc_version_selects_python_range_or_is_rejected(empty_target):
    def run_with_glibc(version):
        write_script(empty_target.root / "bin/getconf", f'[ "$1" = LONG_BIT ] && echo 64 || echo glibc {version}')
        return empty_target.run_installer("jetson-orin", "--pair-mm", 80, "--dry-run")

    assert "<3.14" in run_with_glibc("2.31").stderr
    assert "<3.14" not in run_with_glibc("2.35").stderr
    result = run_with_glibc("2.27")
    assert result.returncode == 2
    assert result.stderr.startswith("install.sh: this system has glibc 2.27")


@pytest.mark.parametrize(("glibc_minor", "is_downgraded"), [(33, True), (34, False)])
def test_old_glibc_pins_older_litert(glibc_minor, is_downgraded):
    script = f'checkout=.; . systemd/versions.sh; select_versions {glibc_minor}; echo "$constraints"'
    pins = run_command("sh", "-c", script, cwd=ROOT, check=True).stdout.splitlines()
    assert ("ai-edge-litert==2.1.0" in pins) == is_downgraded


def test_board_with_too_little_memory_is_told_to_use_wheels(empty_target):
    (empty_target.root / "proc").mkdir()
    (empty_target.root / "proc/meminfo").write_text("MemTotal: 427000 kB\nSwapTotal: 204000 kB\n")
    result = empty_target.run_installer("respeaker-2mic-v1")
    assert result.returncode == 2
    assert "has 616. Run `make wheels`" in result.stderr
    assert not (empty_target.root / "opt").exists()


def test_wheels_for_absent_python_are_rejected(empty_target):
    (empty_target.root / f"tragus-1-cp399-cp399-linux_{platform.machine()}.whl").touch()
    result = empty_target.run_installer("respeaker-2mic-v1", "--wheels", empty_target.root)
    assert result.returncode == 2
    assert "the wheels are for Python 3.99" in result.stderr


@pytest.mark.parametrize(("option", "size_mm"), [("--pair-mm", "72.5"), ("--sphere-mm", "140")])
def test_size_option_becomes_valid_setting(target, option, size_mm):
    for _ in range(2):
        assert target.install_wheels("respeaker-2mic-v1", option, size_mm).returncode == 0
    assert f"{size_mm} mm" in target.run_tragus("run", "--config", target.config, "--check").stdout
    assert f"{size_mm}, not 58" in target.install_wheels("respeaker-2mic-v1", option, 58).stderr
    assert "not the model head" in target.install_wheels("respeaker-2mic-v1", "--model", "head").stderr


def test_microphone_positions_become_valid_setting(target):
    options = ("--mic-mm=-40.5,0", "--mic-mm", "0,40.5", "--mic-mm=40.5,.5")
    for _ in range(2):
        assert target.install_wheels("i2s-mems", *options).returncode == 0
    assert target.read_config()["mics_mm"] == [[-40.5, 0], [0, 40.5], [40.5, 0.5]]
    assert target.run_tragus("run", "--config", target.config, "--check").returncode == 0
    assert "has the mics_mm" in target.install_wheels("i2s-mems", *options[:3]).stderr
    assert "not the pair_mm 58" in target.install_wheels("i2s-mems", "--pair-mm", 58).stderr


def test_rear_spacing_becomes_valid_setting(target):
    assert target.install_wheels("i2s-mems", "--model", "head", "--rear-mm", 12).returncode == 0
    assert target.read_config()["rear_mm"] == 12
    assert target.run_tragus("run", "--config", target.config, "--check").returncode == 0


def test_head_scale_is_added_to_existing_config(target):
    target.install_wheels("i2s-mems", "--model", "head")
    expected_config = target.read_config() | {"head_scale": 0.9}
    assert target.install_wheels("i2s-mems", "--head-scale", "2").returncode == 2
    for _ in range(2):
        assert target.install_wheels("i2s-mems", "--model", "head", "--head-scale", ".9").returncode == 0
    assert target.read_config() == expected_config
    assert "head_scale 0.9, not 1.1" in target.install_wheels("i2s-mems", "--head-scale", "1.1").stderr


def test_own_voice_is_added_to_existing_config(target):
    target.write_tragus_wheel("true")  # accepts any own-voice file
    target.install_wheels("respeaker-2mic-v1")
    expected_config = target.read_config() | {"own_voice": "own-voice.json"}
    voice_path = target.root / "voice.json"
    for content in ("first enrollment", "second enrollment"):
        voice_path.write_text(content)
        assert target.install_wheels("respeaker-2mic-v1", "--own-voice", voice_path).returncode == 0
    assert target.read_config() == expected_config
    assert target.config.with_name("own-voice.json").read_text() == "second enrollment"


def test_pipewire_selects_user_unit_on_every_run(target):
    assert "systemctl --user" in target.install_wheels("respeaker-2mic-v1", "--device", "pipewire").stdout
    assert "systemctl --user" in target.install_wheels("respeaker-2mic-v1").stdout
    assert target.read_config()["capture"]["device"] == "pipewire"
    assert (target.root / "etc/systemd/user/tragus.service").read_text() == USER_UNIT.read_text()
    assert "systemctl --user disable" in target.run_installer("--uninstall").stdout


def test_rerun_and_uninstall_keep_edited_config(target):
    model_option = ("--model", BUNDLED_DIRECTORY / "head.tflite")
    assert target.install_wheels("i2s-mems", *model_option).returncode == 0
    installed_venvs = target.list_venvs()
    installed_boot_text = target.boot_config.read_text()
    assert installed_boot_text.startswith(BOOT_CONFIG_TEXT)
    assert "[all]\ndtparam=i2s=on\ndtoverlay=googlevoicehat-soundcard\n" in installed_boot_text
    assert (target.root / "etc/systemd/system/tragus.service").read_text() == SYSTEM_UNIT.read_text()

    edited_config_text = target.config.read_text().replace("mount_deg = 0", "mount_deg = 90")
    target.config.write_text(edited_config_text)
    assert target.install_wheels("i2s-mems", *model_option).returncode == 0
    assert "not head." in target.install_wheels("i2s-mems", "--model", "head").stderr
    assert (
        "model.tflite, not"
        in target.install_wheels("i2s-mems", "--model", BUNDLED_DIRECTORY / "pair-58mm.tflite").stderr
    )
    assert "i2s-mems, not codec-zero" in target.install_wheels("codec-zero").stderr
    assert target.list_venvs() == installed_venvs
    assert (target.boot_config.read_text(), target.config.read_text()) == (installed_boot_text, edited_config_text)
    assert [path.read_text() for path in target.boot_config.parent.glob("*before*")] == [BOOT_CONFIG_TEXT]

    assert target.run_installer("--uninstall").returncode == 0
    assert (target.boot_config.read_text(), target.config.read_text()) == (BOOT_CONFIG_TEXT, edited_config_text)
    assert not target.prefix.exists()
    assert not list((target.root / "etc/systemd").rglob("*.service"))


@pytest.mark.parametrize("broken_script", ["false", '[ "$2" != --check ]'], ids=["start", "check"])
def test_upgrade_replaces_running_version_only_after_check(target, broken_script):
    for script, expected_version in (("echo 1", "1\n"), (broken_script, "1\n"), ("echo 2", "2\n")):
        target.write_tragus_wheel(script)
        result = target.install_wheels("respeaker-2mic-v1")
        assert (result.returncode != 0) == (script == broken_script)
        assert target.run_tragus().stdout == expected_version
        assert not (target.prefix / "build").exists()
    assert len(target.list_venvs()) == 1


def test_upgrade_replaces_venv_directory_of_version_0_4(target):
    write_script(target.prefix / "venv/bin/tragus", "echo 0.4")
    write_script(target.prefix / "uv/bin/uv", "true")
    target.write_tragus_wheel("echo new")
    assert target.install_wheels("respeaker-2mic-v1").returncode == 0
    assert target.run_tragus().stdout == "new\n"
    assert len(target.list_venvs()) == 1
    assert not (target.prefix / "uv").exists()


def test_rerun_replaces_venv_whose_python_is_gone(target):
    target.write_tragus_wheel('exec "${0%/*}/python" -c pass')
    target.install_wheels("respeaker-2mic-v1")
    (target.prefix / "venv/bin/python").unlink()
    (target.prefix / "venv/bin/python").symlink_to("/removed/python3")
    assert target.run_tragus().returncode != 0
    assert target.install_wheels("respeaker-2mic-v1").returncode == 0
    assert target.run_tragus().returncode == 0
    assert len(target.list_venvs()) == 1


def assert_install_works(target):
    assert target.run_tragus("demo").returncode == 0
    assert not [*target.prefix.rglob("numba"), *target.prefix.rglob("llvmlite")]
    installed_bytes = int(run_command("du", "--summarize", "--block-size=1", target.prefix).stdout.split()[0])
    assert installed_bytes < MAX_INSTALL_MB * 1e6


@pytest.mark.slow
def test_install_from_checkout_works(empty_target):
    result = empty_target.run_installer("respeaker-2mic-v1")
    assert result.returncode == 0, result.stderr
    assert_install_works(empty_target)


@pytest.mark.slow
def test_install_from_built_wheels_works(empty_target):
    board = (platform.machine(), PYTHON_VERSION, platform.libc_ver()[1])
    result = run_command(ROOT / "tools/build_wheels.sh", *board, empty_target.wheel_directory)
    assert result.returncode == 0, result.stderr
    empty_target.link_python()
    result = empty_target.install_wheels("respeaker-2mic-v1")
    assert result.returncode == 0, result.stderr
    assert_install_works(empty_target)


def create_requirement(source_kind, directory):
    """Copy the files that git does not ignore into a new repository, and return what pip is to install from it."""
    checkout = directory / "checkout"
    names = run_command("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines()
    for name in names:
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, checkout / name)
    if source_kind == "sdist":
        run_command(UV, "build", "--sdist", "--python", sys.executable, "--out-dir", directory, checkout, check=True)
        return next(directory.glob("*.tar.gz"))
    if source_kind == "git":
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], ["commit", "--message", "test"]):
            run_command("git", *identity, *arguments, cwd=checkout, check=True)
        return f"git+{checkout.as_uri()}"
    return checkout


@pytest.mark.slow
@pytest.mark.parametrize("source_kind", ["checkout", "sdist", "git"])
def test_pip_install_runs_without_build_or_training_packages(tmp_path, source_kind):
    bin_directory = tmp_path / "venv/bin"
    run_command(UV, "venv", "--seed", "--python", sys.executable, tmp_path / "venv", check=True)
    result = run_command(bin_directory / "pip", "install", create_requirement(source_kind, tmp_path))
    assert result.returncode == 0, result.stderr

    def run_isolated(*command):
        return run_command(*command, cwd=tmp_path, env=os.environ | {"PATH": str(bin_directory), "PYTHONPATH": ""})

    assert list(tmp_path.glob("venv/lib/*/site-packages/tragus/**/main.js"))
    for module in ("numba", "tensorflow"):
        assert run_isolated("python", "-c", f"import {module}").returncode == 1
    assert run_isolated("tragus", "demo").returncode == 0
    assert run_isolated("tragus", "run", "--device", "-", "--pair-mm", "58", "--check").returncode == 0
    assert "[alsa]" in run_isolated("tragus", "run", "--board", "respeaker-2mic-v1", "--check").stderr
    assert "[train]" in run_isolated("tragus", "fit", "--sofa", "head.sofa", "--out", "fitted").stderr
