//! With `STOP`, a profile is followed as far as its session's levels, which are then refused.

use lacuna_testkit::native_sh;

use crate::Folder;

const STOP: &str = "--emulate --require memory=sealed";
const REACHED: &str = "memory is exposed";
const SYSTEM: &str = r"truncate -s 1M os.img; printf 'code' | dd of=os.img conv=notrunc status=none
    printf '\125\252' | dd of=os.img bs=1 seek=510 conv=notrunc status=none";

impl Folder {
    #[track_caller]
    fn with_profile(&self, text: &str, flags: &str, phrases: &[&str]) {
        std::fs::write(self.0.path().join("sent/p.toml"), text).unwrap();
        self.refuses(&format!("run sent/p.toml {STOP} {flags}"), phrases);
    }
}

#[test]
fn paths_resolve_beside_the_real_file_however_it_was_saved() {
    let folder = Folder::with(&format!(
        r#"mkdir -- '-a b,é%s'; cd ./-a*; {SYSTEM}; cp os.img ./-d.raw; echo '#cloud-config' >login.yaml
        printf '\357\273\277# mine\r\n\r\nversion = 1\r\nimage = "os.img"\r\ndisk = ["-d.raw"]\r\ncloud-init = "login.yaml"\r\n' >p.toml
        printf 'memory = 512\r\nnet = "None"\r\nconsole = false\r\nscratch = "memory"' >>p.toml
        ln -s "$PWD/p.toml" ../LINK.TOML"#
    ));
    for profile in ["-- -a*/p.toml", "LINK.TOML"] {
        folder.refuses(&format!("run {STOP} {profile}"), &[REACHED]);
    }
    let channels = folder.doctor("LINK.TOML")["channels"].to_string();
    assert!(channels.contains("\"disk\"") && !channels.contains("\"network\""));
    native_sh(folder.0.path(), "rm ./-a*/-d.raw");
    folder.refuses(&format!("run {STOP} LINK.TOML"), &["/-a b,é%s/-d.raw"]);
}

#[test]
fn flags_override_it_but_keep_what_it_requires() {
    let folder = Folder::with("mkdir sent; touch sent/kernel");
    folder.with_profile("memory = '900T'", "--net none", &["more than this host has"]);
    folder.with_profile("memory = '900T'", "--net none --memory 256", &[REACHED]);
    folder.with_profile(
        "share = '/'\nnet-allow = '10.0.0.0/8'",
        "--share sent --net none",
        &[REACHED],
    );
    folder.with_profile("kernel = 'kernel'", "--net none --initrd sent/kernel", &[REACHED]);
    native_sh(folder.0.path(), "echo \"require = 'memory=sealed'\" >p.toml");
    folder.refuses("run p.toml --emulate --net none --require usb=sealed", &[REACHED]);
}

