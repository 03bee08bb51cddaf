//! A person at a terminal: an editor, and Lacuna's questions.

use lacuna_lab::Process;

use crate::{EXEC, HOME, as_user, with_home};

pub const QUESTION: &str = "q: no to all] ";
const LAST_QUESTION: &str = "c: a copy elsewhere] ";

fn answer(terminal: &mut Process, question: &str, answer: &str) -> String {
    let shown = terminal.expect(question);
    terminal.send(answer);
    shown
}

#[test]
#[ignore = "`make soak` runs it"]
fn an_editor_works_and_one_review_saves_the_changes_that_the_user_picks() {
    with_home(|lab| {
        let inside = format!(
            "tty >tty; stty rows 30 cols 100; stty -g; {EXEC} -- busybox sh -s docs/notes; echo status \\$?; stty -g"
        );
        let mut terminal = lab.spawn(&as_user(&format!(
            "mkdir docs; echo old >docs/notes; TERM=vt100 exec script -qc \"{inside}\" /dev/null"
        )));
        let settings = terminal.expect("\n");
        answer(
            &mut terminal,
            "$ ",
            "stty size; echo $TERM; trap 'stty size' WINCH; sleep 999 & wait\r",
        );
        terminal.expect("30 100\r\nvt100");
        lab.sh(&format!("stty -F $(cat {HOME}/tty) cols 90"));
        terminal.expect("30 90");

        // The guest can neither write over the question nor hear its answer.
        let hostile = r#"echo odd >"Host/x$(printf '..\n\033]0;x\007')""#;
        answer(
            &mut terminal,
            "$ ",
            &format!("{hostile}; sleep 9; echo no\\ise; read line; echo heard \"$line\"\r"),
        );
        let shown = answer(&mut terminal, QUESTION, "");
        assert!(shown.contains("1  new      x..__]0;x_ (4 bytes)"), "{shown}");
        lab.sh("sleep 12");
        terminal.send("c\r");
        assert!(!answer(&mut terminal, "]: ", "/etc/x\r").contains("noise"));
        answer(&mut terminal, "1 change was not saved: Permission denied", "");
        answer(&mut terminal, QUESTION, "y\r");
        answer(&mut terminal, "noise", "later\r");
        terminal.expect("heard later");

        answer(&mut terminal, "$ ", "echo 1 >unwanted; echo 2 >.history; busybox vi $1; exit 3\r");
        answer(&mut terminal, "notes 1/1", "onew\x1b");
        answer(&mut terminal, "[Modified]", "");
        answer(&mut terminal, "- docs/notes", ":wq\r");
        let list = "2 changes:\n  ~/\n      1  new      unwanted (2 bytes)\n  ~/docs/\n      2  changed  notes (8 bytes)";
        let shown = answer(&mut terminal, LAST_QUESTION, "\r");
        assert!(shown.contains(list), "{shown}");
        answer(&mut terminal, LAST_QUESTION, "\x03");
        answer(&mut terminal, LAST_QUESTION, "d 2\r");
        assert!(answer(&mut terminal, LAST_QUESTION, "").contains("     old\n    +new\n"));
        assert_eq!(lab.sh(&format!("cat {HOME}/docs/notes")), "old");
        terminal.send("y 2\r");
        assert!(
            answer(&mut terminal, LAST_QUESTION, "n\r").contains("saved 1 change: ~/docs/notes")
        );
        terminal.expect("status 3\r\n");
        assert_eq!(terminal.expect("\n"), settings);
        assert_eq!(terminal.wait(), 0);
        assert_eq!(
            lab.sh(&format!("cd {HOME}; ls -A; cat docs/notes x*")),
            "docs\ntty\nx..__]0;x_\nold\nnew\nodd"
        );
    });
}
