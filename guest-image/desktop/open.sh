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
# A viewer that ends with the display, at a log-out or a power-off, has not failed.
"$@" "$document" || ! xset q
