//! `lacuna doctor`: each channel's level, and whether sessions can start.

mod diagnosis;
mod next_step;
mod overview;
mod reasons;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::Renderer;
use lacuna_protocol::packages::{SWAY, WL_CLIPBOARD, XWAYLAND, advice};

use self::diagnosis::{Diagnosis, check};
use self::next_step::Circumstances;
use super::options::DoctorOptions;
use crate::config::{GuestConfig, NetworkOptions, Role, SessionConfig, Workload};
use crate::host::exec::kernel::ExecKernel;
use crate::host::protection::Protection;
use crate::host::scratch::ScratchFile;
use crate::host::{exec, firmware, kvm, modules};
use crate::plan::plan;
use crate::process::desktop;
use crate::runner::probe;
use crate::ui::message::{print, print_json, wrapped};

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
        check(
            "bios",
            firmware::bios().and_then(|it| Ok(shown([it, firmware::bios_video(false)?]))),
        ),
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
        check("sway", compositor()),
    ];
    let diagnosis = Diagnosis { channels: plan(&config, &facts)?.levels, checks };
    if options.json {
        return Ok(print_json(&diagnosis)?);
    }
    let host =
        Circumstances::of_host(resources.protection.as_deref(), facts.window_system.is_some());
    let mut paragraphs = vec![wrapped("", overview::verdict(&diagnosis, config.emulate))];
    paragraphs.push(match options.verbose {
        true => reasons::tables(&diagnosis),
        false => overview::channels(&diagnosis) + "`lacuna doctor --verbose` gives the reasons.\n",
    });
    paragraphs
        .extend(next_step::choose(&diagnosis, &config, host).map(|it| wrapped("Next step: ", &it)));
    Ok(print(&paragraphs.join("\n"))?)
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
    let needs = [("sway", SWAY), ("Xwayland", XWAYLAND), ("wl-copy", WL_CLIPBOARD)];
    let missing: Vec<_> = needs
        .into_iter()
        .filter(|(program, _)| !exec::is_installed(program))
        .map(|it| it.1)
        .collect();
    ensure!(missing.is_empty(), "for graphical programs under `lacuna exec`, {}", advice(&missing));
    Ok("sway, for graphical programs under `lacuna exec`".into())
}
