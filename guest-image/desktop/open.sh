#!/bin/sh
# lacuna-open FILE
# Shows a file for `lacuna open`, and lasts as long as its window. The host knows the two statuses.
document=$PWD/$1
[ -f "$document" ] || exit 66
case $(file --brief --mime-type -- "$document") in
application/pdf | application/postscript | image/tiff | image/vnd.djvu) set -- evince ;;
text/html | image/svg+xml | image/webp | image/avif) set -- firefox-esr --new-instance ;;
image/*) set -- gpicview ;;
audio/* | video/*) set -- mpv --force-window --keep-open ;;
text/* | message/* | application/json | inode/x-empty) set -- mousepad --disable-server ;;
*) exit 65 ;;
esac

until [ -e "$XDG_RUNTIME_DIR/desktop-is-up" ]; do
    sleep 0.2
done
mkdir -p ~/.config/openbox
sed 's|</applications>|<application type="normal"><maximized>yes</maximized></application>&|' \
    /etc/xdg/openbox/rc.xml >~/.config/openbox/rc.xml
openbox --reconfigure
is_shown() {
    for window in $(obxprop --root _NET_CLIENT_LIST | tr -cd '0-9 '); do
        obxprop --id "$window" _NET_WM_STATE
    done | grep -q MAXIMIZED
}
# Only the first window fills the screen. A later one, such as a note in a PDF, would hide the document.
{
    until is_shown; do sleep 1; done
    rm ~/.config/openbox/rc.xml
    openbox --reconfigure
} </dev/null >/dev/null 2>&1 &
# A viewer that ends with the display, at a log-out or a power-off, has not failed.
"$@" "$document" || ! xset q
