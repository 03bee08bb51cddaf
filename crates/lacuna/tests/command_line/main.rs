//! What `lacuna` refuses or reports without starting a guest. Each command runs with 2 GB of address
//! space, and with `--emulate` where it could otherwise reach the real `/dev/kvm`.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod advice;
mod images;
mod profiles;
mod tokens;

use std::process::Command;

use lacuna_testkit::native_sh;
use serde_json::Value;

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(script: &str) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        native_sh(folder.path(), script);
        Self(folder)
    }

    fn lacuna(&self, arguments: &str) -> (Option<i32>, String, String) {
        let script = format!("ulimit -v 2000000; exec \"$0\" {arguments}");
        let mut shell = Command::new("sh");
        let run = shell
            .args(["-c", &script, env!("CARGO_BIN_EXE_lacuna")])
            .current_dir(&self.0)
            .env("XDG_CONFIG_HOME", self.0.path())
            .env("XDG_DATA_HOME", self.0.path().join("data"))
            .env_remove("DISPLAY")
            .env_remove("WAYLAND_DISPLAY")
            .output()
            .unwrap();
        (
            run.status.code(),
            String::from_utf8(run.stdout).unwrap(),
            String::from_utf8(run.stderr).unwrap(),
        )
    }

    #[track_caller]
    fn refuses(&self, arguments: &str, phrases: &[&str]) {
        let (status, output, errors) = self.lacuna(arguments);
        assert!(matches!(status, Some(1 | 2)) && output.is_empty(), "{status:?} {output}{errors}");
        assert!(phrases.iter().all(|phrase| errors.contains(phrase)), "{errors}");
        assert!(!errors.contains('\x1b'));
    }

    #[track_caller]
    fn doctor(&self, arguments: &str) -> Value {
        let (status, output, errors) = self.lacuna(&format!("doctor --json {arguments}"));
        assert_eq!(status, Some(0), "{errors}");
        serde_json::from_str(&output).unwrap()
    }
}

#[test]
fn a_bad_image_is_named_with_its_cause() {
    let folder = Folder::with(
        r": >empty.img; mkdir folder; mkfifo pipe; truncate -s 1M blank.raw
        qemu-img create -qf qcow2 good 1G; qemu-io good -c 'write -q 0 1M'
        head -c 500000 good >cut.qcow2
        cp good huge.qcow2; printf '\377\377\377\377' | dd of=huge.qcow2 bs=1 seek=36 conv=notrunc
        cp good future.qcow2; printf '\200' | dd of=future.qcow2 bs=1 seek=72 conv=notrunc
        for format in qed vmdk; do qemu-img create -qf $format disk.$format 8M; done
        qemu-img create -qf qcow2 -u -b cut.qcow2 -F qcow2 on-cut 1G
        qemu-img create -qf qcow2 -u -b gone -F raw orphan 1G
        qemu-img create -qf qcow2 -u -b ping -F qcow2 pong 1G; qemu-img create -qf qcow2 -u -b pong -F qcow2 ping 1G",
    );
    let causes = [
        ("absent", "No such file"),
        ("empty.img", "empty"),
        ("folder", "a folder"),
        ("pipe", "a pipe"),
        ("blank.raw", "not bootable"),
        ("cut.qcow2", "truncated"),
        ("huge.qcow2", "damaged"),
        ("future.qcow2", "unknown feature"),
        ("disk.qed", "qemu-img convert"),
        ("disk.vmdk", "not bootable"),
        ("on-cut", "cut.qcow2 (a backing file of on-cut): the image is truncated"),
        ("orphan", "cannot find its backing file"),
        ("ping", "loop"),
    ];
    for (image, cause) in causes {
        folder.refuses(&format!("run --emulate --net none {image}"), &[image, cause]);
    }
}

#[test]
fn backing_paths_resolve_beside_the_file_that_names_them() {
    let folder = Folder::with(
        "mkdir -p vms/old; cd vms; truncate -s 1M base.img; cd old; qemu-img create -qf qcow2 -b ../base.img -F raw middle
        cd ..; qemu-img create -qf qcow2 -b old/middle -F qcow2 top; cd ..; ln -s vms/top link",
    );
    for image in ["vms/top", "link"] {
        assert_eq!(folder.doctor(image)["channels"][1]["channel"], "disk");
    }
}

