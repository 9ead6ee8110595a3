# Each target does its own set-up, in .venv. Nothing needs to be activated.
# `make PYTHON=python3.11` selects another interpreter than the one in .python-version.
export PYTHON
BIN := .venv/bin
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --reinstall-package tragus \
	--constraints constraints.txt --build-constraints build-constraints.txt
INSTALL_INPUTS := .venv/.invalidated hatch_build.py pyproject.toml constraints.txt build-constraints.txt
# An editable install leaves this to the first run, which may be unable to write it.
COMPILE_BYTECODE := $(BIN)/python -m compileall -q edge
TEST_PACKAGES := alsa-utils chromium iproute2 libasound2-dev systemd

# The board that `make wheels` builds for. These defaults are Raspberry Pi OS Bookworm's.
BOARD_ARCH := aarch64
BOARD_PYTHON := 3.11
BOARD_GLIBC := 2.36

.PHONY: demo test test-slow test-arm test-dsnoop lint latency wheels constraints FORCE

demo: .venv/.runtime
	@$(BIN)/tragus demo

test: lint
	$(BIN)/pytest -q

test-slow: .venv/.dev
	@tools/install_packages.sh dbus pipewire pipewire-alsa wireplumber
	$(BIN)/pytest -q -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-arm: .venv/.runtime
	@tools/install_packages.sh binutils-aarch64-linux-gnu qemu-user-static
	tools/arm_check.sh

test-dsnoop: .venv/.dev
	@tools/install_packages.sh busybox-static kmod qemu-system-x86
	tools/dsnoop_check.sh

latency: .venv/.dev
	PYTHONPATH=tests $(BIN)/python tools/latency.py

wheels: .venv/.invalidated
	rm -rf wheels
	tools/build_wheels.sh $(BOARD_ARCH) $(BOARD_PYTHON) $(BOARD_GLIBC) wheels

constraints: .venv/.invalidated
	$(BIN)/python tools/write_constraints.py $(UV)

# This stamp is renewed when .venv is new or the compiled kernels are stale, which repeats the install.
.venv/.invalidated: FORCE
	@tools/create_venv.sh
	@[ -e $@ ] && $(BIN)/python edge/tragus/_support/kernel_manifest.py >/dev/null 2>&1 || touch $@

.venv/.runtime: $(INSTALL_INPUTS)
	@echo "Installing Tragus in .venv. Compiling the kernels takes about a minute."
	@$(INSTALL) --editable .
	@$(COMPILE_BYTECODE)
	@touch $@

.venv/.dev: $(INSTALL_INPUTS)
	@tools/install_packages.sh $(TEST_PACKAGES)
	@echo "Installing Tragus and the development tools in .venv. Compiling the kernels takes about a minute."
	@$(INSTALL) --editable '.[dev]'
	@$(COMPILE_BYTECODE)
	@touch $@ .venv/.runtime
