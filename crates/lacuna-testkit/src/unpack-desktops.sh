# shellcheck shell=sh
# Unpacks Debian's GNOME and KDE into the current folder, with whatever they need that this system lacks. They are
# not installed, since their services, D-Bus names and file types would then be part of every other test.
wanted='gnome-shell nautilus kwin-wayland kwin-style-breeze qtwayland5 dolphin kde-cli-tools plasma-integration
    libkf5config-bin fonts-cantarell'
# GNOME Shell needs this one in PipeWire's own version, which may be a backport.
pipewire=$(dpkg-query -Wf '${Version}' pipewire)
wanted="$wanted gstreamer1.0-pipewire=$pipewire"

mkdir -p debs unpacked usr/lib usr/bin usr/sbin
for folder in lib bin sbin; do
    ln -sfn usr/$folder $folder
done
# shellcheck disable=SC2086 # Lists of package names.
apt-get --simulate --no-install-recommends install $wanted >plan
sed -i -n 's/^Inst \([^ ]*\) [^(]*(\([^ ]*\) .*/\1=\2/p' plan
# Both desktops have this plug-in for ALSA. It is left out above, since apt would remove PulseAudio for it.
echo "pipewire-alsa=$pipewire" >>plan
missing=$(while read -r package; do
    [ -e "unpacked/$package" ] || echo "$package"
done <plan)
[ -n "$missing" ] || exit 0
# shellcheck disable=SC2086
(cd debs && apt-get -qq download $missing)
for deb in debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink --no-same-owner
    rm "$deb"
done

# This is what the packages' triggers would do.
schemas=usr/share/glib-2.0/schemas
cp -n /$schemas/*.xml $schemas/ || :
glib-compile-schemas $schemas
for package in $missing; do
    : >"unpacked/$package"
done
