//! `--token`, with the host's own clients in the guest.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use lacuna_lab::experiment::{UNTIL_ERASED, finding, kill_cgroup};
use lacuna_lab::private_numbers::{PrivateNumbers, monitors_own_pages};
use lacuna_lab::residue::{Copies, marker, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Process, eventually, native_sh};

use crate::terminal::QUESTION;
use crate::{as_user, exec_with, with_home};

const KEYS: [&str; 3] = ["rsa", "ec", "ed"];
const SERVER: &str = "ip link set lo up; dropbearkey -t ed25519 -f /tmp/host-key >/dev/null 2>&1
    install -D -o tester -m 600 /images/keys/ed.pub /lab/home/.ssh/authorized_keys
    exec dropbear -F -E -s -r /tmp/host-key -p 127.0.0.1:2222";
/// Each line of its output is a result.
const CLIENTS: &str = r"cd /images/keys; ! cat rsa ec ed 2>/dev/null | grep . || exit
    /usr/local/bin/lacuna-agent tokens | cmp - all.pub
    ssh -o StrictHostKeyChecking=no -p 2222 tester@10.213.77.1 id -un </dev/null
    ssh-keygen -Y sign -n file -f ec.pub <secret | base64 -w 0; echo
    pkcs11-tool --module /usr/local/lib/lacuna-pkcs11.so --sign -m SHA256-RSA-PKCS-PSS -i secret | base64 -w 0; echo
    openssl pkeyutl -engine pkcs11 -keyform engine -inkey pkcs11:token=rsa -decrypt -pkeyopt rsa_padding_mode:oaep \
        -in secret | tee /dev/shm/kept | sha256sum";

/// It has the keys in plain text, and the lab never reads it.
fn outside() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("token-keys")
}

pub fn make_files(folder: &Path) {
    let _absent = fs::remove_dir_all(outside());
    fs::create_dir_all(outside().join("locked")).unwrap();
    fs::write(outside().join("marker"), marker("decrypted").repeat(12)).unwrap();
    native_sh(
        &outside(),
        &format!(
            r#"umask 077; openssl genrsa -out rsa 2048; openssl genrsa -out control 2048
            openssl ecparam -genkey -name prime256v1 -out ec; openssl genpkey -algorithm ed25519 -out ed
            for key in rsa ed control; do openssl pkey -in $key -aes256 -passout pass:words -out locked/$key; done
            cp ec locked/; ssh-keygen -p -a 1 -N words -f locked/ec; cp locked/rsa locked/copy
            for key in rsa ec; do echo $(ssh-keygen -y -f $key) $key >locked/$key.pub; done
            point=$({{ printf '\0\0\0\13ssh-ed25519\0\0\0\40'; openssl pkey -in ed -pubout -outform DER | tail -c 32; }} | base64 -w 0)
            echo ssh-ed25519 $point ed >locked/ed.pub; cat locked/rsa.pub locked/ec.pub locked/ed.pub >locked/all.pub
            openssl pkeyutl -encrypt -inkey rsa -pkeyopt rsa_padding_mode:oaep -in marker -out locked/secret
            openssl req -x509 -subj /CN=me -key ec -out me.crt; openssl x509 -in me.crt -outform DER -out locked/me.der
            openssl pkcs12 -export -inkey ec -in me.crt -passout pass:words -out locked/me.p12
            cp locked/ec.pub locked/me.p12.pub; ssh-keygen -q -s rsa -I me locked/me.p12.pub
            chmod -R a+rX locked; cp -a locked '{}/keys'"#,
            folder.display()
        ),
    );
}

/// Returns the terminal of a session that lasts until a line is typed there.
fn start<'a>(lab: &'a Lab, cgroup: &str, keys: &[&str], options: &str) -> Process<'a> {
    let tokens: String = keys.iter().map(|key| format!(" --token /images/keys/{key}")).collect();
    let exec = format!("exec script -qc \"{}{tokens} -- head -n 1\" /dev/null", exec_with(options));
    let mut terminal = lab.spawn(&format!("{}; {}", in_cgroup(cgroup, 500), as_user(&exec)));
    for key in keys {
        terminal.expect(&format!("Passphrase for /images/keys/{key}: "));
        terminal.send("words\r");
    }
    terminal.expect("not sealed");
    lab.sh(&as_user("until lacuna list | grep -q head; do sleep 0.3; done"));
    terminal
}

fn inside<'a>(lab: &'a Lab, script: &str) -> Process<'a> {
    lab.spawn(&format!(
        "cat >/tmp/inside <<'END'\n{script}\nEND\n{}",
        as_user("lacuna shell -- sh -e </tmp/inside")
    ))
}

/// Those that are neither the monitor's heap nor its stacks: the guest's RAM, KVM's copy of its registers, the
/// warden, and all the rest of the host.
fn strays(lab: &Lab, numbers: &PrivateNumbers) -> BTreeSet<u64> {
    // A vCPU that stops leaves its registers in the host's RAM.
    lab.sh("kill -STOP $(pidof lacuna-monitor); sleep 1");
    let (found, own) = (numbers.in_ram(lab), monitors_own_pages(lab));
    lab.sh("kill -CONT $(pidof lacuna-monitor)");
    assert!(!found.is_disjoint(&own), "the search misses the monitor's own copy");
    &found - &own
}

