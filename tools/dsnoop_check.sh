#!/bin/sh
# Tests dsnoop with a real kernel driver, which an ALSA plugin cannot emulate.
# It boots Debian's kernel in an emulator, on this machine's files, and runs dsnoop_share.py on the loopback card.
# usage: tools/dsnoop_check.sh [PYTHON]    on Debian for x86-64, with qemu-system-x86, busybox-static, kmod and alsa-utils
set -eu

tools=$(cd "$(dirname "$0")" && pwd)
python=$(realpath --no-symlinks "${1:-$tools/../.venv/bin/python}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
version=${package#linux-image-}
apt-get download -qq "$package" 2>/dev/null
dpkg-deb --fsys-tarfile ./*.deb |
    tar x --wildcards './boot/vmlinuz*' '*/sound/core/*' '*/snd-aloop.ko*' '*/soundcore.ko*' '*/virtio/*' '*9p*' \
        '*/netfs/*' '*/modules.builtin*' '*/modules.order' '*/fs/fs*'
depmod -b . "$version"

mkdir -p initrd/host
cp /bin/busybox initrd/
{
    echo '#!/busybox sh'
    modprobe -d . -S "$version" -a --show-depends virtio_pci 9pnet_virtio 9p snd-aloop | awk '/^insmod/ && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" initrd/
            echo "/busybox insmod /${module##*/}"
        done
    cat <<END
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=262144 host /host
/busybox mount -t devtmpfs dev /host/dev
/busybox mount -t proc proc /host/proc
/busybox chown 0:$(getent group audio | cut -d : -f 3) /host/dev/snd/*
/busybox chmod 660 /host/dev/snd/*
PATH=/usr/bin:/bin PYTHONPATH=$tools/../edge:$tools/../firmware_config /busybox chroot /host $python -B $tools/dsnoop_share.py
/busybox poweroff -f
END
} >initrd/init
chmod +x initrd/init
(cd initrd && find . | busybox cpio -o -H newc) >initrd.cpio 2>/dev/null

# With -icount the guest's clock counts instructions, so the result does not depend on this machine's load.
qemu-system-x86_64 -accel tcg -cpu Nehalem -icount shift=0,sleep=off -m 512 -nographic -no-reboot -nic none \
    -kernel boot/vmlinuz-* -initrd initrd.cpio -append 'console=ttyS0 quiet panic=-1 cryptomgr.notests' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee log
grep -q '^shared' log
