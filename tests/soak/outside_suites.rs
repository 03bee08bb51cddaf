//! Other projects' tests of a system, under `exec` and on the host. Each of their cases must end alike in both.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lacuna_lab::{native_sh, release_folder};

use crate::exec_shell;

/// How each case has ended, by its name.
type Outcomes = BTreeMap<String, String>;

/// Returns the path of the crate's program.
fn install(name: &str, version: &str) -> String {
    let tools = release_folder().with_file_name("tools");
    let program = tools.join("bin").join(name);
    if !program.exists() {
        let options = format!("--locked --root '{}'", tools.display());
        native_sh("/".as_ref(), &format!("{} install {options} {name}@{version}", env!("CARGO")));
    }
    program.display().to_string()
}

/// Returns each script's output on the host, and under `exec`. Both start in a folder that `prepare` has filled.
fn run_in_both(prepare: &str, scripts: &[String]) -> [Vec<String>; 2] {
    let [for_host, for_session] = [(); 2].map(|()| {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        native_sh(folder.path(), prepare);
        folder
    });
    let on_host = scripts.iter().map(|it| native_sh(for_host.path(), it)).collect();
    let mut shell = exec_shell::start(for_session.path(), &["--net=none", "--cpus=1"]);
    [on_host, scripts.iter().map(|it| shell.ask(it)).collect()]
}

/// Returns the cases that differ. At least so many must have passed on the host.
fn differences([host, session]: [Outcomes; 2], least: usize) -> Vec<String> {
    let passed = host.values().filter(|it| *it == "ok").count();
    eprintln!("{passed} of {} cases pass on the host", host.len());
    assert!(passed >= least && host.keys().eq(session.keys()));
    let pairs = host.iter().zip(session.values()).filter(|((_, ours), theirs)| ours != theirs);
    pairs.map(|((name, host), session)| format!("{name}: {host} on the host, {session}")).collect()
}

/// Without root, it skips the cases that change the user.
#[test]
fn pjdfstest_ends_as_on_the_host() {
    let settings = r#"[features]
        posix_fallocate = {}
        rename_ctime = {}
        utime_now = {}
        utimensat = {}
        [settings]
        naptime = 0.05
        allow_remount = false
        expected_failures = []
        [dummy_auth]
        entries = [["nobody", "nogroup"], ["daemon", "daemon"]]"#;
    let program = install("pjdfstest", "0.2.2");
    let script = format!("NO_COLOR=1 {program} -c settings -p \"$PWD\" -s /dev/shm || :");
    let outputs = run_in_both(&format!("echo '{settings}' >settings"), &[script]);
    let outcomes = outputs.map(|output| {
        let cases = output[0].lines().filter_map(|line| line.split_once(' '));
        let cases = cases.filter(|(name, _)| name.contains("::") && !name.starts_with('\t'));
        cases.map(|(name, outcome)| (name.into(), outcome.trim().into())).collect()
    });
    let mut differences = differences(outcomes, 100);
    // docs/files.md gives the reasons. Each of its character devices has the number 0:0.
    differences.retain(|it| !it.contains("::char: ") && !it.starts_with("link::link_count_max: "));
    assert_eq!(differences, [""; 0]);
}

#[test]
fn fsx_finds_no_wrong_byte_in_a_new_file_or_in_one_of_the_hosts() {
    let weights = "close_open invalidate fsync posix_fallocate punch_hole sendfile copy_file_range";
    let prepare =
        format!("seq 99999 >old; (echo [weights]; printf '%s = 1\\n' {weights}) >settings");
    let program = install("fsx", "0.3.2");
    let scripts = ["new", "old"].map(|file| format!("{program} -f settings -S 1 -N 10000 {file}"));
    for output in run_in_both(&prepare, &scripts).concat() {
        assert_eq!(output.trim(), "All operations completed A-OK!");
    }
}

fn read_junit(report: &str) -> Outcomes {
    let document = roxmltree::Document::parse(report.trim()).unwrap();
    let outcome = |case: roxmltree::Node| {
        let ends = ["skipped", "failure", "error"];
        let end = case.children().find(|it| ends.contains(&it.tag_name().name()));
        let text = end.into_iter().flat_map(|it| it.text()).flat_map(str::lines).last();
        end.map_or("ok".into(), |it| format!("{} ({})", it.tag_name().name(), text.unwrap_or("")))
    };
    let cases = document.descendants().filter(|it| it.has_tag_name("testcase"));
    cases.map(|it| (it.attribute("name").unwrap_or_default().into(), outcome(it))).collect()
}

#[test]
fn cpythons_tests_of_the_system_end_as_on_the_host() {
    let scripts = ["os", "posix", "shutil", "subprocess"].map(|module| {
        let run = format!("/usr/bin/python3 -m test --junit-xml \"$PWD/report\" test_{module}");
        format!("rm -f report; {run} </dev/null >/dev/null 2>&1 || :; cat report")
    });
    let outcomes =
        run_in_both("", &scripts).map(|it| it.iter().flat_map(|it| read_junit(it)).collect());
    assert_eq!(differences(outcomes, 700), [""; 0]);
}
