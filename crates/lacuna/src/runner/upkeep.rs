//! Keeps the built-in guests fresh, and their checkpoints current. Each job is one of Lacuna's own
//! commands, in a process that never held a session.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lacuna_images::recipe::cache_folder;
use lacuna_images::settings::GuestSettings;
use lacuna_protocol::SoundStreams;
use nix::sys::signal::SigSet;
use rustix::rand::{GetRandomFlags, getrandom};

use super::guests;
use super::origin::SavedOrigin;
use super::probe::first_facts;
use crate::config::{
    BuiltinGuest, CheckpointName, ExecConfig, GuestConfig, Role, SessionConfig, Workload,
};
use crate::plan::{Console, Peripherals};
use crate::ui::message::say;

const REFRESH_AFTER_DAYS: u64 = 7;
/// `off` for tests and scripts. `on` also starts the work under emulation, where it takes a processor for long.
const SWITCH: &str = "LACUNA_BACKGROUND";
/// A mirror that heard from the host at once would learn when a session had ended.
const LONGEST_DELAY: Duration = Duration::from_hours(1);
/// A checkpoint that cannot be made must not cost a boot after each session.
const AFTER_FAILURE: Duration = Duration::from_hours(1);
const NICENESS: i32 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Checkpoint,
    GatewayCheckpoint,
    ExecCheckpoint,
    Refresh,
}

/// Each other guest's refresh includes the starter guest's.
fn old_guest() -> Option<BuiltinGuest> {
    let is_old = |guest: &_| guests::age_in_days(*guest) >= Some(REFRESH_AFTER_DAYS);
    [BuiltinGuest::Desktop, BuiltinGuest::Tor, BuiltinGuest::Minimal].into_iter().find(is_old)
}

/// Any current one will do, so a user who has made their own gets no second.
fn lacks_checkpoint(emulate: bool) -> bool {
    let guest = GuestConfig { is_desktop: true, ..GuestConfig::default() };
    let config =
        SessionConfig { workload: Workload::Guest(guest.into()), emulate, ..Default::default() };
    let sound = Some(SoundStreams::Out);
    let peripherals = Peripherals {
        has_window: true,
        console: Console::None,
        sound,
        has_screen: true,
        card: sound,
    };
    guests::recipe(BuiltinGuest::Desktop).find().is_some()
        && SavedOrigin::current(&config, peripherals).is_err()
}

fn lacks_gateway_checkpoint(emulate: bool) -> bool {
    let config = SessionConfig::tor_gateway(Role::Private, emulate);
    let peripherals = Peripherals {
        has_window: false,
        console: Console::None,
        sound: None,
        has_screen: false,
        card: None,
    };
    guests::recipe(BuiltinGuest::Tor).find().is_some()
        && SavedOrigin::current(&config, peripherals).is_err()
}

fn lacks_exec_checkpoint(emulate: bool) -> bool {
    let config = SessionConfig {
        workload: Workload::Exec(ExecConfig::default()),
        emulate,
        ..Default::default()
    };
    Peripherals::choose(&config, &first_facts(None))
        .is_ok_and(|it| SavedOrigin::current(&config, it).is_err())
}

impl Job {
    fn note(self) -> Result<PathBuf> {
        let name = match self {
            Self::Refresh => "refresh.failure",
            Self::Checkpoint => "checkpoint.failure",
            Self::GatewayCheckpoint => "gateway.failure",
            Self::ExecCheckpoint => "exec.failure",
        };
        Ok(cache_folder()?.join(name))
    }

    /// Why its last run in the background failed, unless that no longer matters.
    pub fn failure(self) -> Option<String> {
        let cause = fs::read_to_string(self.note().ok()?).ok()?;
        match self {
            Self::Refresh => old_guest().map(|_| format!("the last refresh failed: {cause}")),
            Self::Checkpoint => Some(format!("the last checkpoint failed: {cause}")),
            Self::ExecCheckpoint => Some(format!("the last checkpoint for exec failed: {cause}")),
            Self::GatewayCheckpoint => {
                Some(format!("the Tor gateway's last checkpoint failed: {cause}"))
            }
        }
    }

    fn has_just_failed(self) -> bool {
        let age = || self.note().ok()?.metadata().ok()?.modified().ok()?.elapsed().ok();
        age().is_some_and(|it| it < AFTER_FAILURE)
    }

    /// `None` if there is nothing to do.
    fn arguments(self, emulate: bool) -> Option<String> {
        let (suffix, option) = if emulate { ("-emulated", " --emulate") } else { ("", "") };
        match self {
            Self::Checkpoint => lacks_checkpoint(emulate).then(|| {
                format!(
                    "checkpoint create {}desktop{suffix} --replace --desktop --net none{option}",
                    CheckpointName::AUTOMATIC
                )
            }),
            Self::GatewayCheckpoint => lacks_gateway_checkpoint(emulate).then(|| {
                format!(
                    "checkpoint create {}tor{suffix} --replace --tor-gateway{option}",
                    CheckpointName::AUTOMATIC
                )
            }),
            Self::ExecCheckpoint => lacks_exec_checkpoint(emulate).then(|| {
                format!(
                    "checkpoint create {}exec{suffix} --replace --exec{option}",
                    CheckpointName::AUTOMATIC
                )
            }),
            Self::Refresh => {
                old_guest().map(|it| format!("image build {} --refresh{option}", guests::name(it)))
            }
        }
    }
}

