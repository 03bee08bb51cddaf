#!/bin/sh
# The desktop guest's X session.

# Lacuna gives the host's layout, language and time zone, as lines that hold only names.
settings=$(sudo cat /sys/firmware/qemu_fw_cfg/by_name/opt/lacuna/keyboard/raw)
setting() {
    echo "$settings" | sed -n "s/^$1=\"\(.*\)\"\$/\1/p"
}
[ -z "$(setting XKBLAYOUT)" ] ||
    setxkbmap -layout "$(setting XKBLAYOUT)" -variant "$(setting XKBVARIANT)" -option "$(setting XKBOPTIONS)"
zone=/usr/share/zoneinfo/$(setting ZONE)
[ ! -f "$zone" ] || sudo ln -sf "$zone" /etc/localtime
locale=$(setting LOCALE)
if [ -f "/usr/share/i18n/locales/$locale" ]; then
    LANG=$(echo "$locale" | sed 's/^[^@]*/&.UTF-8/')
    sudo localedef -i "$locale" -f UTF-8 "$LANG"
    echo "LANG=$LANG" | sudo tee /etc/locale.conf >/dev/null
    export LANG
fi

# The monitor's size in millimetres gives the window's scale.
follow_scale() {
    earlier=${percent:-}
    percent=$(xrandr | awk '/ connected/ { split($0, size, /x/); sub(/.* /, "", size[1])
        printf "%d", 25 * int(size[1] * 25.4 / $(NF - 2) / 24 + 0.5); exit }')
    [ "${percent:-0}" -ge 100 ] || percent=100
    [ "$percent" != "$earlier" ] || return 1
    printf 'Xft.dpi: %d\nXcursor.size: %d\n' $((96 * percent / 100)) $((24 * percent / 100)) | xrdb -nocpp -merge
    sed -i "s/height=.*/height=$((36 * percent / 100))/; s/iconsize=.*/iconsize=$((32 * percent / 100))/" \
        ~/.config/lxpanel/default/panels/panel
}
follow_scale

# X hears that the window has a new size, and leaves the rest to the desktop. A session from a
# checkpoint has a new window, perhaps at another scale.
stdbuf -oL udevadm monitor --kernel --subsystem-match=drm | while read -r _; do
    # X may not have looked at the monitor yet, and only a query makes it.
    xrandr >/dev/null
    xrandr --output Virtual-1 --auto
    ! follow_scale || lxpanelctl restart
done &

# A double click goes by the content too.
{
    echo '[Default Applications]'
    sed '/^inode/d; /x-desktop/d; s/$/=lacuna-view.desktop/' /usr/share/mime/types
} >~/.config/mimeapps.list

xset s off -dpms
pcmanfm --desktop &
lxpanel &
exec openbox --startup "touch $XDG_RUNTIME_DIR/desktop-is-up"
