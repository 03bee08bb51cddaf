//! What the last release has stored still starts a session.

use std::path::Path;

use lacuna_lab::saved::lacuna;
use lacuna_lab::{Plan, SharedLab, native_sh, release_folder, workspace};

const RELEASE: &str = "01fe3d456bc00bb93decc07358b290bd09005807";

/// Builds the release from git's history, and has it build its starter guest, which holds its agent.
fn build_release(images: &Path) {
    let script = format!(
        r#"source='{build}'; mkdir -p "$source" old/cache/lacuna
        git -C '{workspace}' archive {RELEASE} | tar -xC "$source"
        (cd "$source" && '{cargo}' build -q --release --locked --target-dir target -p lacuna)
        for program in lacuna lacuna-monitor lacuna-desktop; do cp "$source/target/release/$program" old/; done
        cp -r "$(XDG_CACHE_HOME=$source/cache old/lacuna image build minimal)" old/cache/lacuna/
        chmod -R go+rX old"#,
        build = release_folder().with_file_name("last-release").display(),
        workspace = workspace().display(),
        cargo = env!("CARGO"),
    );
    native_sh(images, &script);
}

#[test]
fn a_version_1_checkpoint_with_a_screen_a_sound_card_and_the_old_agent_starts_a_session() {
    SharedLab::new(Plan { make_images: build_release, ..Plan::named("upgrade") }).with(|lab| {
        lab.sh("as-tester 'env XDG_CACHE_HOME=/images/old/cache XDG_DATA_HOME=/var/tmp/data /images/old/lacuna \
            checkpoint create old --net none --memory 192 --cpus 1 --display window --audio out'");
        let run = "env XDG_DATA_HOME=/var/tmp/data lacuna run --net none --from old";
        let mut terminal = lab.spawn(&format!(r#"as-tester "script -qec '{run}' /dev/null""#));
        terminal.expect("not sealed");
        lab.sh(&format!("until {{ {}; }} | grep -q MiB; do sleep 1; done", lacuna("list")));
        // The guest's own shell is on its screen.
        let mut shell = lab.spawn(&lacuna("shell -- sh"));
        shell.enter_shell();

        assert_eq!(shell.ask("grep -c close-windows $(which lacuna-agent) || :"), "0");
        shell.ask("grep -q 0x0019 /sys/bus/virtio/devices/*/device");
        shell.ask("head -c 400000 /dev/urandom >/dev/fb0; sleep 2; ! dmesg | grep -e ERROR -e 'Call Trace'");

        lab.sh("echo sent >/lab/home/letter");
        lab.sh(&lacuna("send letter"));
        assert_eq!(shell.ask("cat Imported/letter"), "sent");
        shell.ask("echo kept >Host/note");
        terminal.expect("q: no to all] ");
        terminal.send("y\r");
        terminal.expect("saved 1 change");
        assert_eq!(lab.sh("cat /lab/home/note"), "kept");
        shell.send("poweroff -f\n");
        assert_eq!(terminal.wait(), 0);
    });
}
