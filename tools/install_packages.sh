#!/bin/sh
# Installs the Debian packages that are missing. On a system without apt it does nothing.
# usage: tools/install_packages.sh PACKAGE...
set -eu
command -v apt-get >/dev/null || exit 0

missing_packages=
for package; do
    dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing_packages="$missing_packages $package"
done
[ -n "$missing_packages" ] || exit 0

echo "Installing with apt:$missing_packages" >&2
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get update -qq >&2
# shellcheck disable=SC2086  # the list is split on purpose
$sudo apt-get install -y -qq $missing_packages >&2
