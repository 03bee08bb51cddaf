# shellcheck shell=sh
# Runs once in each host. Afterwards:
#   /var/tmp   is the disk that the scanner searches, and /dev/vdb is the swap, which is on
#   /images    is the experiment's images, on a disk with 4 KiB sectors
#   $STARTER   has the starter guest's kernel and initrd, and Debian's vmlinuz
#   tester     is an ordinary user in the group kvm; `as-tester COMMAND` logs in and runs it
#   load-modules [FOLDER] and unload-modules   do that with Lacuna's kernel modules
mkdir -p /lab/bin /images
for program in lacuna lacuna-monitor lacuna-desktop; do
    cp "$STATE/release/$program" /lab/bin/
done
mount /dev/vdc /images
mkswap -q /dev/vdb
swapon /dev/vdb
mkdir -p /lib/modules
mount --bind "$STATE/root/lib/modules" /lib/modules
mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup

# The real host's /var/tmp may hold these, so it is covered last.
name=$(basename "$(readlink "$STATE/starter")")
guest=/emulated/scratch/cache/lacuna/$name
mkdir -p "$guest"
cp -r "$STATE/starter/modules" "$STATE/starter/kernel" "$STATE/starter/initrd" "$STATE/debian/vmlinuz" "$guest/"
chmod -R go+rX /emulated/scratch/cache
mount --bind /emulated/scratch /var/tmp
chmod 1777 /var/tmp
ln -s "$XDG_CACHE_HOME/lacuna/$name" "$STARTER"

sed -i '/^kvm:/d; /^tester:/d' /etc/group /etc/passwd
printf '%s\n' 'kvm:x:4241:tester' 'tester:x:4242:' >>/etc/group
echo 'tester:*:4242:4242::/lab/home:/bin/sh' >>/etc/passwd
install -d -o tester /lab/home
# The real host's may print a greeting.
[ ! -d /etc/profile.d ] || mount -t tmpfs -o mode=755 tmpfs /etc/profile.d
chgrp kvm /dev/kvm /dev/udmabuf
chmod 660 /dev/kvm /dev/udmabuf
cat >/lab/bin/as-tester <<'END'
#!/bin/sh
exec runuser -l -w XDG_CACHE_HOME,STARTER tester -c "PATH=/lab/bin:\$PATH; ulimit -l 8192; exec $*"
END
cat >/lab/bin/load-modules <<'END'
#!/bin/sh -e
/emulated/busybox modprobe aesni-intel
for module in core swap; do
    /emulated/busybox insmod "${1:-$STATE/lacuna}/lacuna_$module.ko"
done
chgrp kvm /dev/lacuna
chmod 660 /dev/lacuna
END
printf '#!/bin/sh\nexec /emulated/busybox rmmod lacuna_swap lacuna_core\n' >/lab/bin/unload-modules
chmod 755 /lab/bin/*
sync
