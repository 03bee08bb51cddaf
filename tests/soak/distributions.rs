//! Builds the guests on hosts that imitate other distributions, by hiding what those lack.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::{DEBIAN, DESKTOP};
use lacuna_lab::desk::{Desk, output};
use lacuna_lab::x11::X11;
use lacuna_lab::{native_sh, release_folder};

/// Runs a script where the files that `lacks` names are gone.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn on_host_without(folder: &Path, lacks: &str, script: &str) -> String {
    let text = format!(
        r#"mkdir layers; mount -t tmpfs layers layers
        for top in usr etc; do
            mkdir layers/$top layers/$top-work
            mount -t overlay -o lowerdir=/$top,upperdir=layers/$top,workdir=layers/$top-work overlay /$top
        done
        rm -rf {lacks}
        PATH='{}':$PATH
        {script}"#,
        release_folder().display()
    );
    fs::write(folder.join("script"), text).unwrap();
    native_sh(folder, "unshare -m sh -e script")
}

const DEBIANS_OWN: &str = "/usr/bin/apt* /usr/bin/dpkg* /usr/bin/mmdebstrap /usr/lib/apt /usr/lib/*/libapt* \
    /usr/share/dpkg /usr/share/keyrings /etc/apt /etc/dpkg /etc/debian_version";

/// Defines `build`, which runs the desktop guest's recipe in `recipe/` for a small system, behind the command in its
/// arguments. `inside` then runs a command of debugfs on the result.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn small_build(lacuna: &str) -> String {
    format!(
        r#"echo systemd-sysv kmod fontconfig >recipe/packages; mkdir output debian; mount --bind '{}' debian; cd output
        build() {{
            RECIPE=$PWD/../recipe DOWNLOADS=$PWD/../downloads DEBIAN=$PWD/../debian LACUNA={lacuna} EMULATE=1 ADDED=hello \
                MIRROR= SECURITY_MIRROR= LC_ALL=C "$@" sh ../recipe/build.sh
        }}
        inside() {{
            [ -e raw ] || qemu-img convert desktop.qcow2 raw
            debugfs -R "$1" 'raw?offset=10485760' 2>/dev/null
        }}"#,
        DEBIAN.get().unwrap().display()
    )
}

#[test]
fn an_ordinary_user_builds_the_desktop_guest_and_a_cancelled_build_leaves_no_files() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    DESKTOP.unpack(&folder.path().join("recipe")).unwrap();
    let script = format!(
        r#"useradd builder; chown -R builder .; {}; chown builder .
        as_builder='setpriv --reuid builder --regid builder --clear-groups'
        left() {{ echo "left: [$(find /var/tmp -maxdepth 1 -name 'lacuna-build.*' -user builder)]"; }}
        build setsid -w sh -c 'echo "group $$"; exec "$@"' - $as_builder | while read -r word rest; do
            [ $word != group ] || group=$rest
            case $rest in 'install 95 '*) kill -TERM -$group && cat >/dev/null && break ;; esac
        done
        [ ! -e desktop.qcow2 ]; left; rm -r ./*
        build $as_builder >/dev/null; left
        for folder in / /home /usr /usr/bin /usr/lib /etc /etc/apt/apt.conf.d; do inside "ls -p $folder"; done"#,
        small_build("false")
    );
    let found = on_host_without(folder.path(), "", &script);
    assert!(found.starts_with("left: []\nleft: []\n"), "{found}");
    for entry in ["/040755/0/0/./", "/1000/1000/user/", "/104755/0/0/su/", "/102755/0/42/chage/"] {
        assert!(found.contains(entry), "{entry} in {found}");
    }
    for helper in ["decompress", "eatmydata", "ld.so.preload"] {
        assert!(!found.contains(helper), "{helper} in {found}");
    }
}

#[test]
fn a_host_with_neither_apt_nor_debians_compiler_builds_the_starter_guest_and_runs_it() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let script = r#"export XDG_CACHE_HOME="$PWD/a cache" XDG_CONFIG_HOME=$PWD
        for tool in gcc ld as ar nm objcopy objdump readelf; do cp --remove-destination $(realpath /usr/bin/$tool) /usr/bin/$tool; done
        rm /usr/bin/x86_64-linux-gnu-*
        echo 'echo $((6 * 7))=; poweroff -f' | lacuna run --emulate --net none --display none"#;
    assert!(on_host_without(folder.path(), DEBIANS_OWN, script).contains("42="));
}

/// The whole installation would take too long under emulation. So a stand-in for `lacuna exec` runs it on an overlay
/// with no network, and the next case has the real session.
#[test]
fn a_host_without_apt_installs_the_desktop_guest_with_downloaded_tools_and_no_network() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    DESKTOP.unpack(&folder.path().join("recipe")).unwrap();
    let stand_in = r#"#!/bin/sh -e
        while [ "$1" != -- ]; do shift; done; shift
        layers=${0%/*}; mkdir "$layers/upper" "$layers/work"
        exec unshare -mn sh -ec 'mount -t overlay -o "lowerdir=$WORK,upperdir=$0/upper,workdir=$0/work" overlay "$WORK"
            exec "$@"' "$layers" "$@""#;
    fs::write(folder.path().join("stand-in"), stand_in).unwrap();
    let script = format!(
        "chmod +x stand-in; {}; build >/dev/null; inside 'cat /etc/apt/sources.list'; inside 'stat /usr/bin/hello'; inside 'stat /home/user'",
        small_build("$PWD/../stand-in")
    );
    let found = on_host_without(folder.path(), DEBIANS_OWN, &script);
    for part in
        ["http://deb.debian.org/debian-security bookworm-security", "Type: regular", "User:  1000"]
    {
        assert!(found.contains(part), "{found}");
    }
}

#[test]
fn a_session_runs_those_tools_as_root_and_its_disk_comes_back() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    DESKTOP.unpack(&folder.path().join("recipe")).unwrap();
    let install = r#"set -e; cd "$1"; mkdir tree; mknod null c 1 3
        { id -u; mmdebstrap --version; unshare -m ls /sys/class/net; } >tree/said; : >null
        sh recipe/grub-disk tree 8 bios "$2""#;
    fs::write(folder.path().join("recipe/install.sh"), install).unwrap();
    let script =
        format!("{}; build >/dev/null; inside 'cat said'", small_build("$(command -v lacuna)"));
    let said = on_host_without(folder.path(), "/usr/bin/mmdebstrap", &script);
    assert!(said.starts_with("0\nmmdebstrap 1.") && said.ends_with("\nlo\n"), "{said}");
}

/// Fedora and Arch build libseat without that back end. Debian 12's own is too old to do without it.
#[test]
fn a_window_of_exec_opens_where_libseat_has_no_builtin_back_end() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    native_sh(
        folder.path(),
        r#""$TESTS/images/libseat" .; printf '#!/bin/sh\necho $LIBSEAT_BACKEND >/tmp/seat; LD_LIBRARY_PATH=%s exec /usr/bin/sway "$@"\n' "$PWD" >sway; chmod 755 . sway"#,
    );
    let desk = X11::start(folder.path());
    let mut lacuna = desk.lacuna();
    lacuna.args([
        "exec",
        "--emulate",
        "--net=none",
        "--audio=none",
        "--",
        "sh",
        "-c",
        "xwininfo -root; cat /tmp/seat",
    ]);
    let said = output(lacuna.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display())));
    assert!(said.contains("Width: 900") && said.ends_with("noop\n"), "{said}");
}
