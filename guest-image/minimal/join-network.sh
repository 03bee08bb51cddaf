#!/bin/sh
# Waits three seconds for a lease, and then goes on asking in the background. The agent calls it
# again when a checkpoint starts on another network.
killall -q udhcpc
exec udhcpc -b -t 3 -T 1 -V '' -O mtu -s /bin/take-lease >/dev/null 2>&1
