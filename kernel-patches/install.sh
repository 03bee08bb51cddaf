#!/bin/sh
# install.sh install|remove
# Gives the modules beside this script to DKMS, which builds them for each kernel from now on.
# `lacuna setup` loads them itself, and keeps track of its own files. It uses these actions:
#   update     install, without loading
#   add, drop  only the source, and what is built from it
#   rebuild    build the source that is there again, whoever has installed it
set -eu
[ "$(id -u)" = 0 ] || exec sudo sh "$0" "$@"
PATH=$PATH:/usr/sbin:/sbin
umask 022
source=$(dirname "$0")
rule=/etc/udev/rules.d/70-lacuna.rules
at_boot=/etc/modules-load.d/lacuna.conf
hooks='/etc/kernel/postinst.d/lacuna /etc/kernel/header_postinst.d/lacuna'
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

installed_versions() {
    for tree in /usr/src/lacuna-*; do
        ! grep -qsx PACKAGE_NAME=lacuna "$tree/dkms.conf" || echo "${tree#/usr/src/lacuna-}"
    done
}

# Unloads all of them, or none.
unload() {
    [ -d /sys/module/lacuna_core ] || return 0
    unloaded=
    for holder in /sys/module/lacuna_core/holders/*; do
        ! rmmod "${holder##*/}" 2>/dev/null || unloaded="$unloaded ${holder##*/}"
    done
    ! rmmod lacuna_core 2>/dev/null || return 0
    for module in $unloaded; do
        modprobe -q "$module" || :
    done
    fail "a session is using the kernel modules; end all sessions, and try again"
}

unbuild() {
    unload
    for version in $(installed_versions); do
        [ ! -d "/var/lib/dkms/lacuna/$version" ] || dkms remove "lacuna/$version" --all
    done
}

drop() {
    unbuild
    for version in $(installed_versions); do
        rm -r "/usr/src/lacuna-$version"
    done
}

find_kernels() {
    command -v dkms >/dev/null || fail "the kernel modules need DKMS; \`lacuna setup\` installs it"
    kernels=$(for headers in /lib/modules/*/build; do
        [ ! -d "$headers" ] || basename "$(dirname "$headers")"
    done | grep -E "$(setting BUILD_EXCLUSIVE_KERNEL)") ||
        fail "no kernel that the modules know is installed with its headers; \`lacuna setup\` says what is missing"
}

build() {
    built=
    for kernel in $kernels; do
        if dkms install "lacuna/$(installed_versions | tail -n 1)" -k "$kernel"; then
            built="$built $kernel"
        else
            say "the modules did not build for Linux $kernel; DKMS's lines above name its log"
            [ "$kernel" != "$running" ] || exit 1
        fi
    done
    [ -n "$built" ] || exit 1
}

replace_source() {
    find_kernels
    drop
    tree=/usr/src/lacuna-$(setting PACKAGE_VERSION)
    mkdir "$tree"
    cp -r "$source"/* "$tree/"
}

update() {
    replace_source
    groupadd --force --system lacuna-net
    install -D -m 644 "$source/70-lacuna.rules" $rule
    install -D -m 644 "$source/modules-load.conf" $at_boot
    for hook in $hooks; do
        [ ! -e /etc/debian_version ] || install -D "$source/kernel-hook.sh" "$hook"
    done
    build
}

load() {
    if ! echo "$kernels" | grep -qxF "$running"; then
        say "the modules are installed for$built, but not for the running kernel, $running. Install its headers and try again, or boot one of those"
        return
    fi
    [ ! -d /run/udev ] || udevadm control --reload
    modprobe -a lacuna_core lacuna_swap lacuna_net ||
        fail "the modules are installed, but the kernel did not load them; \`lacuna doctor\` says what to do"
    # A kernel without virtual terminals, USB, sound or dma-buf lacks some.
    xargs modprobe -qa <$at_boot || :
    [ ! -d /run/udev ] || udevadm settle
    say "the kernel modules are installed and loaded; \`lacuna doctor\` shows the new levels"
}

[ "${1:-}" = rebuild ] || ! dpkg-query --search '/usr/src/lacuna-*/dkms.conf' >/dev/null 2>&1 ||
    fail "the package lacuna-dkms has installed the modules; \`sudo apt purge lacuna-dkms\` removes them"

case ${1:-} in
install)
    update
    load
    ;;
remove)
    drop
    # shellcheck disable=SC2086 # A list of files.
    rm -f $rule $at_boot $hooks
    ! getent group lacuna-net >/dev/null || groupdel lacuna-net
    say "the kernel modules are removed"
    ;;
update) update ;;
add)
    replace_source
    build
    ;;
drop) drop ;;
rebuild)
    find_kernels
    unbuild
    build
    ;;
*) fail "usage: install.sh install|remove" ;;
esac