#[test]
fn a_backing_file_outside_the_folder_is_refused_in_every_spelling_until_it_is_allowed() {
    let folder = Folder::with(
        r#"mkdir -p downloads/.keys downloads-2; truncate -s 1M diary downloads/.keys/key downloads-2/diary
        cd downloads; ln -s ../diary link
        overlay() { qemu-img create -qf qcow2 -u -b "$2" -F raw $1 1M; }
        overlay relative ../diary; overlay absolute "$PWD/../diary"; overlay linked link
        overlay sibling ../downloads-2/diary; overlay hidden .keys/key"#,
    );
    for image in ["relative", "absolute", "linked", "sibling", "hidden"] {
        folder.refuses(
            &format!("run --emulate --net none downloads/{image}"),
            &[image, "--allow-backing"],
        );
        folder.doctor(&format!("downloads/{image} --allow-backing ."));
    }
    folder.doctor("downloads/linked --allow-backing diary");
    folder
        .refuses("doctor downloads/sibling --allow-backing diary", &["outside the image's folder"]);
}

#[test]
fn a_backing_file_beside_the_image_is_taken_only_if_it_is_a_disk_image_and_is_then_named() {
    let folder = Folder::with(
        r"echo '%PDF-1.7' >tax.pdf; ln -s tax.pdf link.img; truncate -s 1M blank BLANK.IMG ext4 table
        /sbin/mke2fs -q -t ext4 -O ^has_journal ext4; qemu-img create -qf qcow2 nested 1M
        printf '\125\252' | dd of=table bs=1 seek=510 conv=notrunc status=none; head -c 999 table >chance
        for it in *; do qemu-img create -qf qcow2 -u -F raw -b $it on-$it 128K; done
        qemu-img create -qf qcow2 -u -F qcow2 -b on-tax.pdf deep 128K",
    );
    let run = "run --emulate --net none --require memory=sealed";
    for image in ["on-tax.pdf", "on-link.img", "on-blank", "on-chance", "deep"] {
        for way in ["", "--disk", "--cdrom"] {
            folder.refuses(&format!("{run} {way} {image}"), &["no disk image", "--allow-backing"]);
        }
    }
    for (options, backing) in [
        ("on-BLANK.IMG", "/BLANK.IMG"),
        ("on-ext4", "/ext4"),
        ("on-table", "/table"),
        ("on-nested", "/nested"),
        ("on-tax.pdf --allow-backing tax.pdf", "/tax.pdf"),
    ] {
        let said = ["also reads its backing file /", backing, "memory is exposed"];
        folder.refuses(&format!("{run} {options}"), &said);
    }
}

#[test]
fn an_image_or_a_backing_file_that_qemu_is_writing_is_refused_and_one_that_it_reads_is_not() {
    let folder = Folder::with(
        "qemu-img create -qf qcow2 base 1M; qemu-img create -qf qcow2 -b base -F qcow2 top",
    );
    for (options, phrase) in [("-r", "memory is exposed"), ("", "base is being written by")] {
        let mut shell = lacuna_testkit::apart(folder.0.path(), "sh");
        let mut qemu = lacuna_testkit::native_spawn(
            shell.args(["-c", &format!("exec qemu-io {options} base")]),
        );
        qemu.expect("qemu-io>");
        for image in ["base", "top"] {
            let run = format!("run --emulate --net none --require memory=sealed {image}");
            folder.refuses(&run, &[phrase]);
        }
        qemu.send("quit\n");
        assert_eq!(qemu.wait(), 0);
    }
}

#[test]
fn a_name_from_an_image_stays_text() {
    let folder = Folder::with(
        r#"qemu-img create -qf qcow2 -u -b "$(printf '\033]0;x\007\nlacuna: ok')" -F raw image 1M"#,
    );
    folder.refuses("run --emulate --net none image", &[r"\u{1b}]0;x\u{7}\nlacuna: ok"]);
}

#[test]
fn a_usage_error_on_a_terminal_spells_out_a_names_controls() {
    let folder = Folder::with(
        r#"for start in '' --; do touch -- "$start$(printf '\033]52;c;eA==\007\302\233\nerror: x').pdf"; done"#,
    );
    for arguments in ["list ./*", "open --*", "run --cpus ./*", "run --require ./*", "./*"] {
        let command = format!("{} {arguments}", env!("CARGO_BIN_EXE_lacuna"));
        let mut script = lacuna_testkit::apart(folder.0.path(), "script");
        script.env("TERM", "xterm").env_remove("NO_COLOR");
        let run = script.args(["-qec", &command, "/dev/null"]).output().unwrap();
        let shown = String::from_utf8(run.stdout).unwrap();
        assert_eq!(run.status.code(), Some(2), "{shown}");
        assert!(shown.contains(r"\u{1b}]52;c;eA"), "{shown:?}");
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}']), "{shown:?}");
        assert!(!shown.contains("\nerror: x"), "{shown:?}");
    }
}