#[test]
fn a_mistake_gets_its_line_and_its_cause() {
    let folder = Folder::with("mkdir sent");
    let causes = [
        ("\n\nmemroy = 1", r#"sent/p.toml: line 3: unknown key "memroy"; did you mean "memory"?"#),
        ("Disk_Size = 1", r#"did you mean "disk-size""#),
        ("zzz = 1", "lacuna run --help"),
        ("trust-profile = true", "unknown key"),
        ("in-emulated-host = true", "unknown key"),
        ("new = 1\nversion = 2", "line 2: this Lacuna reads profiles of version 1"),
        ("cpus = 1\nmemory = 2G", "line 2: "),
        ("cpus =\u{a0}1", r"cpus =\u{a0}1"),
        ("cpus = 1\ncpus = 2", "line 2: duplicate key"),
        ("audio = 'loud'", "none, out, duplex"),
        ("memory = ['1G']", "one value"),
        ("console = 'yes'", "true or false"),
        ("share = ''", "needs a value"),
        ("[session]\ncpus = 1", "no sections"),
        ("image = 'p.toml'", "another profile"),
        (&"#".repeat(70_000), "64 KiB"),
        ("\"\\u001b]0;x\" = 1", "unknown key"),
    ];
    for (text, cause) in causes {
        folder.with_profile(text, "--net none", &[cause]);
    }
}

#[test]
fn nothing_of_the_hosts_goes_to_a_profile_without_consent() {
    let folder = Folder::with(&format!(
        "mkdir -p sent/.ssh; {SYSTEM}; cp os.img sent/.ssh/key.img; cp os.img sent/; cp os.img sent/tax.pdf
        ln -s ../os.img sent/link.img; touch vpn.conf sent/vpn.conf; echo text | tee diary >sent/diary
        cp os.img system; qemu-img create -qf qcow2 -u -F raw -b diary sent/free.qcow2 128K"
    ));
    let requests = [
        ("share = '.'", "read everything in /"),
        ("share = ['.', '/usr']", "sent, read everything in /usr"),
        ("import = 'tax.pdf'", "sent/tax.pdf"),
        ("import = '.'", "read everything in /"),
        ("disk = 'tax.pdf'", "sent/tax.pdf"),
        ("cdrom = '../os.img'", "os.img"),
        ("disk = ['os.img', 'link.img']", "read /"),
        ("disk = '.ssh/key.img'", "key.img"),
        ("kernel = 'os.img'\ninitrd = 'tax.pdf'", "tax.pdf"),
        ("kernel = 'os.img'\nimage = '../os.img'", "read /"),
        ("image = '../os.img'\nnet = 'wireguard:vpn.conf'", "read /"),
        ("cloud-init = 'tax.pdf'", "tax.pdf"),
        ("image = 'diary'", "sent/diary"),
        ("image = '../diary'\nfirmware = 'bios'", "diary"),
        ("image = 'free.qcow2'\nallow-backing = 'diary'", "sent/diary"),
        ("image = '/dev/null'", "read /dev/null"),
        ("allow-backing = '..'", "read /"),
        ("audio = 'Duplex'", "use the microphone"),
        ("usb = '1050:0407'", "USB device 1050:0407"),
        ("vfio = '03:10.0'", "PCI device"),
        ("input = 'usb'", "USB keyboard"),
        ("net = 'bridge:absent0'", "local network"),
        ("net = 'wireguard:../vpn.conf'", "VPN key"),
        ("net-allow = '192.0.2.0/24'", "reach 192.0.2.0/24"),
    ];
    for (text, request) in requests {
        folder.with_profile(text, "", &["needs your consent", request, "--trust-profile"]);
    }
    folder.with_profile(
        &format!("import = {:?}", ["tax.pdf"; 50]),
        "",
        &["more of the host than one question"],
    );
    folder.with_profile("image = '../os.img'", "--kernel os.img", &["needs your consent"]);
    folder.with_profile("share = '.'", "--net none --trust-profile", &[REACHED]);
    folder.with_profile("image = '../os.img'\naudio = 'out'", "--net none", &[REACHED]);
    folder.with_profile("image = '../system'", "--net none", &["image is /", "/system\n", REACHED]);
    folder.with_profile(
        "image = 'free.qcow2'",
        "--net none",
        &["no disk image", "--allow-backing"],
    );
}

#[test]
fn links_that_lead_further_than_a_path_can_be_resolved_are_refused() {
    let folder = Folder::with(
        "mkdir sent; touch key sent/kernel; cd sent; long=$(printf %0240d 0) way=
        for _ in $(seq 18); do mkdir ./$way$long; ln -s $long ./${way}s; way=${way}s/; done
        ln -s $PWD/../key ${way}out; ln -s ${way}out initrd.img; cat initrd.img",
    );
    folder.with_profile(
        "kernel = 'kernel'\ninitrd = 'initrd.img'",
        "--net none",
        &["initrd.img: File name too long"],
    );
}

#[test]
fn the_terminal_asks_and_an_always_holds_until_the_profile_changes() {
    let folder = Folder::with("mkdir a b; ln -s a link; echo \"share = 'link'\" >p.toml");
    let answering = |answer: &str| {
        let command =
            format!("{} run p.toml --net none --display none {STOP}", env!("CARGO_BIN_EXE_lacuna"));
        let mut script = lacuna_testkit::apart(folder.0.path(), "script");
        let mut terminal =
            lacuna_testkit::native_spawn(script.env("XDG_CONFIG_HOME", folder.0.path()).args([
                "-qc",
                &command,
                "/dev/null",
            ]));
        terminal.expect("Allow that?");
        terminal.send(answer);
        terminal.finish().output
    };
    assert!(answering("\n").ends_with("lacuna: not started\n"));
    assert!(answering("y\n").contains(REACHED));
    let unasked = |outcome| folder.refuses(&format!("run p.toml --net none {STOP}"), &[outcome]);
    unasked("needs your consent");
    for change in ["ln -sfn b link", "echo 'cpus = 1' >>p.toml"] {
        assert!(answering("a\n").contains(REACHED));
        unasked(REACHED);
        native_sh(folder.0.path(), change);
        unasked("needs your consent");
    }
}

#[test]
fn a_stored_profile_is_found_by_its_name_and_its_program_needs_consent() {
    let folder = Folder::with(
        r#"mkdir -p build lacuna/profiles; cd lacuna/profiles; echo "hide = '/no/such'" >hiding.toml
        printf "untrusted = true\r\nprogram = ['no-such-program', '--flag']\r\n" >build.toml
        printf "desktop = true\nprogram = 'true'" >both.toml; echo "address = '-x'" >page.toml"#,
    );
    folder.refuses(&format!("exec --profile hiding {STOP} -- true"), &["cannot hide /no/such"]);
    folder.refuses("run build", &["needs your consent", r#"run ["no-such-program", "--flag"]"#]);
    assert_eq!(folder.lacuna("run build --trust-profile").0, Some(127));
    folder.refuses(&format!("exec --profile build {STOP} -- true"), &[REACHED]);
    folder.refuses("open --profile other file", &["there is no", "lacuna/profiles/other.toml"]);
    folder.refuses("run both", &["either a program or a system"]);
    folder.refuses("run page", &["https://"]);
}

#[test]
fn a_document_or_an_untrusted_program_gets_no_network_from_a_profile_without_consent() {
    let folder = Folder::with(r#"echo "net = 'NAT'" >on.toml; echo "net = 'None'" >off.toml"#);
    for command in ["open --profile on.toml file", "exec --untrusted --profile on.toml -- true"] {
        folder.refuses(command, &["needs your consent to use the network"]);
    }
    for options in ["--untrusted --profile off.toml", "--profile on.toml"] {
        folder.refuses(&format!("exec {options} {STOP} -- true"), &[REACHED]);
    }
}
