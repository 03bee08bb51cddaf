#!/bin/sh
# install.sh install|remove
# Gives the modules beside this script to DKMS, which builds them for each kernel from now on.
set -eu
[ "$(id -u)" = 0 ] || exec sudo sh "$0" "$@"
PATH=$PATH:/usr/sbin:/sbin
umask 022
source=$(dirname "$0")
rule=/etc/udev/rules.d/70-lacuna.rules
at_boot=/etc/modules-load.d/lacuna.conf
running=$(uname -r)

say() {
    printf 'lacuna: %s\n' "$1" >&2
}

fail() {
    say "$1"
    exit 1
}

setting() {
    sed -n "s/^$1=//p" "$source/dkms.conf" | tr -d "'"
}

remove() {
    if [ -d /sys/module/lacuna_core ]; then
        unloaded=
        for module in lacuna_input lacuna_display lacuna_usb lacuna_snd lacuna_net lacuna_swap; do
            ! rmmod $module 2>/dev/null || unloaded="$unloaded $module"
        done
        if ! rmmod lacuna_core 2>/dev/null; then
            for module in $unloaded; do
                modprobe -q "$module" || :
            done
            fail "a session is using the kernel modules; end all sessions, and try again"
        fi
    fi
    for tree in /usr/src/lacuna-*; do
        grep -qsx PACKAGE_NAME=lacuna "$tree/dkms.conf" || continue
        installed=lacuna/${tree#/usr/src/lacuna-}
        [ ! -d "/var/lib/dkms/$installed" ] || dkms remove "$installed" --all
        rm -r "$tree"
    done
    rm -f $rule $at_boot
}

install_all() {
    command -v dkms >/dev/null || fail "the kernel modules need DKMS; run \`sudo apt install dkms\`"
    kernels=$(for headers in /lib/modules/*/build; do
        [ ! -d "$headers" ] || basename "$(dirname "$headers")"
    done | grep -E "$(setting BUILD_EXCLUSIVE_KERNEL)") ||
        fail "the kernel modules need Linux 6.12 or later, and its headers; run \`sudo apt install linux-headers-amd64\` (on Debian 12, add \`linux-image-amd64 -t bookworm-backports\`)"

    remove
    version=$(setting PACKAGE_VERSION)
    mkdir "/usr/src/lacuna-$version"
    cp -r "$source"/* "/usr/src/lacuna-$version/"
    groupadd --force --system lacuna-net
    install -D -m 644 "$source/70-lacuna.rules" $rule
    install -D -m 644 "$source/modules-load.conf" $at_boot
    built=
    for kernel in $kernels; do
        if dkms install "lacuna/$version" -k "$kernel"; then
            built="$built $kernel"
        else
            say "the modules did not build for Linux $kernel; DKMS's lines above name its log"
            [ "$kernel" != "$running" ] || exit 1
        fi
    done
    [ -n "$built" ] || exit 1

    if ! echo "$kernels" | grep -qxF "$running"; then
        say "the modules are installed for$built, but not for the running kernel, $running. Install its headers and try again, or boot one of those"
        return
    fi
    [ ! -d /run/udev ] || udevadm control --reload
    modprobe -a lacuna_core lacuna_swap lacuna_net ||
        fail "the modules are installed, but the kernel did not load them; \`lacuna doctor\` says what to do"
    # A kernel without virtual terminals, USB or dma-buf lacks these.
    modprobe -qa lacuna_input lacuna_usb lacuna_display || :
    [ ! -d /run/udev ] || udevadm settle
    say "the kernel modules are installed and loaded; \`lacuna doctor\` shows the new levels"
}

! dpkg-query --search '/usr/src/lacuna-*/dkms.conf' >/dev/null 2>&1 ||
    fail "the package lacuna-dkms has installed the modules; \`sudo apt purge lacuna-dkms\` removes them"

case ${1:-} in
install) install_all ;;
remove)
    remove
    ! getent group lacuna-net >/dev/null || groupdel lacuna-net
    say "the kernel modules are removed"
    ;;
*) fail "usage: install.sh install|remove" ;;
esac
