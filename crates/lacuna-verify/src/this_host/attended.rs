//! The screen, the keyboard and sound, which need the user.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::markers::{Counts, Form, Marker};
use super::shell::{MarkedShell, ShellKind};
use super::testbed::{Observation, Testbed, diagnose, lacuna_command};
use crate::diagnosis::Diagnosis;
use crate::report::{ControlResult, ExperimentResult};
use crate::scanner::Copies;

pub const FORMS: &[Form] = &[Form::Words, Form::Letters, Form::KeyEvents];
const PICTURE_CONTROL: &str = "the same picture in a file";
const KEYS_CONTROL: &str = "other keys, typed in the terminal";
const SOUND_CONTROL: &str = "`aplay`";

/// The picture is a MiB, which has this many markers.
const MARKERS_IN_PICTURE: usize = 4096;
/// How long the picture may take to reach the screen's buffer.
const LONGEST_DRAWING: Duration = Duration::from_secs(20);

pub fn open_terminal() -> Result<File> {
    File::open("/dev/tty").context("--this-host --all asks you to type, so it needs a terminal")
}

fn ask_for_enter(testbed: &Testbed, lines: &[&str]) -> Result<()> {
    lines.iter().copied().for_each(testbed.say);
    BufReader::new(open_terminal()?).read_line(&mut String::new())?;
    Ok(())
}

/// The script has the letters only with spaces between them, so a search finds only those that were typed.
fn ask_for_keys(marker: Marker, terminal: &str) -> String {
    format!(
        r#"(wanted="{}"; typed=; saved=$(stty -g); stty -icanon;
        printf '\nType these keys, with no spaces and no Enter. After a mistake, start again.\n\n    %s\n\n' "$wanted" >&0;
        until [ "${{typed%"$wanted"}}" != "$typed" ]; do typed="$typed$(dd bs=1 count=1 2>/dev/null) "; done;
        stty "$saved"; echo >&0) <>{terminal}"#,
        marker.keys_in_shell()
    )
}

fn draw(marker: Marker) -> String {
    let black_and_white = marker.words_in_shell("zzzz", "fffz");
    format!("{black_and_white} | dd bs=64k count=16 iflag=fullblock 2>/dev/null")
}

/// A square wave, 42 dB below the loudest.
fn play(marker: Marker, device: &str, seconds: u32) -> String {
    format!(
        "{} | aplay -q -D {device} -t raw -f dat -d {seconds}",
        marker.words_in_shell("fzfz", "zfzf")
    )
}

fn in_ram(counts: Counts, marker: Marker) -> Copies {
    Copies { ram: counts.of(&[marker]), ..Copies::NONE }
}

fn control_result(name: &'static str, counts: Counts, marker: Marker) -> ControlResult {
    let found = in_ram(counts, marker);
    ControlResult { name, found, is_complete: found.ram > 0 }
}

/// The options that keep a session from starting below the levels that the report will show.
fn requirements(diagnosis: &Diagnosis, channels: &[&str]) -> Result<String> {
    let mut options = String::new();
    for channel in channels {
        let level = &diagnosis.channel(channel)?.level;
        if level != "exposed" {
            options += &format!(" --require {channel}={level}");
        }
    }
    Ok(options)
}

pub fn unfinished_seat(testbed: &Testbed) -> Vec<Observation> {
    [("display", PICTURE_CONTROL), ("input", KEYS_CONTROL)]
        .map(|(channel, control)| testbed.unfinished(channel, testbed.harshest_ending(), control))
        .into()
}

