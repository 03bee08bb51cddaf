# shellcheck shell=sh disable=SC2034
# For the scripts that make a system of this host's Debian release. $work goes when they end.
work=$(mktemp -d /var/tmp/lacuna-image.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016 # This is apt's field.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $release" | head -n 1)

# put FILE [MODE], from standard input
put() {
    install -D -m "${2:-644}" /dev/stdin "$1"
}

# Under emulation, udev can take longer than the usual limit, and the serial console would get no login.
be_patient() {
    printf '%s\n' '[Manager]' DefaultDeviceTimeoutSec=30min | put "$1/etc/systemd/system.conf.d/patience.conf"
}

log_root_in() {
    printf '%s\n' '[Service]' ExecStart= 'ExecStart=-/sbin/agetty --autologin root %I 115200 dumb' |
        put "$1/etc/systemd/system/serial-getty@.service.d/login.conf"
}

# pack_disk TAR MIB FIRMWARE OUTPUT: with $work/extra over the archive's files.
pack_disk() {
    # shellcheck disable=SC2016 # The inner shell expands them.
    fakeroot sh -ec 'mkdir "$1/root"; tar -xf "$3" -C "$1/root"; cp -r "$1/extra/." "$1/root/"
        "$2" "$1/root" "$4" "$5" "$6"' sh "$work" "$(dirname "$0")/../../guest-image/desktop/grub-disk" "$@"
}
