//! Messages that must point the right way.

use lacuna_testkit::{apart, native_sh, native_spawn};

use crate::Folder;

#[test]
fn doctor_gives_a_verdict_a_line_for_each_channel_and_one_step_in_plain_words() {
    let folder = Folder::with(":");
    let (status, text, _) = folder.lacuna("doctor");
    let [verdict, channels, step] = text.split("\n\n").collect::<Vec<_>>()[..] else {
        unreachable!("{text}")
    };
    assert!(status == Some(0) && verdict.lines().count() == 1, "{text}");
    let report = folder.doctor("");
    let rows = report["channels"].as_array().unwrap();
    assert_eq!(channels.lines().count(), rows.len() + 1, "{text}");
    for (line, row) in channels.lines().zip(rows) {
        let words: Vec<_> = line.split_whitespace().collect();
        assert!(row["channel"] == words[0] && row["level"] == words[1], "{line}");
    }
    assert!(step.starts_with("Next step: "), "{text}");
    for term in ["udmabuf", "memfd", "cgroup", "systemd", "/dev/", "modprobe"] {
        assert!(!text.contains(term), "{text}");
    }
    assert!(folder.lacuna("doctor --emulate").1.starts_with("With --emulate, nothing"));
}

#[test]
fn a_document_that_is_given_to_run_is_sent_to_open() {
    let folder = Folder::with("echo '%PDF-1.7' >letter.pdf; truncate -s 1M blank.img");
    let (status, _, errors) = folder.lacuna("run --net none --memory 64 letter.pdf");
    assert!(
        status == Some(1) && errors.contains("`lacuna open`") && !errors.contains("--firmware"),
        "{errors}"
    );
    folder.refuses("run --net none --memory 64 blank.img", &["--firmware"]);
}

#[test]
fn a_checkpoint_that_is_a_dangling_link_is_named_as_one_and_can_be_deleted() {
    let folder = Folder::with(
        "mkdir -p data/lacuna/checkpoints; ln -s gone data/lacuna/checkpoints/link.checkpoint",
    );
    let cause = "it is a link to gone, which does not exist";
    folder.refuses("run --emulate --net none --from link", &["checkpoint link", cause]);
    assert!(folder.lacuna("checkpoint list").1.contains(cause));
    folder.refuses("checkpoint create link --emulate --net none", &["--replace"]);
    assert_eq!(folder.lacuna("checkpoint delete link").0, Some(0));
    folder.refuses(
        "checkpoint delete link",
        &["there is no checkpoint link; `lacuna checkpoint list`"],
    );
}

#[test]
fn a_tunnel_says_that_it_waits_for_its_pipe_and_then_reads_it() {
    let folder = Folder::with("mkfifo pipe");
    let mut command = apart(folder.0.path(), "sh");
    let script = "exec \"$0\" run --emulate --require memory=sealed --net wireguard:pipe 2>&1";
    let mut lacuna = native_spawn(command.args(["-c", script, env!("CARGO_BIN_EXE_lacuna")]));
    lacuna.expect("waiting for a program to write the tunnel's settings into pipe");
    native_sh(
        folder.0.path(),
        r"{ echo '[Interface]'; sleep 0.2; echo 'PrivateKey = c2VjcmV0'; } >pipe",
    );
    lacuna.expect("pipe: line 2: a key is 44 characters");
    assert_eq!(lacuna.wait(), 1);
}

#[test]
fn no_other_option_waits_for_a_pipe() {
    let folder = Folder::with("mkfifo pipe pipe.toml; touch kernel");
    let options = [
        "--disk",
        "--cdrom",
        "--cloud-init",
        "--import",
        "--token",
        "--kernel",
        "--kernel kernel --initrd",
    ];
    for option in options {
        folder.refuses(&format!("run --emulate --net none {option} pipe"), &["pipe is a pipe"]);
    }
    for command in ["run --emulate pipe.toml", "send pipe"] {
        folder.refuses(command, &["is a pipe"]);
    }
}

#[test]
fn a_trace_says_that_it_exposes_the_session_and_no_profile_can_ask_for_one() {
    let folder = Folder::with("echo 'trace = true' >p.toml");
    let options = "--net none --memory 64 --trace --require memory=scrubbed";
    for command in [format!("run {options}"), format!("exec {options} -- true")] {
        folder.refuses(
            &command,
            &["so this session is exposed", "memory is exposed", "Leave out --trace"],
        );
    }
    folder.refuses(
        "run --emulate --net none --trust-profile p.toml",
        &["line 1: a profile cannot turn tracing on"],
    );
}
