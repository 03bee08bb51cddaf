#!/bin/sh
# The lab's first process when a test needs user sessions. It boots the real host's systemd, with
# none of that host's services but the bus, the journal and logind. $1 is the agent.
set -e
for folder in /etc/systemd /run /lib/systemd/*-generators /lib/systemd/system/*.wants; do
    [ ! -d "$folder" ] || mount -t tmpfs -o mode=755 tmpfs "$folder"
done
rm -f /etc/fstab /etc/machine-id /.dockerenv
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
cp "$1" /emulated/lacuna
mkdir /etc/systemd/system
cat >/etc/systemd/system/lab.service <<'END'
[Unit]
Wants=dbus.socket systemd-journald.service systemd-logind.service
After=systemd-logind.service

[Service]
ExecStart=/emulated/lacuna emulated-agent
END
exec /lib/systemd/systemd --unit=lab.service
