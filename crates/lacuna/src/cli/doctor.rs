//! `lacuna doctor`: each channel's level, and whether sessions can start.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::packages::{CAGE, WL_CLIPBOARD, XWAYLAND, advice};
use lacuna_protocol::{Needs, Streams};
use serde::Serialize;

use super::options::DoctorOptions;
use crate::host::display::WindowSystem;
use crate::host::exec::kernel::Kernel;
use crate::host::hardware::Hardware;
use crate::host::network::Net;
use crate::host::network::bridge::Bridge;
use crate::host::protection::Protection;
use crate::host::scratch::Scratch;
use crate::host::share::Shared;
use crate::host::sound::Route;
use crate::host::{exec, firmware, kvm, modules};
use crate::plan::levels::{Conditions, Finding, Window, Wire, assess};
use crate::session::warden::{self, Warden};
use crate::ui::message::{harmless, print, print_json};

const INDENT: usize = 20;
const WIDTH: usize = 80;

#[derive(Serialize)]
struct Diagnosis {
    channels: Vec<Finding>,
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

pub fn run(options: &DoctorOptions) -> Result<()> {
    let protection = (!options.emulate).then(|| Protection::take(false));
    let inspect = |path| {
        Warden::start(None, Needs::default(), None)?.open_image(path, &options.image.allow_backing)
    };
    let image = options.image.path.as_deref().map(inspect).transpose()?;
    let system = WindowSystem::of_host();
    let no_display = "neither WAYLAND_DISPLAY nor DISPLAY is set, so sessions use --display none";
    let renderer = system.as_ref().context(no_display).and_then(|_| warden::renderer());
    let sound = Route::take(protection.as_ref(), Streams::Out);
    let bridge = match &options.net {
        Net::Bridge(interface) => Some(Bridge::attach(interface, protection.as_ref())?),
        _ => None,
    };
    let wire = match &options.net {
        Net::Nat => Some(Wire::Nat),
        Net::WireGuard(_) => Some(Wire::Tunnel),
        Net::None | Net::Bridge(_) => bridge.as_ref().map(|bridge| Wire::Bridge(&bridge.card)),
    };
    let hardware = Hardware::plan(&options.hardware, protection.as_ref())?;
    let conditions = Conditions {
        safeguards: protection.as_ref().map(|protection| protection.safeguards),
        disk: Some(image.and_then(|(chain, _)| chain.cached_because())),
        has_console: true,
        window: Some(Window { system, renderer: renderer.as_ref().ok().cloned() }),
        has_clipboard: true,
        files: Some(Shared::system(&[])?.keeps_access_times()),
        sound: Some(&sound),
        wire,
        hardware: Some(&hardware),
        has_token: true,
    };
    let scratch = |scratch: Scratch| {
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
        check("scratch", Scratch::create(None).map(scratch)),
        check("emulator", lacuna_emulator::check_qemu().map(|()| "QEMU, for --emulate".into())),
        check("modules", loaded_modules(protection.as_ref())),
        check("window", renderer.map(|renderer| format!("Vulkan, on {}", renderer.name))),
        check(
            "exec",
            Ok(Kernel::of_host().map_or_else(
                |why| format!("the starter guest's kernel: {why}"),
                |it| it.image.display().to_string(),
            )),
        ),
        check("cage", compositor()),
    ];
    let diagnosis = Diagnosis { channels: assess(&conditions), checks };
    Ok(if options.json { print_json(&diagnosis) } else { print(&table(&diagnosis)) }?)
}

fn loaded_modules(protection: Option<&Protection>) -> Result<String> {
    match protection {
        None => bail!("--emulate does not use the kernel modules"),
        Some(Protection { module: Err(refusal), .. }) => bail!(modules::explain(refusal)),
        Some(both) if both.safeguards.swaps_encrypted() => Ok("lacuna_core lacuna_swap".into()),
        Some(_) => Ok("lacuna_core; to let sessions swap, run `sudo modprobe lacuna_swap`".into()),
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
    for Finding { channel, level, reason, fix } in &diagnosis.channels {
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
