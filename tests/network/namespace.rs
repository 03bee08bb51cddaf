use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

/// Runs `case` in a copy of the calling test, as the root of a new user, network and mount namespace.
pub fn apart(case: impl FnOnce()) {
    apart_within("10m", case);
}

/// The same, with a time limit as `timeout` takes it.
pub fn apart_within(limit: &str, case: impl FnOnce()) {
    if std::env::var_os("LACUNA_TEST_IS_APART").is_some() {
        lacuna_lab::traffic::allow_many_files();
        // A failure on any thread ends the test, and does not leave the others waiting.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1);
        }));
        return case();
    }
    let mut copy = Command::new("timeout");
    copy.args([limit, "unshare", "--map-root-user", "--net", "--mount"])
        .arg(std::env::current_exe().unwrap());
    copy.args(["--nocapture", "--exact", std::thread::current().name().unwrap()]);
    let run = copy.env("LACUNA_TEST_IS_APART", "").output().unwrap();
    let [output, errors] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.contains("ok. 1 passed"), "{}\n{output}{errors}", run.status);
}

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        let namespace = std::thread::spawn(make).join().unwrap();
        namespace.sh("ip link set lo up; echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad");
        namespace
    }

    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Moves the calling thread there.
    pub fn enter(&self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }

    /// Sockets and threads that `work` makes stay in the namespace.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            self.enter();
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    pub fn sh(&self, script: &str) -> String {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let run = self.run(|| Command::new("sh").args(["-ec", &script]).output().unwrap());
        let [output, errors] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(run.status.success(), "{script}\n{output}{errors}");
        output.trim().into()
    }
}
