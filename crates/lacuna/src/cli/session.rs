//! The one road from a configuration to a running session. The signals and the terminal are handled here, since
//! they belong to the command, and not to any one session.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::Result;
use lacuna_base::frame;
use lacuna_emulator::agent::follow_real_clock;
use lacuna_monitor::console::{SavedTerminal, undo_guest_modes};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use rustix::process::set_parent_process_death_signal;

use crate::config::{Net, SessionConfig, Start};
use crate::host::{exec, hibernation, seat};
use crate::plan::{Console, Peripherals};
use crate::runner::{self, InnerSession, SavedOrigin};
use crate::session::guest_tasks::Program;
use crate::session::registry;
use crate::ui::message::say;

/// As from a shell.
const NOT_FOUND: u8 = 127;

/// Returns the exit status, once the session is wiped. A template is saved into `checkpoint`.
pub fn run(config: SessionConfig, checkpoint: Option<&File>) -> Result<u8> {
    if let Some(name) = exec::missing_program(&config) {
        say(&format!("{}: command not found", name.display()));
        return Ok(NOT_FOUND);
    }
    // An agent in an old checkpoint could not pass them on.
    if config.exec().is_some() && runner::has_current_agent(&config) {
        exec::inherited::adopt()?;
        exec::remember_limits();
    }
    let (config, origin) = runner::choose_origin(config)?;
    let has_booted = origin.is_none();
    let outcome = run_from(&config, origin, checkpoint);
    // A helper ends while the session that started it goes on.
    let has_tor = config.network.net == Net::Tor;
    if (config.is_desktop_guest() || has_tor) && !config.role.is_public() && !config.is_helper() {
        runner::upkeep::start(config.emulate, has_booted || has_tor, false);
    }
    if config.exec().is_some()
        && has_booted
        && outcome.is_ok()
        && config.start == Start::Quickest
        && !config.role.is_public()
    {
        runner::upkeep::start(config.emulate, true, true);
    }
    outcome
}

/// The same for a session whose origin is settled.
pub fn run_from(
    config: &SessionConfig,
    origin: Option<SavedOrigin>,
    checkpoint: Option<&File>,
) -> Result<u8> {
    let peripherals = Peripherals::choose(config, &runner::first_facts(origin.as_ref()))?;
    if peripherals.has_window || config.runs_program() {
        // After Ctrl-Z the window would still close, with nobody awake to end the session. A program must first
        // give the terminal back. This comes before any thread, so that each inherits it.
        SigSet::from(Signal::SIGTSTP).thread_block()?;
    }
    if config.is_direct() {
        SigSet::from(seat::SWITCH_SIGNAL).thread_block()?;
    }
    let (facts, mut resources) = runner::probe(config, origin)?;
    let plan = runner::plan_to_run(config, facts, &mut resources)?;
    let session = runner::prepare(config, &plan, resources, checkpoint)?;
    at_console(peripherals.console, || session.run(catch_signals(config.runs_program())?))
}

/// A safe copy's renderer, or a gateway. Its configuration comes on standard input.
pub fn run_helper() -> Result<u8> {
    const MAX_CONFIG: usize = 1 << 20;
    set_parent_process_death_signal(Some(registry::STOP))?;
    // What follows the configuration is the monitor's to read, so no buffer may take it.
    let input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    run(frame::receive(input, MAX_CONFIG)?, None)
}

/// The half of `--emulate` that runs in the emulated host, which has no terminal.
pub fn run_emulated() -> Result<u8> {
    let session = InnerSession::receive()?.prepare()?;
    let signals = catch_signals(false)?;
    std::thread::spawn(|| {
        follow_real_clock().inspect_err(|error| {
            say(&format!("the guest's clock will not follow a suspend: {error}"))
        })
    });
    session.run(signals)
}

/// From here on, signals no longer end the process by themselves.
fn catch_signals(runs_program: bool) -> Result<SignalFd> {
    let programs = if runs_program { Program::signals() } else { SigSet::empty() };
    Ok(lacuna_erase::process::catch_ending_signals(programs | hibernation::SIGNAL)?)
}

/// Runs a session, and puts the terminal back however it ends.
fn at_console(console: Console, session: impl FnOnce() -> Result<u8>) -> Result<u8> {
    if console != Console::Streams {
        return session();
    }
    let terminal =
        SavedTerminal::of(File::from(std::io::stdin().as_fd().try_clone_to_owned()?).into());
    terminal.wait_for_foreground()?;
    let outcome = session();
    drop(terminal);
    undo_guest_modes(std::io::stdout());
    outcome
}
