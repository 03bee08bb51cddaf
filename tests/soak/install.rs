use lacuna_lab::{native_sh, workspace};

/// It installs the last commit, and not the working tree.
#[test]
fn an_installed_copy_needs_no_checkout_no_home_and_no_root() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let output = native_sh(
        folder.path(),
        &format!(
            r#"chmod 755 .
            git clone -q '{}' lacuna-under-test
            '{}' install -q --locked --git "file://$PWD/lacuna-under-test" --root installed --target-dir build lacuna
            rm -rf lacuna-under-test build "${{CARGO_HOME:-$HOME/.cargo}}"/git/*/lacuna-under-test-*
            mkdir -m 777 'a home'
            [ "$(id -u)" != 0 ] || ordinary='setpriv --reuid 65534 --regid 65534 --clear-groups'
            lacuna() {{ $ordinary env -i HOME="$PWD/a home" PATH="$PWD/installed/bin:/usr/bin:/bin" lacuna "$@"; }}
            lacuna image build minimal
            echo 'echo $((6 * 7))=; poweroff' | lacuna run --net none --emulate"#,
            workspace().display(),
            env!("CARGO"),
        ),
    );
    assert!(output.contains("a home/.cache/lacuna/minimal-") && output.contains("42="), "{output}");
}
