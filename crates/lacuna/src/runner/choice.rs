//! Settles what a command starts: an image that boots, or a checkpoint.

use anyhow::{Result, ensure};
use lacuna_images::recipe::DESKTOP_IMAGE;

use super::{System, run};
use crate::cli::checkpoint::{Origin, Store};
use crate::cli::options::{ExecOptions, Guest, RunOptions};
use crate::host::image::open_file;
use crate::host::{exec, kvm};
use crate::plan::peripherals::Peripherals;
use crate::ui::message::say;

/// As from a shell.
const NOT_FOUND: u8 = 127;

/// Any command but `lacuna exec`.
pub fn guest(mut options: RunOptions) -> Result<u8> {
    let mut origin = match options.session.origin.take() {
        None => Origin::named(System::Guest(&options))?,
        frozen => frozen,
    };
    if options.desktop && origin.is_none() {
        origin = choose_desktop(&mut options)?;
    }
    origin.iter().for_each(|origin| origin.facts().shape(&mut options));
    options.session.origin = origin;
    run(System::Guest(&options))
}

fn choose_desktop(options: &mut RunOptions) -> Result<Option<Origin>> {
    ensure!(
        options.image.path.is_none() && options.kernel.is_none(),
        "--desktop is an image itself, and cannot go with another, or with --kernel"
    );
    // The first build takes minutes, so what is sure to fail does so before it.
    Peripherals::choose(System::Guest(options))?;
    options.document.as_deref().map(open_file).transpose()?;
    if options.session.emulate { lacuna_emulator::check_qemu() } else { kvm::open().map(drop) }?;
    let image = Guest::Desktop.get()?.join(DESKTOP_IMAGE);
    let origin = Origin::current(System::Guest(options))?;
    let is_public = options.session.role.is_public();
    options.image.path =
        Some(if is_public { Store::of_user()?.keep_image(&image)? } else { image });
    Ok(origin)
}

/// `lacuna exec`.
pub fn program(mut options: ExecOptions) -> Result<u8> {
    if let Some(name) =
        exec::missing_program(&options).filter(|_| !options.session.in_emulated_host)
    {
        say(&format!("{}: command not found", name.display()));
        return Ok(NOT_FOUND);
    }
    let origin = match Origin::named(System::Host(&options))? {
        None => Origin::current(System::Host(&options))?,
        named => named,
    };
    origin.iter().for_each(|origin| origin.facts().shape_session(&mut options.session));
    options.session.origin = origin;
    run(System::Host(&options))
}
