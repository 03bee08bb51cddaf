//! After an upgrade of the packages, what the last release has stored still starts a session, and its documented commands work.

use std::collections::BTreeSet;
use std::path::Path;

use lacuna_lab::{Lab, Plan, Process, SharedLab, native_sh, release_folder, workspace};
use serde_json::Value;

const RELEASE: &str = "01fe3d456bc00bb93decc07358b290bd09005807";
const SMALL: &str = "--net none --memory 192 --cpus 1";

static LAB: SharedLab =
    SharedLab::new(Plan { memory_mib: 2560, make_images: upgrade, ..Plan::named("upgrade") });

/// Builds the release from git's history, and has it build its guests, which hold its agent.
fn upgrade(images: &Path) {
    let script = format!(
        r#"source='{build}'; mkdir -p "$source" old-cache/lacuna
        git -C '{workspace}' archive {RELEASE} | tar -xC "$source"
        (cd "$source" && '{cargo}' build -q --release --locked --target-dir target -p lacuna)
        "$source/scripts/make-deb" "$source/target/release" packages/old
        "$TESTS/../scripts/make-deb" '{programs}' packages/new
        "$TESTS/images/upgraded" packages/old packages/new "$PWD"; rm -r packages
        for guest in minimal desktop; do
            built=$(XDG_CACHE_HOME=$source/cache old/lacuna image build $guest)
            [ -d "$built" ] || built=$(dirname "$built")
            cp -r "$built" old-cache/lacuna/
        done
        qemu-img create -qf qcow2 os.qcow2 64M
        chmod -R go+rX ."#,
        build = release_folder().with_file_name("last-release").display(),
        programs = release_folder().display(),
        workspace = workspace().display(),
        cargo = env!("CARGO"),
    );
    native_sh(images, &script);
}

/// A script in which the user runs `lacuna` of before the upgrade, `old`, or of after it, `new`. Only `old` has the old guests.
fn lacuna(age: &str, arguments: &str) -> String {
    let cache = if age == "old" { "/images/old-cache" } else { "$XDG_CACHE_HOME" };
    // On the image's own disk, a checkpoint links to it and needs no copy.
    format!(
        r#"install -d -o tester /images/data; chown -R tester /images/old-cache
        as-tester "env PATH=/images/{age}:\$PATH XDG_CACHE_HOME={cache} XDG_DATA_HOME=/images/data {arguments}""#
    )
}

fn new(arguments: &str) -> String {
    lacuna("new", &format!("lacuna {arguments}"))
}

fn store(lab: &Lab, name: &str, options: &str) {
    lab.sh(&lacuna("old", &format!("lacuna checkpoint create {name} {options}")));
}

/// Starts a checkpoint whose own shell is on its screen. Returns its terminal, and a shell of its agent's.
fn enter<'a>(lab: &'a Lab, name: &str) -> [Process<'a>; 2] {
    let run = format!("script -qec 'lacuna run --net none --from {name}' /dev/null");
    let mut terminal = lab.spawn(&lacuna("new", &run));
    terminal.expect("not sealed");
    lab.sh(&format!("until {{ {}; }} | grep -q MiB; do sleep 1; done", new("list")));
    let mut shell = lab.spawn(&new("shell -- sh"));
    shell.enter_shell();
    assert_eq!(shell.ask("grep -c close-windows $(which lacuna-agent) || :"), "0");
    lab.sh("echo sent >/lab/home/letter");
    lab.sh(&new("send letter"));
    assert_eq!(shell.ask("cat ~/Imported/letter"), "sent");
    [terminal, shell]
}

#[test]
fn the_starter_guest_with_a_screen_a_sound_card_and_the_old_agent_goes_on() {
    LAB.with(|lab| {
        store(lab, "starter", &format!("{SMALL} --display window --audio out"));
        let [mut terminal, mut shell] = enter(lab, "starter");
        shell.ask("grep -q 0x0019 /sys/bus/virtio/devices/*/device");
        shell.ask("head -c 400000 /dev/urandom >/dev/fb0; sleep 2; ! dmesg | grep -e ERROR -e 'Call Trace'");
        shell.ask("echo kept >Host/note");
        terminal.expect("q: no to all] ");
        terminal.send("y\r");
        terminal.expect("saved 1 change");
        assert_eq!(lab.sh("cat /lab/home/note"), "kept");
        shell.send("poweroff -f\n");
        assert_eq!(terminal.wait(), 0);
    });
}

#[test]
fn the_desktop_guest_goes_on_though_its_image_has_left_the_cache() {
    LAB.with(|lab| {
        store(lab, "desk", "--desktop --net none --memory 768 --cpus 1");
        lab.sh("rm -r /images/old-cache/lacuna/desktop-*");
        let [mut terminal, mut shell] = enter(lab, "desk");
        shell.ask("pidof Xorg openbox; firefox-esr --version");
        lab.sh(&new("stop"));
        assert_eq!(terminal.wait(), 0);
    });
}

#[test]
fn exec_runs_a_program_from_its_old_checkpoint() {
    LAB.with(|lab| {
        store(lab, "programs", &format!("--exec {SMALL}"));
        for choice in ["--from programs", SMALL] {
            let ended = lab.try_sh(&new(&format!("exec {choice} -- sh -c 'id -un; exit 7'")));
            assert_eq!((ended.status, &*ended.output), (7, "tester\n"), "{ended:?}");
        }
    });
}

