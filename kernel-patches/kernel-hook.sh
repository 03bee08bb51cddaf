#!/bin/sh
# Debian runs this with a kernel's release, when it has installed that kernel or its headers. It has DKMS build
# Lacuna's modules. DKMS's own hook would fail the whole upgrade where they cannot be built, and this never does.
release=${1:-}
headers=/lib/modules/$release/build
[ -d "$headers/include" ] && [ ! -e /etc/dkms/no-autoinstall ] && command -v dkms >/dev/null || exit 0
# The standard streams can be debconf's.
exec </dev/null >&2

for tree in /usr/src/lacuna-*; do
    grep -qsx PACKAGE_NAME=lacuna "$tree/dkms.conf" || continue
    module=lacuna/${tree#/usr/src/lacuna-}
    built=/var/lib/dkms/$module/$release
    # A kernel can be replaced by another of the same name.
    if [ -d "$built" ] && [ -n "$(find "$headers/Module.symvers" -cnewer "$built")" ]; then
        dkms remove "$module" -k "$release"
    fi
    ! dkms status "$module" -k "$release" | grep -q ': installed' || continue
    known=$(sed -n "s/^BUILD_EXCLUSIVE_KERNEL='\(.*\)'$/\1/p" "$tree/dkms.conf")
    if ! echo "$release" | grep -qE "$known" || ! dkms install "$module" -k "$release"; then
        echo "lacuna: Linux $release gets no Lacuna modules. Sessions will work there, but will not be sealed"
    fi
done
exit 0
