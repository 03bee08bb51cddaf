use lacuna_lab::residue::marker;
use lacuna_lab::saved::{MARKED, STORE, boot_primary, enter_child, lacuna};

use crate::{on_both_kernels, with_modules};

const WRITE: &str = "dd of=/dev/vda bs=4k seek=15000 conv=sync oflag=direct 2>/dev/null";
const READ: &str = "dd if=/dev/vda bs=4k skip=15000 count=1 iflag=direct 2>/dev/null | tr -d '\\0'";

/// PPVM's §4.1.
#[test]
#[ignore = "`make soak` runs it"]
fn a_checkpoint_has_what_was_typed_in_the_primary_and_nothing_of_a_running_child() {
    on_both_kernels(|lab, has_modules| {
        let [public, secret] = ["public", "secret"]
            .map(|seed| String::from_utf8(marker(&format!("{seed}{has_modules}"))).unwrap());
        let mut shell = boot_primary(lab, MARKED);
        shell.ask(&format!("echo {public} | tee /tmp/typed | {WRITE}; sleep 9999 &"));
        let process = shell.ask("echo $!");

        enter_child(&mut shell, "echo \"<left $?>\"");
        assert_eq!(
            shell.ask(&format!("cat /tmp/typed /proc/{process}/comm; {READ}")),
            format!("{public}\nsleep\n{public}")
        );
        shell.ask(&format!("echo {secret} | tee /tmp/typed | {WRITE}"));
        assert_eq!(
            lab.sh("stat -Lc %s $(find /proc/[0-9]*/fd -lname '/memfd:lacuna-fork*' 2>/dev/null)"),
            "0"
        );
        let id = lab.sh(&format!("{} | awk '/a primary/ {{ print $1 }}'", lacuna("list")));
        lab.sh(&lacuna(&format!("checkpoint create work --replace --of {id}")));
        let count =
            |marker: &str| lab.sh(&format!("grep -ac {marker} {STORE}/work.checkpoint || :"));
        assert!(count(&public) != "0" && count(&secret) == "0");
        shell.send("exit 7\n");
        shell.expect("<left 7>");
        shell.expect("<end 0>");
        assert_eq!(shell.ask(&format!("cat /tmp/typed; {READ}")), format!("{public}\n{public}"));
        assert!(shell.power_off().errors.contains("NOT PRIVATE"));

        let mut restored = lab.spawn(&lacuna("primary --net none --from work"));
        restored.expect("<left 255>");
        restored.expect("<end 0>");
        assert!(restored.ask("lacuna-agent private list").starts_with("1   ended"));
        assert!(
            restored.ask(&format!("lacuna-agent private run sh -c \"{READ}\"")).contains(&public)
        );
        restored.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_primary_lists_signals_and_waits_for_its_children_and_ends_them_with_itself() {
    with_modules(|lab| {
        let mut primary = boot_primary(lab, "--net none --cpus 2");
        let start = "cd /tmp; WORD=up lacuna-agent private start sh -c 'trap \"exit 3\" USR1; echo \"<$WORD$PWD>\"; while :; do sleep 1; done'";
        for _ in 1..=3 {
            primary.send(&format!("{start} >/dev/null\n"));
            primary.expect("<end 0>");
            primary.expect("<up/tmp>");
        }
        let end = |how: &str| {
            format!(
                "lacuna-agent private signal {how}; lacuna-agent private wait {}; echo $?",
                &how[..1]
            )
        };
        assert_eq!([primary.ask(&end("1 usr1")), primary.ask(&end("2 KILL"))], ["3", "137"]);
        let states = primary.ask("lacuna-agent private list | cut -c 1-16 | xargs");
        assert_eq!(states, "1 exited 3 2 exited 137 3 running");
        assert_eq!(primary.ask("lacuna-agent private run missing; echo $?"), "127");
        primary.send("lacuna-agent private\n");
        primary.expect("the private shell opens");
        lab.sh("until [ $(pidof lacuna-monitor | wc -w) = 3 ]; do sleep 0.2; done");
        primary.send("exit\n");
        primary.expect("which is NOT PRIVATE");
        primary.power_off();
        assert_eq!(lab.sh("pgrep -u tester lacuna || :"), "");
    });
}