#[test]
fn a_profile_keeps_its_consent_and_a_primary_goes_on() {
    LAB.with(|lab| {
        lab.sh(r#"cd /lab/home; mkdir -p papers; echo shared >papers/note
            printf '%s\n' 'version = 1' 'memory = "192m"' 'net = "none"' 'disk = ["/images/os.qcow2"]' 'share = "~/papers"' \
                'require = "memory=scrubbed"' 'cmdline = "run=\"cat /share/note; cat /sys/block/vda/size\""' >work.toml"#);
        let run = "script -qec 'lacuna run work.toml' /dev/null";
        for age in ["old", "new"] {
            let mut terminal = lab.spawn(&lacuna(age, run));
            if age == "old" {
                terminal.expect("always");
                terminal.send("a\r");
            }
            terminal.expect("shared");
            terminal.expect("131072");
            assert_eq!(terminal.wait(), 0);
        }

        let mut primary = lab.spawn(&lacuna("old", &format!("lacuna primary {SMALL}")));
        primary.enter_guest();
        primary.ask("until lacuna-agent private list 2>/dev/null; do sleep 0.2; done; echo draft >/tmp/work");
        store(lab, "work", "--of");
        primary.power_off();
        let mut primary = lab.spawn(&new("primary --net none --from work --times"));
        primary.ask("until lacuna-agent private list 2>/dev/null; do sleep 0.2; done");
        primary.ask("lacuna-agent private run grep -q draft /tmp/work");
        primary.send("poweroff -f\n");
        assert_eq!(primary.wait(), 0);
    });
}

/// The path of each field, with the kind of its value.
fn fields(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(fields).collect(),
        Value::Object(map) => (map.iter())
            .flat_map(|(key, it)| fields(it).into_iter().map(move |rest| format!("{key}.{rest}")))
            .collect(),
        Value::Null => BTreeSet::new(),
        Value::Bool(_) => ["bool".into()].into(),
        Value::Number(_) => ["number".into()].into(),
        Value::String(_) => ["string".into()].into(),
    }
}

#[test]
fn the_json_of_each_command_only_gains_fields() {
    LAB.with(|lab| {
        store(lab, "listed", SMALL);
        lab.sh("cd /lab/home; ssh-keygen -qt ed25519 -N '' -f key; chown tester key");
        let [before, after] = ["old", "new"].map(|age| {
            let run = format!("lacuna exec {SMALL} --no-checkpoint --token key -- sh");
            let mut session = lab.spawn(&lacuna(age, &run));
            session.enter_shell();
            session.ask("ssh-add -L >/tmp/key.pub; ssh-add -T /tmp/key.pub");
            let answers = ["doctor", "list", "checkpoint list", "token log"].map(|command| {
                let json = lab.sh(&lacuna(age, &format!("lacuna {command} --json")));
                fields(&serde_json::from_str(&json).unwrap())
            });
            lab.sh(&lacuna(age, "lacuna stop --all"));
            assert_eq!(session.wait(), 137);
            answers
        });
        for (before, after) in before.iter().zip(&after) {
            assert!(!before.is_empty() && before.is_subset(after), "{before:?} {after:?}");
        }
    });
}

/// Other suites have the hardware, the network or the desktop for these commands. Here each must be understood, and fail only for what it lacks.
const LACKING: [(&str, &str); 14] = [
    ("doctor --net bridge:eth0", "eth0"),
    ("run /images/os.qcow2 --usb 1050:0407", "1050:0407"),
    ("run /images/os.qcow2 --net none --vfio 05:00.0", "05:00.0"),
    ("run /images/os.qcow2 --net wireguard:vpn.conf", "vpn.conf"),
    ("run /images/os.qcow2 --net bridge:eth0 --require network=sealed", "eth0"),
    ("run live.iso --net-only --net-allow 203.0.113.0/24 --net-dns 192.0.2.53", "live.iso"),
    ("run cloud.qcow2 --cloud-init login.yaml --disk-size 20G --display none", "No such file"),
    ("run live.iso --input usb --require memory=scrubbed --require disk=scrubbed", "keyboard"),
    ("run --net none --token signing.pem --token-ask", "a terminal to ask on"),
    ("open letter.pdf", "needs a desktop"),
    ("send --to 5f3a9c01 /etc/passwd", "5f3a9c01"),
    ("switch", "session"),
    ("vfio prepare --switch 05:00.0", "root is needed"),
    ("vfio release 05:00.0", "root is needed"),
];

#[test]
fn the_other_commands_of_the_releases_docs_work() {
    LAB.with(|lab| {
        lab.sh("echo odd >/lab/home/odd.txt");
        let shown = [
            ("doctor --net nat".into(), "network"),
            ("doctor /images/os.qcow2".into(), "disk"),
            ("image build minimal".into(), "minimal-"),
            (r#"run --net none --display none --cmdline 'run=\"uname -s\"'"#.into(), "Linux"),
            (
                format!(
                    "exec {SMALL} --hide-home --import odd.txt -- cat ~tester/Imported/odd.txt"
                ),
                "odd",
            ),
            (format!("exec {SMALL} -- uniq -c <odd.txt"), "1 odd"),
        ];
        let mut faults = Vec::new();
        let mut check = |arguments: &str, status: u8, text: &str| {
            let ended = lab.try_sh(&new(arguments));
            let said = if status == 0 { &ended.output } else { &ended.errors };
            if ended.status != status || !said.contains(text) {
                faults.push(format!("{arguments}: {ended:?}"));
            }
        };
        shown.iter().for_each(|(arguments, text)| check(arguments, 0, text));
        LACKING.iter().for_each(|(arguments, cause)| check(arguments, 1, cause));
        lab.sh(&lacuna("old", "lacuna launcher install"));
        store(lab, "os", SMALL);
        for arguments in [
            "launcher install",
            "launcher remove",
            "checkpoint list",
            "checkpoint delete os",
            "list",
        ] {
            check(arguments, 0, "");
        }
        assert!(faults.is_empty(), "{faults:#?}");
        assert_eq!(lab.sh("find /images/data -name '*.desktop' -o -name 'os.*'"), "");
    });
}
