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

# build_modules SOURCE WORK [MAKE-OPTION...]: compiles a folder that has a Kbuild into WORK/modules,
# without warnings.
build_modules() (
    source=$1 work=$2
    shift 2
    rm -rf "$work/modules"
    cp -r "$source" "$work/modules"
    tree=$work/headers/src/linux-headers-$(cat "$DEBIAN/release")
    if [ ! -d "$tree" ]; then
        cp -a "$DEBIAN/headers" "$work/"
        # The headers' makefile names the place where Debian would install them.
        sed -i "s|\([ =]\)/usr/src/|\1$work/headers/src/|" "$tree/Makefile"
    fi
    make -s -j "$(nproc)" -C "$tree" M="$work/modules" W=1 KCFLAGS=-Werror CONFIG_DEBUG_INFO_BTF_MODULES= \
        "$@" modules >"$work/log" 2>&1 || fail "the modules did not compile: $(cat "$work/log")"
)
