//! `lacuna doctor`: each channel's level, and whether sessions can start.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::Renderer;
use lacuna_protocol::packages::{CAGE, WL_CLIPBOARD, XWAYLAND, advice};
use serde::Serialize;

use super::options::DoctorOptions;
use crate::config::{GuestConfig, NetworkOptions, Role, SessionConfig, Workload};
use crate::host::exec::kernel::ExecKernel;
use crate::host::protection::Protection;
use crate::host::scratch::ScratchFile;
use crate::host::{exec, firmware, kvm, modules};
use crate::plan::levels::ChannelLevel;
use crate::plan::plan;
use crate::process::desktop;
use crate::runner::probe;
use crate::ui::message::{harmless, print, print_json};

const INDENT: usize = 20;
const WIDTH: usize = 80;

#[derive(Serialize)]
struct Diagnosis {
    channels: Vec<ChannelLevel>,
    checks: Vec<Check>,
}

/// Something that a session needs, or that one way to start it does.
#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

fn check(name: &'static str, outcome: Result<String>) -> Check {
    Check {
        name,
        ok: outcome.is_ok(),
        detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
    }
}

fn survey(options: &DoctorOptions) -> Result<SessionConfig> {
    let guest = GuestConfig { boot: options.image.boot(), ..GuestConfig::default() };
    let config = SessionConfig {
        workload: Workload::Guest(guest.into()),
        role: Role::Survey,
        display: options.display,
        hardware: options.hardware.clone(),
        network: NetworkOptions { net: options.net.clone(), ..NetworkOptions::default() },
        emulate: options.emulate,
        ..SessionConfig::default()
    };
    config.validate()
}

fn describe_renderer(renderer: Renderer) -> String {
    match renderer {
        Renderer::Cpu => "drawn on the processor".into(),
        Renderer::Gpu { name, .. } => format!("Vulkan, on {name}"),
    }
}

/// It takes a session's road, and stops after the plan.
pub fn run(options: &DoctorOptions) -> Result<()> {
    let config = survey(options)?;
    let (mut facts, resources) = probe(&config, None)?;
    let no_display = "neither WAYLAND_DISPLAY nor DISPLAY is set, so sessions use --display none";
    let renderer =
        facts.window_system.as_ref().context(no_display).and_then(|_| desktop::renderer());
    facts.renderer = renderer.as_ref().ok().cloned();
    let scratch = |scratch: ScratchFile| {
        format!(
            "{}{}",
            scratch.place,
            if scratch.fell_back { ", a tmpfs: writes take RAM" } else { "" }
        )
    };
    let shown = |files: [PathBuf; 2]| files.map(|it| it.display().to_string()).join(" ");
    let checks = vec![
        check("kvm", kvm::open().map(|_| "/dev/kvm".into())),
        check("bios", firmware::bios().and_then(|it| Ok(shown([it, firmware::bios_video()?])))),
        check("uefi", firmware::uefi().map(shown)),
        check("scratch", ScratchFile::create(None).map(scratch)),
        check("emulator", lacuna_emulator::check_qemu().map(|()| "QEMU, for --emulate".into())),
        check("modules", loaded_modules(resources.protection.as_deref())),
        check("window", renderer.map(describe_renderer)),
        check(
            "exec",
            Ok(ExecKernel::of_host().map_or_else(
                |why| format!("uses the starter guest's kernel, because {why}"),
                |it| it.image.display().to_string(),
            )),
        ),
        check("cage", compositor()),
    ];
    let diagnosis = Diagnosis { channels: plan(&config, &facts)?.levels, checks };
    Ok(if options.json { print_json(&diagnosis) } else { print(&table(&diagnosis)) }?)
}

fn loaded_modules(protection: Option<&Protection>) -> Result<String> {
    match protection {
        None => bail!("--emulate does not use the kernel modules"),
        Some(Protection::Stock(stock)) => bail!(modules::explain(&stock.refusal)),
        Some(both) if both.safeguards().swaps_encrypted() => Ok(modules::loaded().join(" ")),
        Some(_) => Ok(format!(
            "{}; to let sessions swap, run `sudo modprobe lacuna_swap`",
            modules::loaded().join(" ")
        )),
    }
}

fn compositor() -> Result<String> {
    let needs = [("cage", CAGE), ("Xwayland", XWAYLAND), ("wl-copy", WL_CLIPBOARD)];
    let missing: Vec<_> = needs
        .into_iter()
        .filter(|(program, _)| !exec::is_installed(program))
        .map(|it| it.1)
        .collect();
    ensure!(missing.is_empty(), "for graphical programs under `lacuna exec`, {}", advice(&missing));
    Ok("cage, for graphical programs under `lacuna exec`".into())
}

fn table(diagnosis: &Diagnosis) -> String {
    let mut text = row("CHANNEL", "LEVEL", "WHY");
    for ChannelLevel { channel, level, reason, fix } in &diagnosis.channels {
        text += &row(&channel.to_string(), &level.to_string(), reason);
        if !fix.is_empty() {
            text += &row("", "", &format!("Fix: {fix}"));
        }
    }
    text += &format!("\n{}", row("NEEDS", "STATE", "DETAIL"));
    for Check { name, ok, detail } in &diagnosis.checks {
        text += &row(name, if *ok { "ok" } else { "unusable" }, detail);
    }
    text
}

fn row(name: &str, state: &str, prose: &str) -> String {
    let options = textwrap::Options::new(WIDTH - INDENT)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines = textwrap::wrap(&harmless(prose), options).join(&format!("\n{:INDENT$}", ""));
    format!("{name:<10}{state:<10}{lines}\n")
}
