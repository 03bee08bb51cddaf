# shellcheck shell=sh
# Keeps a null sink in PulseAudio until standard input ends, and prints its name. PulseAudio ties
# no sink to a client, so this must outlive Lacuna, and its command line does not have that name.
# Each line of input names the sink that the user has chosen, which the null sink then replaces.
trap '' HUP INT TERM PIPE
module=$(pactl load-module module-null-sink "$SETTINGS") || exit
sink=$(pactl list sinks | awk -v module="$module" '
    $1 == "Name:" { name = $2 }
    $1 == "Owner" && $3 == module { print name }')
echo "$sink"
chosen=
while read -r line; do
    chosen=$line
    pactl set-default-sink "$sink"
done
if [ -n "$chosen" ] && pactl info | grep -qxF "Default Sink: $sink"; then
    pactl set-default-sink "$chosen"
fi
pactl unload-module "$module"