#[test]
fn real_clients_use_keys_that_are_nowhere_in_the_guest_and_a_kill_leaves_nothing_of_them() {
    with_home(|lab| {
        lab.sh("load-modules");
        assert_eq!(finding(lab, "as-tester", "token").0, "sealed");
        let mut server = lab.spawn(&format!("{}; {SERVER}", in_cgroup("server", 50)));
        let mut terminal = start(lab, "token", &KEYS, "--net nat --net-only --net-allow 127.0.0.1");
        let finished = inside(lab, CLIENTS).finish();
        let ["tester", ssh, pss, decrypted] = finished.output.lines().collect::<Vec<_>>()[..]
        else {
            unreachable!("{finished:#?}")
        };
        native_sh(
            &outside(),
            &format!(
                "echo {ssh} | base64 -d >signature; echo me $(cat locked/ec.pub) >signers
                ssh-keygen -Y verify -n file -f signers -I me -s signature <locked/secret
                echo {pss} | base64 -d >signature
                openssl dgst -sha256 -prverify rsa -sigopt rsa_padding_mode:pss -signature signature locked/secret
                [ \"$(sha256sum <marker)\" = '{decrypted}' ]"
            ),
        );
        let uses = [
            "ed, to sign (EdDSA)",
            "ec, to sign (ECDSA)",
            "rsa, to sign (PSS)",
            "rsa, to decrypt (OAEP)",
        ];
        for (number, usage) in (1..).zip(uses) {
            terminal.expect(&format!("\x07lacuna: key use {number}: {usage}"));
        }

        let numbers = PrivateNumbers::of(KEYS.map(|key| outside().join(key)));
        assert_eq!(strays(lab, &numbers), BTreeSet::new());
        let same_key = "sleep 9999 | openssl dgst -sign /images/keys/copy -passin pass:words";
        inside(lab, &format!("{{ {same_key}; }} >/dev/null 2>&1 &")).finish();
        eventually("the control is found in the guest", || !strays(lab, &numbers).is_empty());
        let decrypted = || search(lab, [&marker("decrypted")])[0];
        assert!(decrypted().ram > 0);

        lab.sh(&format!("{}; {}", kill_cgroup("token"), kill_cgroup("server")));
        let _ = [&mut terminal, &mut server].map(Process::wait);
        assert_eq!((numbers.left(lab), decrypted()), ([0; 3], Copies::NONE));
        lab.sh(&format!("{UNTIL_ERASED}; unload-modules"));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn on_a_stock_kernel_each_use_is_asked_for_and_logged_and_the_end_leaves_no_key() {
    with_home(|lab| {
        let mut terminal = start(lab, "asking", &["rsa"], "--net none --token-ask");
        let client = inside(
            lab,
            "for try in 1 2; do ssh-add -T /images/keys/rsa.pub && echo yes || echo no; done",
        );
        for answer in ["n\r", "y\r"] {
            assert!(terminal.expect(QUESTION).contains("the key rsa, to sign (PKCS#1 v1.5)."));
            terminal.send(answer);
        }
        assert_eq!(client.finish().output, "no\nyes\n");
        let log = lab.sh(&as_user("lacuna token log | cut -c 22- | tr -s \" \""));
        assert_eq!(
            log,
            "OUTCOME TIMES TO KEY\nrefused 1 sign (PKCS#1 v1.5) rsa\nused 1 sign (PKCS#1 v1.5) rsa"
        );
        let numbers = PrivateNumbers::of([outside().join("rsa")]);
        assert_eq!(strays(lab, &numbers), BTreeSet::new());
        terminal.send("\r");
        terminal.expect("the session has used its keys once");
        terminal.wait();
        assert_eq!(numbers.left(lab), [0; 3]);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_certificates_in_a_keys_file_and_beside_it_reach_the_guest() {
    with_home(|lab| {
        let mut terminal = start(lab, "certified", &["me.p12"], "--net none");
        let script = r#"cd /images/keys; ssh-add -L | grep -cF "$(cut -d ' ' -f 2 me.p12-cert.pub)"
            pkcs11-tool --module /usr/local/lib/lacuna-pkcs11.so --read-object --type cert --label me.p12 | cmp - me.der"#;
        let finished = inside(lab, script).finish();
        assert_eq!((finished.status, &*finished.output), (0, "1\n"), "{finished:?}");
        terminal.send("\r");
        terminal.wait();
    });
}

#[test]
fn the_control_a_killed_openssl_leaves_its_key_in_the_hosts_ram() {
    with_home(|lab| {
        let numbers = PrivateNumbers::of([outside().join("control")]);
        let sign = "exec openssl dgst -sign /images/keys/control -passin pass:words";
        let mut signer = lab.spawn(&format!("{}; {sign}", in_cgroup("signer", 50)));
        eventually("it has the key", || !numbers.in_ram(lab).is_empty());
        lab.sh(&kill_cgroup("signer"));
        signer.wait();
        assert_ne!(numbers.left(lab)[0], 0);
    });
}
