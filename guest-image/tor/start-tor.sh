#!/bin/sh
# lacuna-tor TORRC-LINE...
# Runs tor. Each line of output is the percentage of its bootstrap, or "clock" if the clock seems wrong.
# The session's monitor sends to this address, and a restore has changed the card's.
ip link set eth1 address 02:6c:61:63:75:6e
printf '%s\n' "$@" >>/etc/torrc
grep -q '^Bridge obfs4' /etc/torrc || rm /bin/obfs4proxy
chown tor:tor /var/tor
tor -f /etc/torrc | awk '
    match($0, /Bootstrapped [0-9]+%/) { print substr($0, RSTART + 13, RLENGTH - 14) }
    /[Oo]ur clock is|skewed time|CLOCK_SKEW/ { print "clock" }
    { fflush() }'
