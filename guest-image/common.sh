# shellcheck shell=sh
# Shared by the recipes. Each runs in an empty folder, which becomes its result, with its own files
# in $RECIPE and the unpacked Debian packages in $DEBIAN.

step() {
    printf 'lacuna:   %s\n' "$1" >&2
}

fail() {
    printf 'lacuna: %s\n' "$1" >&2
    exit 1
}

# progress download|install DONE TOTAL: for the progress bar, in bytes or in packages.
progress() {
    echo "progress $*"
}

# Makes $work, which goes when the recipe ends. A user namespace may not be let into the home folder, whose path
# may also have spaces, and /tmp may be RAM.
make_work_folder() {
    work=$(mktemp -d /var/tmp/lacuna-build.XXXXXX)
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT PIPE TERM
    chmod 755 "$work"
}

busybox() {
    "$DEBIAN/busybox" "$@"
}

# add_module ROOT NAME: copies a kernel module and those that it needs, uncompressed.
add_module() (
    folder=$1/lib/modules/$(cat "$DEBIAN/release")
    mkdir -p "$folder"
    pattern=$(printf %s "$2" | sed 's/[-_]/[-_]/g')
    if grep -q "/$pattern\.ko" "$DEBIAN/modules/modules.builtin"; then
        return
    fi
    source=$(find "$DEBIAN/modules" -name "$pattern.ko.xz")
    [ -n "$source" ] || fail "Debian's kernel has no module $2"
    target=$folder/$(basename "$source" .xz)
    [ ! -e "$target" ] || return 0
    busybox unxz -c "$source" >"$target"
    for needed in $(busybox strings "$target" | sed -n 's/^depends=//p' | tr , ' '); do
        add_module "$1" "$needed"
    done
)

# make_root ROOT MODULE...: lays out busybox and the modules.
make_root() (
    root=$1
    shift
    mkdir -p "$root/bin" "$root/sbin" "$root/dev" "$root/proc" "$root/sys"
    cp "$DEBIAN/busybox" "$root/bin/"
    for applet in $(busybox --list); do
        [ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"
    done
    ln -s ../bin/busybox "$root/sbin/modprobe"
    for module; do
        add_module "$root" "$module"
    done
    mkdir -p "$root/lib/modules/$(cat "$DEBIAN/release")"
    cp "$DEBIAN/modules/modules.builtin" "$root/lib/modules/$(cat "$DEBIAN/release")/"
    busybox depmod -b "$root" "$(cat "$DEBIAN/release")"
)

# pack_initrd ROOT: turns the folder into the file "initrd".
pack_initrd() {
    chmod -R go+rX "$1"
    (cd "$1" && find . | busybox cpio -o -H newc -R 0:0) >initrd
    rm -r "$1"
}

# build_modules SOURCE WORK [MAKE-OPTION...]: compiles a folder that has a Kbuild into WORK/modules.
# With the kernel's own compiler, a warning is an error.
build_modules() (
    source=$1 place=$2
    shift 2
    rm -rf "$place/modules"
    cp -r "$source" "$place/modules"
    tree=$place/headers/src/linux-headers-$(cat "$DEBIAN/release")
    if [ ! -d "$tree" ]; then
        cp -a "$DEBIAN/headers" "$place/"
        # The headers' makefile names the place where Debian would install them.
        sed -i "s|\([ =]\)/usr/src/|\1$place/headers/src/|" "$tree/Makefile"
    fi
    # The headers name their compiler as Debian does, and another distribution may have only a newer one.
    own=$(sed -n 's/^CC = .*)\(gcc-[0-9]*\)$/x86_64-linux-gnu-\1/p' "$tree/.kernelvariables" 2>/dev/null || :)
    if command -v "${own:-gcc}" >/dev/null; then
        set -- W=1 KCFLAGS=-Werror "$@"
    else
        [ "$(gcc -dumpversion | cut -d . -f 1)" -ge "${own##*-}" ] ||
            fail "the modules need gcc ${own##*-} or later; install gcc-${own##*-}"
        set -- CC=gcc LD=ld AR=ar NM=nm OBJCOPY=objcopy OBJDUMP=objdump READELF=readelf "$@"
    fi
    make -s -j "$(nproc)" -C "$tree" M="$place/modules" CONFIG_DEBUG_INFO_BTF_MODULES= \
        "$@" modules >"$place/log" 2>&1 || fail "the modules did not compile: $(cat "$place/log")"
)