pub fn seat(testbed: &Testbed) -> Result<Vec<Observation>> {
    let [picture, keys, controls_picture, controls_keys] = testbed.scanner.new_markers()?;
    let diagnosis = diagnose(testbed.lacuna, &["--display".as_ref(), "direct".as_ref()])?;

    (testbed.say)("first the control for the keyboard, here in this terminal");
    let mut control = testbed.start_control()?;
    control.process.ask(&format!("{} >&3", draw(controls_picture)))?;
    control.process.ask(&ask_for_keys(controls_keys, "/dev/tty"))?;
    let controls = testbed.end_control(control, FORMS)?;

    ask_for_enter(
        testbed,
        &[
            "next, a session takes the whole screen. On a desktop, that needs your password",
            "type the keys that it shows, and then nothing until this terminal asks again. It draws a band of stripes, and ends by itself",
            "press Enter to start it",
        ],
    )?;
    let required = requirements(&diagnosis, &["display", "input"])?;
    let run =
        format!("run --net none --audio none --display direct --console --memory 256{required}");
    let mut guest =
        MarkedShell::start(&lacuna_command(testbed.lacuna, &run), ShellKind::StarterGuest, None)?;
    // The guest keeps what was typed for as long as its terminal is open.
    guest.process.ask("exec 4</dev/tty1")?;
    guest.process.ask(&ask_for_keys(keys, "/dev/tty1"))?;
    guest.process.ask(&format!("{} of=/dev/fb0", draw(picture)))?;
    // The search reads the screen's own buffer only if it finds the picture in that buffer's form.
    let is_shown = |counts: Counts| counts.of(&[picture]) > MARKERS_IN_PICTURE / 2;
    let since = Instant::now();
    let running = loop {
        let is_last_try = since.elapsed() > LONGEST_DRAWING;
        let running = testbed.count_in_ram(&[Form::OpaqueWords, Form::Letters])?;
        if is_shown(running) || is_last_try {
            break running;
        }
    };

    let ending = testbed.harshest_ending();
    let (is_complete, left) = (guest.end(ending)?, testbed.count_in_ram(FORMS)?);
    let observe = |channel, marker, is_seen: bool, control| {
        let finding = ExperimentResult {
            has_lost_sight_of_markers: !is_seen,
            is_complete,
            ..testbed.finding(
                channel,
                ending,
                [diagnosis.channel(channel)?, diagnosis.channel("memory")?],
                in_ram(left, marker),
            )
        };
        anyhow::Ok(Observation { finding, markers: vec![marker], control })
    };
    Ok(vec![
        observe(
            "display",
            picture,
            is_shown(running),
            control_result(PICTURE_CONTROL, controls, controls_picture),
        )?,
        observe(
            "input",
            keys,
            running.of(&[keys]) > 0,
            control_result(KEYS_CONTROL, controls, controls_keys),
        )?,
    ])
}

pub fn unfinished_sound(testbed: &Testbed) -> Vec<Observation> {
    vec![testbed.unfinished("audio", testbed.harshest_ending(), SOUND_CONTROL)]
}

pub fn sound(testbed: &Testbed) -> Result<Vec<Observation>> {
    const WORDS: &[Form] = &[Form::Words];
    let [samples, controls_samples] = testbed.scanner.new_markers()?;
    ask_for_enter(
        testbed,
        &[
            "next, you will hear a quiet buzz twice. Pause any other sound, which would hide the markers",
            "press Enter to start",
        ],
    )?;
    let diagnosis = diagnose(testbed.lacuna, &[])?;
    let required = requirements(&diagnosis, &["audio"])?;
    let exec =
        format!("exec --net none --display none --audio out --memory 192 --cpus 1{required} -- sh");
    let mut guest =
        MarkedShell::start(&lacuna_command(testbed.lacuna, &exec), ShellKind::Exec, None)?;
    // The silence after a sound would replace it, so the session ends while it plays.
    guest.process.ask(&format!(
        "{} && {{ while :; do {}; done >/dev/null 2>&1 & }} && sleep 2",
        play(samples, "hw:0", 1),
        play(samples, "hw:0", 600)
    ))?;
    let running = testbed.count_in_ram(WORDS)?;
    let ending = testbed.harshest_ending();
    let (is_complete, left) = (guest.end(ending)?, testbed.count_in_ram(WORDS)?);

    let mut control = testbed.start_control()?;
    control
        .process
        .ask(&format!("{} >/dev/null 2>&1 & sleep 3", play(controls_samples, "default", 600)))?;
    let control =
        control_result(SOUND_CONTROL, testbed.end_control(control, WORDS)?, controls_samples);
    let finding = ExperimentResult {
        has_lost_sight_of_markers: running.of(&[samples]) == 0,
        is_complete,
        ..testbed.finding(
            "audio",
            ending,
            [diagnosis.channel("audio")?, diagnosis.channel("memory")?],
            in_ram(left, samples),
        )
    };
    Ok(vec![Observation { finding, markers: vec![samples], control }])
}
