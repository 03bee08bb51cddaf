//! What a program changes, on a real overlay and back on the host.

use crate::{EXEC, HOME, as_user, enter, with_home};

const PROJECT: &str = "git init -q project; cd project; mkdir a b docs old
    for name in a/util.py b/util.py README.md docs/README.md run.sh gone old/x target; do echo $name >$name; done
    ln -s target link; git add .; git -c user.name=t -c user.email=t commit -qm first";
const EDIT: &str = "echo A >a/util.py; echo B >b/util.py; echo docs >docs/README.md; rm gone; : >empty; mv old renamed
    echo build >.gitignore; mkdir .github; echo ci >.github/ci; chmod +x run.sh; echo through >link; ln -s a new-link
    git add .; git -c user.name=t -c user.email=t commit -qm second";
const DESCRIBE: &str = "git status --short; git fsck --no-progress; git log --format=%s:%T
    find . -name .git -prune -o -printf \"%p %y %m %l\\n\" | sort";

#[test]
fn a_git_project_comes_back_as_the_same_work_leaves_it_on_the_host_and_the_rest_is_counted() {
    with_home(|lab| {
        lab.sh(&format!("cat >/tmp/edit <<'END'\n{EDIT}\nEND"));
        lab.sh(&as_user(&format!("{PROJECT}; cp -a . ../twin; mkdir -p ../in/sub; echo old >../in/sub/x; ln -s sub ../in/l")));
        let others = "echo new >~/Imported/in/l/x; echo out >/tmp/named; touch ~/lost ~/.bashrc; mkdir ~/.state; touch ~/.state/x /tmp/x";
        let finished = lab.try_sh(&as_user(&format!(
            "cd project; {EXEC} --import ../in --save . --save ../in --save /tmp/named -- sh -ec \". /tmp/edit; {others}\""
        )));
        assert!(
            finished.status == 0
                && finished.errors.contains("\nlacuna: 2 changes were not saved, since"),
            "{finished:#?}"
        );
        assert_eq!(
            lab.sh(&as_user(&format!("cd project; {DESCRIBE}"))),
            lab.sh(&as_user(&format!("cd twin; . /tmp/edit; {DESCRIBE}")))
        );
        assert_eq!(
            lab.sh(&format!("cd {HOME}; ls -A; cat in/sub/x /tmp/named; rm /tmp/named")),
            "in\nproject\ntwin\nnew\nout"
        );
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_removable_drive_in_run_can_be_the_current_folder_and_the_rest_of_run_stays_hidden() {
    with_home(|lab| {
        let stick = "/run/media/tester/stick";
        lab.sh(&format!(
            "touch /run/host-only; mkdir -p {stick}; mount -t tmpfs -o uid=4242 stick {stick}; echo old >{stick}/a"
        ));
        let shown = lab.try_sh(&as_user(&format!(
            "cd {stick}; {EXEC} --save . -- sh -ec \"cat a; ls /run; echo new >b\""
        )));
        let saved = lab.sh(&format!("cat {stick}/b || :; umount {stick}; rm -r /run/media"));
        assert_eq!(
            shown.output.split_whitespace().collect::<String>(),
            "oldlacunalockmediauser",
            "{shown:#?}"
        );
        assert_eq!(saved, "new");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_program_that_takes_all_memory_loses_no_change_and_a_failed_save_fails_the_command() {
    with_home(|lab| {
        let hungry = "echo kept >kept; head -c 9M /dev/zero >small/large; cat /dev/zero >/dev/shm/x; exec cat /dev/zero >\\$XDG_RUNTIME_DIR/x";
        let finished =
            lab.try_sh(&as_user(&format!("mkdir small; {EXEC} --save . -- sh -c \"{hungry}\"")));
        assert!(
            finished.status != 0
                && finished.errors.contains("out of memory")
                && finished.errors.contains("--memory"),
            "{finished:#?}"
        );
        assert_eq!(lab.sh(&format!("cd {HOME}; cat kept; rm small/large; mount -t tmpfs -o size=1m,mode=777 small small")), "kept");

        let finished = lab.try_sh(&as_user(&format!(
            "echo old >small/a; {EXEC} --save small -- sh -c \"head -c 2M /dev/zero >small/a\""
        )));
        assert_eq!(lab.sh(&format!("cd {HOME}; ls -A small; cat small/a; umount small")), "a\nold");
        assert!(
            finished.status == 1
                && finished.errors.contains("1 change was not saved: No space left"),
            "{finished:#?}"
        );
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_document_whose_writes_the_scratch_disk_has_refused_does_not_replace_its_original() {
    // FS_IOC_SETFLAGS, on the scratch file. Extents stay on, and 16 makes it immutable.
    let set_flags = |flags: u32| {
        format!(
            r#"for fd in /proc/$(pidof lacuna-monitor)/fd/*; do case $(readlink $fd) in {HOME}/scratch/*)
            perl -e 'open(F, "<", shift) && ioctl(F, 0x40086602, $_ = pack("L", 0x80000 | {flags})) or die' $fd; esac; done"#
        )
    };
    with_home(|lab| {
        let mut shell = enter(
            lab,
            &as_user(&format!(
                "mkdir scratch; echo old >doc; exec {EXEC} --scratch scratch --save doc -- sh"
            )),
        );
        shell.ask("head -c 1M /dev/urandom >doc");
        lab.sh(&set_flags(16));
        shell.ask("sync");
        lab.sh(&set_flags(0));
        shell.send("exit 0\n");
        let finished = shell.finish();
        assert!(
            finished.status == 1 && finished.errors.contains("1 change may be damaged"),
            "{finished:#?}"
        );
        assert_eq!(lab.sh(&format!("cd {HOME}; cat doc; stat -c %s 'doc (2)'")), "old\n1048576");
    });
}
