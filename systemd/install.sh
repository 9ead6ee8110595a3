#!/bin/sh
# Installs or upgrades the Tragus service on 64-bit Raspberry Pi OS or JetPack. It is safe to run again.
#
# Each version has its own virtual environment in /opt/tragus/venvs. The link /opt/tragus/venv moves to a new one only
# after that has passed `tragus run --check`, so a failed upgrade leaves the service as it was.
set -eu

OWN_VOICE_NAME=own-voice.json # in the directory of the config file
MIN_BUILD_MEMORY_MIB=800

print_usage() {
    cat <<END
usage: sudo systemd/install.sh BOARD [--pair-mm N | --sphere-mm N | --model MODEL | --mic-mm=X,Y[,Z]...]
                                     [--head-scale N] [--rear-mm N] [--own-voice FILE] [--device ALSA_NAME]
                                     [--wheels DIR] [--dry-run]
       sudo systemd/install.sh --uninstall [--dry-run]
boards: $(basename --suffix .toml "$profile_directory"/*.toml | tr '\n' ' ')
--device pipewire sets Tragus up for a desktop user, in place of the system's service.
--wheels DIR installs the output of \`make wheels\`, with no network and no compiler.
--root DIR puts the files under DIR, and leaves this machine's packages, users and services alone.
END
}

exit_with_error() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 2
}

run_step() {
    printf '+ %s\n' "$*" >&2
    [ -n "$dry_run" ] || "$@"
}

# Runs a step that changes packages, users or services, which --root skips.
run_system_step() {
    [ -n "$root" ] || run_step "$@"
}

# write_atomically FILE TEXT
write_atomically() {
    printf '+ write %s\n' "$1" >&2
    [ -z "$dry_run" ] || return 0
    printf '%s\n' "$2" >"$1.new"
    sync "$1.new"
    mv "$1.new" "$1"
}

# read_toml_value FILE KEY: prints a number, a string or an array's first line, or nothing if FILE or KEY is absent.
read_toml_value() {
    [ ! -e "$1" ] || sed -n -e '1s/^\xef\xbb\xbf//' -e "s/^ *$2 *= *\([\"']\)\(.*\)\1 *\(#.*\)\?\r\?$/\2/p" \
        -e "s/^ *$2 *= *\([0-9.]\+\).*/\1/p" -e "s/^ *$2 *= *\(\[\([^#]*\]\)\?\).*/\1/p" "$1"
}

# read_effective_value KEY: prints the config file's value, or else the board profile's.
read_effective_value() {
    value=$(read_toml_value "$config" "$1")
    printf '%s\n' "${value:-$(read_toml_value "$profile" "$1")}"
}

# Prints a number as TOML spells it (.9 as 0.9). Other text is left for `tragus run --check` to reject.
normalize_number() {
    number=$(LC_ALL=C printf %g "$1" 2>/dev/null) || number=$1
    printf '%s\n' "$number"
}

uses_sound_server() {
    printf '%s\n' "${device:-$(read_effective_value device)}" | grep -qE '^(pipewire|pulse)'
}

# --- Checks that need no installed program

# set_geometry KEY VALUE
set_geometry() {
    [ -z "$geometry_key" ] || exit_with_error "give only one of --pair-mm, --sphere-mm, --model and --mic-mm"
    geometry_key=$1
    geometry_value=$2
}

# add_microphone X,Y[,Z]: appends a position to $microphones_mm, and to the TOML array in $geometry_value.
add_microphone() {
    [ "$geometry_key" = mics_mm ] || set_geometry mics_mm ""
    coordinates_mm=''
    for coordinate_mm in $(echo "$1" | tr , ' '); do
        coordinates_mm="${coordinates_mm:+$coordinates_mm, }$(normalize_number "$coordinate_mm")"
    done
    geometry_value="${geometry_value:+${geometry_value%]}, }"
    geometry_value="${geometry_value:-[}[$coordinates_mm]]"
    microphones_mm="$microphones_mm $(echo "$1" | tr -d ' ')"
}

exit_with_conflict() {
    exit_with_error "$config has the $1, not $2. Change it there, or move that file away to start afresh"
}

# check_matches_config KEY VALUE: an existing config file is kept, so an option that contradicts it would be ignored.
# A model file matches if its content is equal.
check_matches_config() {
    existing_value=$(read_effective_value "$1")
    [ -z "$2" ] || [ -z "$existing_value" ] || [ "$2" = "$(normalize_number "$existing_value")" ] ||
        (cd "$config_directory" && cat "$existing_value" 2>&1) | cmp -s - "$2" ||
        exit_with_conflict "$1 $existing_value" "$2"
}

# find_geometry_key FILE: prints the key that describes the microphones in a config file or profile, if it has one.
find_geometry_key() {
    for key in model sphere_mm pair_mm mics_mm; do
        [ -z "$(read_toml_value "$1" $key)" ] || echo $key
    done
}

check_geometry_matches_config() {
    key=$(find_geometry_key "$config")
    key=${key:-$(find_geometry_key "$profile")}
    [ -n "$key" ] || return 0
    [ "$key" = "$geometry_key" ] ||
        exit_with_conflict "$key $(read_effective_value "$key")" "the $geometry_key $geometry_value"
    check_matches_config "$key" "$geometry_value"
}

check_options() {
    [ -f "$profile" ] || exit_with_error "name a board
$(print_usage)"
    case "$device" in *[\"\\]*) exit_with_error "the device name $device has a quote or a backslash" ;; esac
    [ -z "$own_voice" ] || [ -f "$own_voice" ] ||
        exit_with_error "$own_voice does not exist; \`tragus enroll\` makes it"
    if [ -e "$config" ]; then
        check_matches_config board "$board"
        check_matches_config device "$device"
        check_matches_config head_scale "$head_scale"
        check_matches_config rear_mm "$rear_mm"
        [ -z "$own_voice" ] || check_matches_config own_voice $OWN_VOICE_NAME
        [ -z "$geometry_key" ] || check_geometry_matches_config
    else
        [ -n "$geometry_key$(find_geometry_key "$profile")" ] || exit_with_error \
            "$board needs --pair-mm SPACING, --sphere-mm WIDTH, --model head or --mic-mm. $(read_effective_value geometry)"
        [ -n "$device$(read_effective_value device)" ] ||
            exit_with_error "$board needs --device; \`arecord -L\` lists the names"
    fi
}

check_system() {
    [ "$(getconf LONG_BIT)" = 64 ] || exit_with_error "Tragus needs a 64-bit system"
    glibc=$(getconf GNU_LIBC_VERSION) || exit_with_error "Tragus needs a system with glibc"
    glibc_minor=$(echo "$glibc" | cut -d . -f 2)
    [ "$glibc_minor" -ge "$MIN_GLIBC_MINOR" ] || exit_with_error \
        "this system has $glibc, and Tragus needs 2.$MIN_GLIBC_MINOR or later. JetPack 4 is too old; JetPack 5 and Bullseye do"
    select_versions "$glibc_minor"
}

check_build_memory() {
    memory_mib=$(awk '/^(Mem|Swap)Total:/ { kib += $2 } END { print int(kib / 1024) }' "$root/proc/meminfo" 2>/dev/null) ||
        return 0
    [ "$memory_mib" -ge $MIN_BUILD_MEMORY_MIB ] || exit_with_error \
        "compiling needs $MIN_BUILD_MEMORY_MIB MiB of memory and swap, and this system has $memory_mib. Run \`make wheels\` on another machine, and give --wheels"
}

# Sets $python_versions to the one version that the wheels were built for.
check_wheels() {
    machine=$(uname -m)
    set -- "$wheel_directory"/tragus-*_"$machine".whl
    [ $# = 1 ] && [ -f "$1" ] || exit_with_error \
        "$wheel_directory needs exactly one Tragus wheel for $machine; \`make wheels BOARD_ARCH=$machine\` makes the directory"
    python_versions=$(echo "${1##*/}" | sed 's/.*-cp3\([0-9]*\)-cp.*/3.\1/')
    PATH=$python_search_path command -v "python$python_versions" >/dev/null || exit_with_error \
        "the wheels are for Python $python_versions, which is not in $python_search_path. Install it, or set BOARD_PYTHON for \`make wheels\`"
    command -v amixer >/dev/null || echo "install.sh: amixer is missing; a card with a mixer needs alsa-utils" >&2
}

# --- The virtual environment

# Prints a short checksum of all that the virtual environment is made from.
hash_sources() (
    if [ -n "$wheel_directory" ]; then
        cd "$wheel_directory"
        set -- ./*.whl
    else
        cd "$checkout"
        set -- ./*.toml ./*.py ./*constraints.txt convert edge firmware_config training
    fi
    find "$@" -name __pycache__ -prune -o -type f -exec sha256sum {} + 2>/dev/null | sort | sha256sum | cut -c 1-12
)

# test_venv DIRECTORY: runs the kernels and a model, which the daemon does once before it reads any input.
test_venv() {
    "$1/bin/tragus" run --device - --model head </dev/null
}

# Sets $venv to a complete and working environment of these sources, if an earlier run left one.
find_reusable_venv() {
    for venv in "$prefix/venvs/$source_hash"-*; do
        if [ -e "$venv/complete" ] && test_venv "$venv" 2>/dev/null; then return 0; fi
    done
    return 1
}

run_uv() {
    run_step "$build_directory/bin/uv" --quiet --no-config --cache-dir "$build_directory/cache" "$@"
}

install_from_wheels() {
    run_step python3 -m zipfile --extract "$wheel_directory"/uv-*.whl "$build_directory"
    run_step install -D "$build_directory"/uv-*.data/scripts/uv "$build_directory/bin/uv"
    run_uv venv --offline --no-project --python "$python_versions" "$venv"
    run_uv pip install --offline --no-index --no-build --find-links "$wheel_directory" --compile-bytecode \
        --python "$venv" 'tragus[alsa]'
}

install_from_checkout() {
    run_system_step apt-get update
    run_system_step apt-get install -y alsa-utils g++ libasound2-dev python3-dev python3-pip
    write_atomically "$build_directory/constraints.txt" "$constraints"
    run_step python3 -m pip install --quiet --no-cache-dir --target "$build_directory" "$(grep '^uv==' "$checkout/constraints.txt")"
    # uv downloads a Python if the system has no supported one.
    run_uv venv --no-project --python "$python_versions" "$venv"
    echo "Compiling the kernels. This takes several minutes on a board."
    run_uv pip install --compile-bytecode --python "$venv" --constraints "$build_directory/constraints.txt" \
        --build-constraints "$checkout/build-constraints.txt" "${checkout}[alsa]"
}

remove_build_files() {
    [ -e "$venv/complete" ] || run_step rm -rf "$venv"
    run_step rm -rf "$build_directory"
}

# uv, its cache and the build requirements are deleted afterwards. They are not put in /tmp, which can be in memory.
create_venv() {
    [ -n "$wheel_directory" ] || check_build_memory
    venv=$prefix/venvs/$source_hash-$(date +%s)-$$
    build_directory=$prefix/build
    trap remove_build_files EXIT
    trap 'exit 1' HUP INT TERM
    run_step rm -rf "$build_directory"
    run_step mkdir -p "$build_directory"
    export UV_PYTHON_INSTALL_DIR="$prefix/python" UV_PYTHON_SEARCH_PATH="$python_search_path"
    export CC=gcc CXX=g++ PIP_ROOT_USER_ACTION=ignore
    if [ -n "$wheel_directory" ]; then install_from_wheels; else install_from_checkout; fi
    run_step find "$venv" -path '*/numpy/*' -name tests -prune -exec rm -r {} + # a tenth of the install
    run_step test_venv "$venv"
    run_step sync --file-system "$venv"
    run_step touch "$venv/complete"
    remove_build_files
    trap - EXIT
}

# Validates the options and any existing config file with the new program, before either takes effect.
check_settings() {
    set -- --board "$board"
    [ ! -e "$config" ] || set -- --config "$config"
    case "$geometry_key" in
    mics_mm) for position_mm in $microphones_mm; do set -- "$@" "--mic-mm=$position_mm"; done ;;
    ?*) set -- "$@" "--$(echo "$geometry_key" | tr _ -)=$geometry_value" ;;
    esac
    [ -z "$rear_mm" ] || set -- "$@" "--rear-mm=$rear_mm"
    [ -z "$head_scale" ] || set -- "$@" "--head-scale=$head_scale"
    [ -z "$own_voice" ] || set -- "$@" "--own-voice=$own_voice"
    [ -z "$device" ] || set -- "$@" "--device=$device"
    run_step "$venv/bin/tragus" run --check "$@" || exit_with_error "the check failed, so the service is unchanged"
}

activate_venv() {
    # A link cannot replace a directory, which is what version 0.4 installed.
    [ -L "$prefix/venv" ] || [ ! -d "$prefix/venv" ] || run_step mv "$prefix/venv" "$prefix/venvs/0.4-$$"
    run_step ln -sfn "venvs/${venv##*/}" "$prefix/venv.new"
    run_step mv --no-target-directory "$prefix/venv.new" "$prefix/venv"
    run_step rm -rf "$prefix/docs" "$prefix/examples"
    run_step cp -r "$checkout/docs" "$checkout/examples" "$prefix"
    run_step mkdir -p "${command_link%/*}"
    run_step ln -sf /opt/tragus/venv/bin/tragus "$command_link"
}

remove_previous_versions() {
    for directory in "$prefix"/venvs/* "$prefix/uv" "$root/var/cache/tragus"; do # version 0.4 made the last two
        [ "$directory" = "$venv" ] || [ ! -e "$directory" ] || run_step rm -rf "$directory"
    done
}

# --- Settings and services

create_config() {
    run_step mkdir -p "$config_directory"
    if [ "$geometry_key" = model ] && [ -f "$geometry_value" ]; then
        run_step install -m 644 --backup=numbered "$geometry_value" "$config_directory/model.tflite"
        geometry_value=model.tflite
    fi
    write_atomically "$config" "$(
        printf '# /opt/tragus/docs/configuration.md describes every key. After a change, restart the service.\n'
        printf 'board = "%s"\n' "$board"
        case "$geometry_key" in
        model) printf 'model = "%s"\n' "$geometry_value" ;;
        *_mm) printf '%s = %s\n' "$geometry_key" "$geometry_value" ;;
        esac
        printf '# own_voice = "FILE"  # from tragus enroll; the option --own-voice of the installer sets this\n'
        printf 'mount_deg = 0\nudp = ["127.0.0.1:5577"]\n\n[capture]\nswap = false\n'
        [ -z "$device" ] || printf 'device = "%s"\n' "$device"
        printf '\n# [serial]\n# port = "/dev/serial0"\n# target = true\n'
    )"
}

# add_config_value KEY TOML_VALUE: adds a top-level key that the config file lacks.
add_config_value() {
    [ -z "$(read_toml_value "$config" "$1")" ] || return 0
    write_atomically "$config" "$(
        printf '%s = %s\n' "$1" "$2"
        [ ! -e "$config" ] || sed -e '1s/^\xef\xbb\xbf//' -e "/^# $1 = /d" "$config"
    )"
}

# Keys that refine the geometry, and the own voice, can be added to an existing config file.
update_config() {
    if [ -e "$config" ]; then echo "Keeping your settings in $config."; else create_config; fi
    [ -z "$head_scale" ] || add_config_value head_scale "$head_scale"
    [ -z "$rear_mm" ] || add_config_value rear_mm "$rear_mm"
    [ -n "$own_voice" ] || return 0
    cmp -s "$own_voice" "$config_directory/$OWN_VOICE_NAME" ||
        run_step install -m 644 --backup=numbered "$own_voice" "$config_directory/$OWN_VOICE_NAME"
    add_config_value own_voice "\"$OWN_VOICE_NAME\""
}

# set_boot_lines LINES: replaces Tragus's block at the end of a Raspberry Pi's config.txt. Empty LINES remove the block.
set_boot_lines() {
    boot_config=$root/boot/firmware/config.txt
    [ -f "$boot_config" ] || boot_config=$root/boot/config.txt
    [ -f "$boot_config" ] || return 0
    new_text=$(sed '/^# Tragus begins$/,/^# Tragus ends$/d' "$boot_config")
    [ -z "$1" ] || new_text=$(printf '%s\n# Tragus begins\n[all]\n%s\n# Tragus ends' "$new_text" "$1")
    [ "$new_text" != "$(cat "$boot_config")" ] || return 0
    run_step cp --backup=numbered "$boot_config" "$boot_config.before-tragus"
    write_atomically "$boot_config" "$new_text"
    echo "The boot settings change: reboot for them to take effect."
}

# A system service cannot reach a desktop user's sound server, so in that case the user runs Tragus.
install_units() {
    id tragus >/dev/null 2>&1 ||
        run_system_step useradd --system --no-create-home --gid audio --shell /usr/sbin/nologin tragus
    run_step install -D -m 644 "$checkout/systemd/tragus.service" "$system_unit"
    run_step install -D -m 644 "$checkout/systemd/user/tragus.service" "$user_unit"
    run_system_step systemctl daemon-reload
    if uses_sound_server; then
        run_system_step systemctl disable --now tragus
        echo "Now, as the desktop's user: systemctl --user enable tragus && systemctl --user restart tragus"
    else
        run_system_step systemctl enable tragus
        run_system_step systemctl restart tragus
    fi
}

install_service() {
    check_options
    check_system
    [ -z "$wheel_directory" ] || check_wheels
    source_hash=$(hash_sources)
    find_reusable_venv || create_venv
    check_settings
    if [ -z "$wheel_directory" ] && [ "${device:-$(read_effective_value device)}" = pipewire ]; then
        dpkg -s pipewire-alsa >/dev/null 2>&1 || run_system_step apt-get install -y pipewire-alsa
    fi
    update_config
    activate_venv
    set_boot_lines "$(sed -n 's/^boot = \[\(.*\)\]$/\1/p' "$profile" | tr -d '" ' | tr , '\n')"
    install_units
    remove_previous_versions
    [ -n "$dry_run" ] || "$venv/bin/tragus" boards "$board"
}

uninstall_service() {
    [ ! -e "$system_unit" ] || run_system_step systemctl disable --now tragus
    remove_previous_versions
    run_step rm -rf "$system_unit" "$user_unit" "$command_link" "$prefix"
    run_system_step systemctl daemon-reload
    ! id tragus >/dev/null 2>&1 || run_system_step userdel tragus
    set_boot_lines ""
    echo "Your settings in $config_directory are kept."
    ! uses_sound_server || echo "Now, as the desktop's user: systemctl --user disable --now tragus"
}

checkout=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=systemd/versions.sh
. "$checkout/systemd/versions.sh"
profile_directory=$checkout/firmware_config/tragus_boards
board='' geometry_key='' geometry_value='' microphones_mm='' head_scale='' rear_mm='' own_voice='' device=''
wheel_directory='' root='' dry_run='' venv='' action=install_service
while [ $# -gt 0 ]; do
    argument=$1
    shift
    case "$argument" in --*=*) set -- "${argument#*=}" "$@" && argument=${argument%%=*} ;; esac
    case "$argument" in
    --*-mm | --model | --head-scale | --own-voice | --device | --wheels | --root)
        [ -n "${1:-}" ] || exit_with_error "$argument needs a value"
        option_value=$1
        shift
        ;;
    esac
    case "$argument" in
    --pair-mm) set_geometry pair_mm "$(normalize_number "$option_value")" ;;
    --sphere-mm) set_geometry sphere_mm "$(normalize_number "$option_value")" ;;
    --model) set_geometry model "$option_value" ;;
    --mic-mm) add_microphone "$option_value" ;;
    --rear-mm) rear_mm=$(normalize_number "$option_value") ;;
    --head-scale) head_scale=$(normalize_number "$option_value") ;;
    --own-voice) own_voice=$option_value ;;
    --device) device=$option_value ;;
    --wheels) wheel_directory=$option_value ;;
    --root) root=$(realpath --canonicalize-missing "$option_value") ;;
    --dry-run) dry_run=yes ;;
    --uninstall) action=uninstall_service ;;
    -h | --help) print_usage && exit ;;
    -*) exit_with_error "unknown option $argument" ;;
    *) board=$argument ;;
    esac
done
[ -n "$dry_run$root" ] || [ "$(id -u)" = 0 ] || exit_with_error "run this with sudo, or add --dry-run"
umask 022
profile=$profile_directory/$board.toml
prefix=$root/opt/tragus
python_search_path=$prefix/python/bin:/usr/local/bin:/usr/bin # the service cannot read /root or /home
config_directory=$root/etc/tragus
config=$config_directory/tragus.toml
system_unit=$root/etc/systemd/system/tragus.service
user_unit=$root/etc/systemd/user/tragus.service
command_link=$root/usr/local/bin/tragus
$action