struct Upkeep {
    /// Taken at the start, since an upgrade meanwhile deletes this process's own file.
    lacuna: PathBuf,
    emulate: bool,
    is_in_background: bool,
}

impl Upkeep {
    /// Each run takes the first guest that is old, which is the desktop guest and then the Tor gateway.
    fn refresh(&self) -> Result<()> {
        self.run(Job::Refresh).and_then(|()| self.run(Job::Refresh))
    }

    fn run(&self, job: Job) -> Result<()> {
        if let Some(arguments) = job.arguments(self.emulate) {
            let mut command = Command::new(&self.lacuna);
            command.args(arguments.split(' ')).env(SWITCH, "off").stdout(Stdio::null());
            command.stderr(if self.is_in_background { Stdio::piped() } else { Stdio::inherit() });
            let ended = command.output()?;
            if self.is_in_background && !ended.status.success() {
                fs::write(job.note()?, last_words(&ended.stderr))?;
            }
            ensure!(ended.status.success(), "`lacuna {arguments}` failed");
        }
        let _absent = fs::remove_file(job.note()?);
        Ok(())
    }
}

/// The messages that follow the last step, on one line.
fn last_words(said: &[u8]) -> String {
    let said = String::from_utf8_lossy(said);
    let is_step = |line: &str| line.starts_with("lacuna:  ") || line.contains("not ready yet");
    let mut lines: Vec<_> = said.lines().rev().take_while(|line| !is_step(line)).take(4).collect();
    lines.reverse();
    lines.join(" ").replace("lacuna: ", "")
}

fn random_delay() -> Result<Duration> {
    let mut bytes = [0; 4];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(Duration::from_secs(u64::from(u32::from_le_bytes(bytes)) % LONGEST_DELAY.as_secs()))
}

/// Does what is due. Only in the background do the user's settings hold it back. Only someone who uses `exec`
/// gets a checkpoint for it.
pub fn run(emulate: bool, is_in_background: bool, is_for_exec: bool) -> Result<()> {
    if is_in_background {
        // Closing the terminal must not end it, and the warden's blocked signals must.
        let _leads_a_group = rustix::process::setsid();
        SigSet::all().thread_unblock()?;
        rustix::process::nice(NICENESS)?;
    }
    let cache = cache_folder()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("upkeep.lock")).context("cannot write to the cache")?;
    if lock.try_lock().is_err() {
        say("that work is already going on in the background");
        return Ok(());
    }
    let upkeep = Upkeep { lacuna: env::current_exe()?, emulate, is_in_background };
    if !is_in_background {
        let has_exec_failed = Job::ExecCheckpoint.note()?.exists();
        // Offline, the old guest still gets its checkpoint.
        return upkeep
            .refresh()
            .and(upkeep.run(Job::GatewayCheckpoint))
            .and(upkeep.run(Job::Checkpoint))
            .and(if has_exec_failed { upkeep.run(Job::ExecCheckpoint) } else { Ok(()) });
    }
    let settings = GuestSettings::of_user()?;
    let make_checkpoint = || {
        let guests = [Job::GatewayCheckpoint, Job::Checkpoint];
        for job in if is_for_exec { &[Job::ExecCheckpoint][..] } else { &guests }.iter().copied() {
            let _noted =
                (settings.makes_checkpoint && !job.has_just_failed()).then(|| upkeep.run(job));
        }
    };
    make_checkpoint();
    if settings.refreshes && !is_for_exec && old_guest().is_some() {
        std::thread::sleep(random_delay()?);
        upkeep.refresh()?;
        make_checkpoint();
    }
    Ok(())
}

fn may_start(switch: Option<&str>, is_emulated: bool) -> bool {
    switch.map_or(!is_emulated, |it| it.eq_ignore_ascii_case("on"))
}

/// Starts [`run`] in the background, where it outlasts this process and its terminal. Nobody waits for its result.
pub fn start(emulate: bool, may_lack_checkpoint: bool, is_for_exec: bool) {
    // The lab and `lacuna verify` run their sessions in the emulated host.
    let is_emulated = emulate || Path::new(lacuna_emulator::STATE).exists();
    if !may_start(env::var(SWITCH).ok().as_deref(), is_emulated) {
        return;
    }
    let start = || {
        let settings = GuestSettings::of_user()?;
        if settings.makes_checkpoint && may_lack_checkpoint
            || settings.refreshes && !is_for_exec && old_guest().is_some()
        {
            let mut command = Command::new(env::current_exe()?);
            command
                .args(["image", "upkeep", "--in-background"])
                .args(emulate.then_some("--emulate"))
                .args(is_for_exec.then_some("--exec"));
            // The folder could tell what the session was about.
            command.current_dir("/").env_remove("PWD").env_remove("OLDPWD");
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = start() {
        say(&format!("the built-in guests are not being kept up to date: {error:#}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emulation_starts_nothing_unless_it_is_asked_to() {
        let starts = |is_emulated| {
            [None, Some("on"), Some("off"), Some("0")].map(|it| may_start(it, is_emulated))
        };
        assert_eq!(starts(false), [true, true, false, false]);
        assert_eq!(starts(true), [false, true, false, false]);
    }

    #[test]
    fn a_failure_is_noted_without_the_steps_before_it() {
        let said = b"lacuna: renewing\nlacuna:   reading\nlacuna: no lists. apt said: E: a\nE: b\n";
        assert_eq!(last_words(said), "no lists. apt said: E: a E: b");
    }
}