#[test]
fn a_repeated_option_adds_or_is_refused() {
    let folder = Folder::with("mkdir a");
    for command in ["run", "open a", "exec", "primary", "checkpoint create a"] {
        for options in ["--memory 1G --memory 2G", "--net none --net none"] {
            folder.refuses(&format!("{command} --emulate {options}"), &["multiple times"]);
        }
    }
    for shares in ["--share typo --share a", "--share a --share typo"] {
        folder.refuses(&format!("run --emulate --emulate --net none {shares}"), &["--share typo"]);
    }
}

#[test]
fn options_that_cannot_work_are_refused_before_anything_starts() {
    let folder = Folder::with("truncate -s 1M image; truncate -s 1G big");
    let causes = [
        ("--memory 900T", "more than this host has"),
        ("--memory 2", "a bare number is MiB"),
        ("--memory lots", "such as 512M"),
        ("--cpus 0", "1..=64"),
        ("--display window", "neither WAYLAND_DISPLAY nor DISPLAY is set"),
        ("--input window", "needs --display window"),
        ("--audio loud", "none, out, duplex"),
        ("--initrd image", "--kernel"),
        ("--firmware uefi", "needs an image"),
        ("image --cmdline quiet", "needs --kernel"),
        ("--kernel absent", "cannot open absent"),
        ("image --scratch absent", "--scratch needs a folder"),
        ("--cdrom absent", "cannot open absent"),
        (&"--disk image ".repeat(9), "at most 8 disks"),
        ("--disk big --disk-size 20", "less than the disk already has (1 GiB)"),
        ("--disk-size 65T", "to 64 TiB"),
        ("--cloud-init image", "image: cloud-init cannot use it"),
        ("--desktop image", "an image itself"),
        ("--usb 046d", "such as 1050:0407"),
        ("--vfio eth0", "such as 03:10.0"),
        ("--input usb --emulate", "cannot go with --emulate"),
        ("--require memroy=sealed", "the channels are memory, disk"),
        ("--keep-in-ram", "cannot go with --emulate"),
        ("--require memory=scrubbed", "memory is exposed"),
    ];
    for (options, cause) in causes {
        folder.refuses(&format!("run --emulate --net none {options}"), &[cause]);
    }
    folder.refuses("open --emulate image", &["needs a desktop"]);
    folder.refuses("stop 00000000", &["no session has the ID"]);
}

/// A child has its primary's network, and no check of its own keeps its language and time zone from Tor.
#[test]
fn a_primary_takes_no_tor_gateway_or_tunnel() {
    let folder = Folder::with("truncate -s 1M image; : >tunnel.conf");
    for (net, cause) in [
        ("tor", "cannot use Tor or a gateway"),
        ("gateway:image", "cannot use Tor or a gateway"),
        ("wireguard:tunnel.conf", "its children would share the key"),
    ] {
        folder.refuses(&format!("primary --emulate --require memory=sealed --net {net}"), &[cause]);
    }
}

/// Each also requires a level that `--emulate` cannot give, so none could start a session.
#[test]
fn a_network_that_cannot_work_is_refused_with_its_cause() {
    let folder = Folder::with(
        r"mkdir folder; printf '\357\273\277[Interface]\r\n\r\nPrivateKey = c2VjcmV0\r\n' >bad.conf",
    );
    let causes = [
        ("--net slirp", "none, nat, tor, wireguard:FILE, bridge:INTERFACE and gateway:IMAGE"),
        ("--net gateway", "name the gateway's image"),
        ("--net gateway:absent.img", "absent.img: No such file"),
        ("--tor-bridge 192.0.2.1:443", "--tor-bridge needs --net tor"),
        ("--net tor --tor-bridge obfs4", "paste the whole line"),
        ("--net tor --publish 8080:80", "--publish needs --net nat"),
        ("--publish 80", "as in 8080:80"),
        ("--net wireguard", "name a wg-quick file"),
        ("--net wireguard:absent.conf", "absent.conf: No such file"),
        ("--net wireguard:folder", "folder: Is a directory"),
        ("--net wireguard:/dev/zero", "larger than 1 MiB"),
        ("--net wireguard:bad.conf", "bad.conf: line 3: a key is 44 characters"),
        ("--net bridge:absent0", "there is no interface absent0"),
        ("--net bridge:lo", "--emulate cannot bridge"),
        ("--net none --net-allow 192.0.2.0/24", "need --net nat"),
        ("--net-allow bank.test", "not a name"),
        ("--net-allow 192.0.2.0/33", "a range is an address"),
        ("--net-only", "--net-allow"),
        ("--net-dns 192.0.2.1,192.0.2.2,192.0.2.3,192.0.2.4", "at most 3"),
        ("--net-dns fe80::1", "link-local"),
    ];
    for (options, cause) in causes {
        folder.refuses(&format!("run --emulate --require memory=sealed {options}"), &[cause]);
    }
}

