//! `lacuna modules`: the kernel modules alone, without the rest of `lacuna setup`.

use anyhow::Result;

use super::options::ModulesCommand;
use crate::host::elevation::{self, RootCommand};
use crate::host::setup::install_script;

pub fn run(command: ModulesCommand) -> Result<u8> {
    let action = match command {
        ModulesCommand::Install => "install",
        ModulesCommand::Remove => "remove",
    };
    if elevation::is_root() {
        return Ok((!install_script(action)?).into());
    }
    let mut root = RootCommand::new(&format!("{action} kernel modules"))?;
    root.command.args(["modules", action]);
    root.run()
}
