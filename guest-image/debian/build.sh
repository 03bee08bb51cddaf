#!/bin/sh
# Downloads Debian's stock kernel, its headers and busybox, from the mirror that the host's apt uses.
# It needs no root: apt keeps its state in this folder, and checks signatures as usual.
set -eu
# shellcheck source=guest-image/common.sh
. "$RECIPE/common.sh"

# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if ! command -v apt-get >/dev/null || [ ! -e "$keyring" ]; then
    fail "building a guest needs Debian's apt; elsewhere, run an image of your own"
fi

mkdir -p apt/lists/partial apt/cache/archives/partial apt/debs
: >apt/status
cat >apt/config <<'END'
#clear APT::Update;
Dir::State::Lists "./apt/lists";
Dir::State::Status "./apt/status";
Dir::Cache "./apt/cache";
Debug::NoLocking "true";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Sandbox::User "root";
END
private() {
    tool=$1
    shift
    "$tool" -c apt/config "$@"
}

step "reading Debian's package lists"
# Sources of other origins may fail, and are not used.
private apt-get -qq update 2>apt/errors || true
# shellcheck disable=SC2016 # These are apt's fields.
private apt-get indextargets --format '$(REPO_URI) $(CODENAME)' \
    'Origin: Debian' 'Identifier: Packages' 'Component: main' | sort -u >apt/archives
mirror=$(sed -n "s/ $release\$//p" apt/archives | head -n 1)
[ -n "$mirror" ] || fail "apt reaches no Debian mirror; check the network. It said: $(cat apt/errors)"

# Debian 12's own kernel is too old for the emulated host.
kernel_from=
if [ "$release" = bookworm ]; then
    echo "$mirror bookworm-backports" >>apt/archives
    kernel_from=/bookworm-backports
fi
sed "s|.*|deb [arch=amd64 signed-by=$keyring] & main|" apt/archives >apt/sources.list
cat >>apt/config <<'END'
Dir::Etc::SourceList "./apt/sources.list";
Dir::Etc::SourceParts "/dev/null";
END
private apt-get -qq update

# dependencies PACKAGE PATTERN
dependencies() {
    private apt-cache depends "$1" | sed -n "s/^ *|*Depends: \($2\)\$/\1/p"
}
image=$(dependencies "linux-image-amd64$kernel_from" 'linux-image-[0-9].*' | head -n 1)
version=${image#linux-image-}
[ -n "$version" ] || fail "the mirror has no kernel for $release"
echo "$version" >release

step "downloading Linux $version and busybox (about 120 MB)"
quiet=-qq
[ ! -t 2 ] || quiet=-q=0
# shellcheck disable=SC2046 # Package names have no spaces.
private apt-get "$quiet" download "$image" "linux-headers-$version" busybox-static zstd \
    $(dependencies "linux-headers-$version" 'linux-\(headers\|kbuild\)-.*') >&2
mv ./*.deb apt/debs/

step "unpacking"
for package in apt/debs/*.deb; do
    dpkg-deb -x "$package" unpacked
done
mv "$(find unpacked -type f -name busybox -path '*/bin/*')" busybox
mv "$(find unpacked -name modules.builtin -printf %h)" modules
mv "$(find unpacked -type f -name 'vmlinuz*')" vmlinuz

# An uncompressed kernel starts seconds sooner under emulation. The boot header says where it is.
field() {
    od -An -t "u$2" -j "$1" -N "$2" vmlinuz
}
payload=$((($(field 497 1) + 1) * 512 + $(field 584 4)))
tail -c "+$((payload + 1))" vmlinuz | head -c "$(($(field 588 4) - 4))" |
    unpacked/usr/bin/zstd -dq --long=31 >vmlinux

mv unpacked/usr headers
mv apt/archives archives
rm -r apt unpacked headers/bin headers/share
