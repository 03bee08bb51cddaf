#!/bin/sh
# Takes the place of sudo under `lacuna exec`.
if [ "$(id -u)" != 0 ]; then
    echo "sudo: this is a private session; to be root in it, start it with \`lacuna exec --root\`" >&2
    exit 1
fi
user=root shell=
while getopts :-:AbEHiKknPSsvg:p:u: option; do
    case $option$OPTARG in
    u*) user=$OPTARG ;;
    -user=*) user=${OPTARG#*=} ;;
    i | s | -login | -shell) shell=${SHELL:-/bin/sh} ;;
    esac
done
shift $((OPTIND - 1))
if [ $# = 0 ]; then
    [ -n "$shell" ] || exit 0
    set -- "$shell"
fi
[ "$user" = root ] || exec setpriv --reuid "$user" --regid "$(id -g "$user")" --init-groups env "$@"
exec env "$@"
