# shellcheck shell=sh disable=SC2154 # archive.sh sets $apt.
# For a host that has no apt: fetches Debian's own, and runs it on Debian's libraries. Nothing is unpacked before
# its sum is found in a list whose sum Debian has signed.

# fetch URL FILE [SHA256]
fetch() {
    # On standard input, a password in the address stays out of the process list.
    printf 'url = "%s"\n' "$1" | curl -fsSL --retry 3 --max-filesize 100M -o "$2" -K - ||
        fail "cannot download Debian's ${1##*/}; $MIRROR_ADVICE"
    [ $# = 2 ] || [ "$(sha256sum <"$2")" = "$3  -" ] ||
        fail "the mirror's ${1##*/} is not the file that Debian has signed; $MIRROR_ADVICE"
}

# read_index MIRROR SUITE: a line for each package, with its name, version, sum, address and dependencies.
read_index() {
    fetch "${1%/}/dists/$2/InRelease" InRelease
    # gpgv also fails for a further signature by a key that it lacks, so its status lines decide.
    rm -f Release
    gpgv --keyring "$apt/keyring.gpg" --status-fd 3 --output Release InRelease 3>verdict 2>/dev/null || :
    if ! grep -q '^\[GNUPG:\] GOODSIG ' verdict || grep -q '^\[GNUPG:\] \(BADSIG\|ERROR\|NODATA\) ' verdict ||
        ! grep -qx "Codename: $2" Release; then
        fail "the mirror's package lists lack Debian's signature; $MIRROR_ADVICE"
    fi
    index=main/binary-amd64/Packages.xz
    fetch "${1%/}/dists/$2/$index" Packages.xz "$(awk -v name=$index '$3 == name && length($1) == 64 { print $1 }' Release)"
    xz -dc Packages.xz | BASE=${1%/} awk '
        /^(Package|Version|SHA256|Filename): / { field[$1] = $2 }
        /^(Pre-)?Depends: / { sub(/^[^ ]* /, ""); gsub(/ [(|][^,]*|,/, ""); needs = needs " " $0 }
        /^$/ { print field["Package:"], field["Version:"], field["SHA256:"], ENVIRON["BASE"] "/" field["Filename:"] needs; needs = "" }'
}

# From those lines, in the order of their versions: the sums and addresses of apt, dpkg and their libraries.
choose_packages() {
    awk '
        function add(name,    count, word, i) {
            if (name in added || !(name in newest)) return
            added[name]
            count = split(newest[name], word, " ")
            print word[3], word[4]
            for (i = 5; i <= count; i++) if (word[i] ~ /^z?lib/) add(word[i])
        }
        { newest[$1] = $0 }
        END { add("apt"); add("dpkg") }'
}

# A package is an ar archive, whose third member holds the files. A member's header has 60 bytes.
unpack_without_dpkg() {
    start=8
    for _ in debian-binary control.tar; do
        size=$(tail -c "+$((start + 49))" "$1" | head -c 10)
        start=$((start + 60 + size + size % 2))
    done
    size=$(tail -c "+$((start + 49))" "$1" | head -c 10)
    tail -c "+$((start + 61))" "$1" | head -c "$((size))" | tar -xJ -C "$2"
}

fetch_debians_apt() (
    for tool in curl gpgv xz; do
        command -v $tool >/dev/null || fail "building a guest on a host without apt needs $tool; install it"
    done
    step "downloading Debian's apt"
    mkdir -p "$apt/bootstrap/root"
    cd "$apt/bootstrap" || exit
    read_index "$MIRROR" "$RELEASE" >packages
    read_index "$SECURITY_MIRROR" "$RELEASE-security" >>packages
    sort -k 2,2V packages | choose_packages >chosen
    while read -r sum address; do
        fetch "$address" package.deb "$sum"
        unpack_without_dpkg package.deb root
    done <chosen
    tar -cf "$1.new" root
    mv "$1.new" "$1"
)

# Puts apt and dpkg-deb on the PATH.
use_debians_apt() {
    kept=$DOWNLOADS/apt-$RELEASE.tar root=$apt/root
    if [ ! -e "$kept" ] || [ -n "${REFRESH:-}" ]; then
        fetch_debians_apt "$kept"
    fi
    tar -xf "$kept" -C "$apt"
    mkdir "$apt/bin" "$apt/methods"
    libraries=$root/lib/x86_64-linux-gnu:$root/usr/lib/x86_64-linux-gnu
    for program in "$root"/usr/bin/apt-cache "$root"/usr/bin/apt-config "$root"/usr/bin/apt-get \
        "$root"/usr/bin/dpkg-deb "$root"/usr/lib/apt/methods/*; do
        folder=${program%/*}
        printf '#!/bin/sh\nexec %s --inhibit-cache --library-path %s %s "$@"\n' \
            "$root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" "$libraries" "$program" |
            install -m 755 /dev/stdin "$apt/${folder##*/}/${program##*/}"
    done
    cat >"$apt/config" <<END
APT::System "Debian dpkg interface";
Dir::Etc::Parts "$apt/empty";
Dir::Bin::methods "$apt/methods";
Dir::Bin::apt-key "$root/usr/bin/apt-key";
Dir::dpkg::cputable "$root/usr/share/dpkg/cputable";
Dir::dpkg::tupletable "$root/usr/share/dpkg/tupletable";
END
    export APT_CONFIG="$apt/config" PATH="$apt/bin:$PATH"
}
