# shellcheck shell=sh
# Downloads from Debian's archive on any host, without root. apt gets a state of its own, and trusts only
# keyring.gpg: Debian's public archive keys. Lists and packages stay in $DOWNLOADS, so that a build resumes.

RELEASE=bookworm
MAIN_ARCHIVE=http://deb.debian.org/debian
SECURITY_ARCHIVE=http://deb.debian.org/debian-security
MIRROR_ADVICE='check the network, or name another mirror in ~/.config/lacuna/guests.toml'

# hosts_mirror LABEL: where the host's apt gets that archive of Debian's, if it does. Ubuntu's has another origin.
hosts_mirror() {
    # shellcheck disable=SC2016 # This is apt's field.
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" 'Identifier: Packages' \
        'Component: main' 2>/dev/null | grep -v -e '^cdrom:' -e '^file:' | head -n 1
}

choose_mirrors() {
    : "${MIRROR:=$(hosts_mirror Debian)}" "${SECURITY_MIRROR:=$(hosts_mirror Debian-Security)}"
    : "${MIRROR:=$MAIN_ARCHIVE}" "${SECURITY_MIRROR:=$SECURITY_ARCHIVE}"
}

# sources MIRROR SECURITY-MIRROR KEYRING
sources() {
    printf 'deb [signed-by=%s] %s %s main\n' "$3" "$1" $RELEASE "$3" "$1" $RELEASE-updates "$3" "$2" $RELEASE-security
}

# Of the host's settings, only those for reaching a mirror count. Its pins, hooks and architectures do not.
configure_apt() {
    {
        apt-config dump Acquire::http Acquire::https Acquire::tor Acquire::ForceIPv4 Acquire::ForceIPv6 \
            Acquire::Check-Date Acquire::Check-Valid-Until
        cat <<END
Dir::Etc::Main "/dev/null";
Dir::Etc::Parts "$apt/empty";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "$apt/empty";
Dir::Etc::SourceList "$apt/sources.list";
Dir::Etc::SourceParts "$apt/empty";
Dir::State "$apt/empty";
Dir::State::Lists "$apt/downloads/lists";
Dir::State::Status "$apt/status";
Dir::Cache "$apt";
Dir::Log "$apt";
APT::Architecture "amd64";
APT::Architectures "amd64";
APT::Cmd::Pattern-Only "true";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
Debug::NoLocking "true";
END
    } >"$apt/config.new"
    cat "$apt/config.new" >>"$apt/config"
    export APT_CONFIG="$apt/config"
}

# Sets up apt in $work, and reads the package lists. The file "date" gets the time at which they were current.
open_archive() {
    # It is private, since a mirror's or a proxy's address can hold a password.
    apt=${work:?}/apt
    mkdir -m 700 "$apt"
    mkdir -p "$apt/empty" "$apt/archives/partial" "$DOWNLOADS/lists/partial"
    ln -s "$DOWNLOADS" "$apt/downloads"
    cp "$RECIPE/keyring.gpg" "$apt/"
    : >"$apt/status"
    choose_mirrors
    if ! command -v apt-get >/dev/null || ! command -v dpkg-deb >/dev/null; then
        # shellcheck source=guest-image/debian/bootstrap.sh
        . "$RECIPE/bootstrap.sh"
        use_debians_apt
    fi
    configure_apt
    sources "$MIRROR" "$SECURITY_MIRROR" "$apt/keyring.gpg" >"$apt/sources.list"

    step "reading Debian's package lists"
    if apt-get -qq update 2>"$apt/errors"; then
        date +%s >"$DOWNLOADS/date"
    elif [ -z "${REFRESH:-}" ] && [ -s "$DOWNLOADS/date" ]; then
        step "the mirror gives no new lists, so the packages are those that were downloaded before"
    elif grep -q -e 'not signed' -e 'signature' "$apt/errors"; then
        fail "the mirror's package lists lack Debian's signature; $MIRROR_ADVICE. apt said: $(grep -m 1 '^E:' "$apt/errors")"
    else
        fail "cannot get the package lists of Debian $RELEASE; $MIRROR_ADVICE. apt said: $(grep -m 1 '^E:' "$apt/errors")"
    fi
    cp "$DOWNLOADS/date" date
}

# with_dependencies PACKAGE...: the packages of a system that has these.
with_dependencies() {
    apt-get -qq --simulate install '?essential' apt "$@" >"$apt/plan" 2>&1 ||
        fail "Debian $RELEASE cannot install these packages: $(grep -e '^E:' -e ' : ' "$apt/plan")"
    sed -n 's/^Inst \([^ ]*\).*/\1/p' "$apt/plan"
}

# download FOLDER PACKAGE...: afterwards that folder of $DOWNLOADS holds just these, with the sums of the signed lists.
download() (
    folder=$DOWNLOADS/$1
    shift
    (cd "$apt/empty" && apt-get download --print-uris "$@") >"$apt/wanted"
    total=$(awk '{ bytes += $3 } END { printf "%.0f", bytes }' "$apt/wanted")
    sed 's/^[^ ]* \([^ ]*\) .*SHA256:/\1 /' "$apt/wanted" | awk '{ print $2 "  " $1 }' >"$apt/sums"
    mkdir -p "$folder"
    cd "$folder" || exit
    # apt takes a file of the right size as whole, which after a power cut it may not be.
    sha256sum -c "$apt/sums" 2>/dev/null | sed -n 's/: OK$//p' >"$apt/whole"
    find . -type f -printf '%f\n' | grep -vxFf "$apt/whole" | xargs -r rm -f --
    { apt-get -qq -o APT::Status-Fd=3 download "$@" 3>&1 >"$apt/errors" 2>&1 || : >"$apt/failed"; } |
        while read -r _; do
            progress download "$(find . -type f -printf '%s\n' | awk '{ all += $1 } END { printf "%.0f", all }')" "$total"
        done
    [ ! -e "$apt/failed" ] ||
        fail "the download broke off, and the next try goes on from there; $MIRROR_ADVICE. apt said: $(grep -m 1 '^E:' "$apt/errors")"
)

# unpack FOLDER ROOT: the files of the packages in that folder of $DOWNLOADS.
unpack() {
    for package in "$DOWNLOADS/$1"/*.deb; do
        dpkg-deb -x "$package" "$2"
    done
}
