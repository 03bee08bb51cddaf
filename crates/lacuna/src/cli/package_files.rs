//! What a distribution's package puts under /usr/share, made from the command line's own description.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::options::Cli;
use crate::host::launcher::entries::{DesktopEntries, ICON};
use crate::host::seat::polkit;

/// Where `scripts/install-files` installs it.
const PROGRAM: &str = "/usr/libexec/lacuna/lacuna";
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/lacuna"),
    (Shell::Fish, "fish/vendor_completions.d/lacuna.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_lacuna"),
];

fn put(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    Ok(fs::write(path, contents)?)
}

/// Turns one paragraph of [`super::help`] into a section of a man page.
fn man_section(paragraph: &str) -> String {
    let escaped = paragraph.replace('-', r"\-").replace('~', r"\(ti").replace('`', r"\(ga");
    let (heading, body) = escaped.split_once(":\n").unwrap_or(("Notes", &escaped));
    let lines: Vec<_> = body.lines().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect();
    format!(".SH {}\n.nf\n{}\n.fi\n", heading.to_uppercase(), lines.join("\n"))
}

fn put_man_pages(folder: &Path, command: &clap::Command) -> Result<()> {
    // clap_mangen would run the notes' tables together, under the heading EXTRA.
    let page = clap_mangen::Man::new(command.clone().after_help(None))
        .source(format!("Lacuna {}", lacuna_protocol::VERSION));
    let mut text = Vec::new();
    page.render(&mut text)?;
    for help in [command.get_before_help(), command.get_after_help()].into_iter().flatten() {
        text.extend(help.to_string().split("\n\n").map(man_section).collect::<String>().bytes());
    }
    put(&folder.join(page.get_filename()), text)?;
    command
        .get_subcommands()
        .filter(|it| !it.is_hide_set())
        .try_for_each(|it| put_man_pages(folder, it))
}

pub fn write(share: &Path) -> Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    put_man_pages(&share.join("man/man1"), &command)?;
    for (shell, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "lacuna", &mut script);
        put(&share.join(name), script)?;
    }
    for (id, text) in (DesktopEntries { program: "lacuna".as_ref(), emulate: false }).fixed()? {
        put(&share.join("applications").join(id), text)?;
    }
    put(&share.join("polkit-1/actions/org.lacuna.policy"), polkit::policy(PROGRAM.as_ref()))?;
    put(&share.join(ICON.0), ICON.1)
}