#[test]
fn doctor_gives_each_channel_a_level_a_reason_and_a_fix() {
    let folder = Folder::with(":");
    let report = folder.doctor("");
    let rows = report["channels"].as_array().unwrap();
    let names: Vec<_> = rows.iter().map(|row| &row["channel"]).collect();
    assert_eq!(
        names,
        [
            "memory",
            "disk",
            "console",
            "display",
            "input",
            "clipboard",
            "audio",
            "network",
            "files",
            "token"
        ]
    );
    assert!(rows.iter().all(|row| row["reason"] != ""));
    assert!(rows.iter().all(|row| (row["level"] == "sealed") == (row["fix"] == "")));
    assert!(rows[2..5].iter().all(|row| row["level"] == "exposed"));
    assert!(folder.lacuna("doctor --verbose").1.contains("console   exposed   The terminal keeps"));
    assert_eq!(folder.doctor("--emulate")["channels"][0]["level"], "exposed");
}

#[test]
fn exec_and_its_kin_refuse_what_cannot_work_before_a_session_starts() {
    let folder = Folder::with("mkdir folder; touch file; mkfifo pipe");
    let missing = folder.lacuna("exec --emulate --net none -- 'no such\x1b program'");
    assert_eq!(
        (missing.0, &*missing.2),
        (Some(127), "lacuna: no such\\u{1b} program: command not found\n")
    );
    for (options, cause) in [
        ("--hide typo", "cannot hide typo"),
        ("--hide /", "nothing would be left"),
        ("--import pipe", "is a pipe"),
        ("--require files=scrubbed", "files is exposed"),
    ] {
        folder.refuses(&format!("exec --emulate --net none {options} -- true"), &[cause]);
    }
    let unseen = Folder(tempfile::tempdir_in("/dev/shm").unwrap());
    unseen.refuses("exec --emulate --net none -- true", &["nothing of the host's /dev"]);
    folder.refuses("run --emulate --net none --share file", &["--import takes a file"]);
    folder.refuses("run --emulate --net none --share /proc/self", &["nothing of /proc"]);
    folder.refuses("send typo", &["cannot open typo"]);
    folder.refuses("send --to 0 file", &["no session has the ID 0"]);
    folder.refuses("shell 0", &["no session has the ID 0"]);
}

#[test]
fn lost_output_and_a_folder_that_cannot_be_listed_are_failures() {
    let folder =
        Folder::with("mkdir -p data/lacuna lacuna; touch data/lacuna/checkpoints lacuna/profiles");
    for command in ["--help", "--version", "list --json"] {
        folder
            .refuses(&format!("{command} >/dev/full"), &["cannot write standard output: No space"]);
    }
    for command in ["checkpoint list", "launcher install"] {
        folder.refuses(command, &["cannot list", "Not a directory"]);
    }
}

#[test]
fn help_leads_with_examples() {
    for command in ["", "run", "open", "exec"] {
        let help = Folder::with(":").lacuna(&format!("{command} --help")).1;
        assert_eq!(help.lines().nth(2), Some("Examples:"), "{help}");
    }
}

#[test]
fn the_other_two_programs_refuse_to_be_started_by_hand() {
    for program in [env!("CARGO_BIN_EXE_lacuna-monitor"), env!("CARGO_BIN_EXE_lacuna-desktop")] {
        let run = Command::new(program).output().unwrap();
        assert!(
            !run.status.success()
                && String::from_utf8(run.stderr).unwrap().contains("use `lacuna run`")
        );
    }
}

#[test]
fn an_import_that_cannot_fit_and_a_save_into_a_hidden_folder_are_refused_before_the_boot() {
    let folder = Folder::with("mkdir in hidden; truncate -s 100M in/a in/b; truncate -s 70G large");
    folder.refuses(
        "run --net none --import in",
        &["the imports take 200", "room for 128", "--memory"],
    );
    folder.refuses("exec --net none --import large -- true", &["not started: the imports take 70"]);
    folder.refuses(
        "exec --net none --hide hidden --save hidden/new -- true",
        &["--save hidden/new", "is hidden"],
    );
}
