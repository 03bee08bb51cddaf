//! What the user can ask of Lacuna in a session's window, by the bar or by Ctrl+Alt and a letter.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Copy,
    Paste,
    SendFile,
    Save,
    Help,
    End,
}

pub struct CommandEntry {
    pub command: Command,
    /// Linux's code for the key, and that key's letter on a US keyboard.
    pub code: u16,
    pub letter: &'static str,
    pub label: &'static str,
    pub purpose: &'static str,
}

/// In the bar's order.
pub static COMMANDS: [CommandEntry; 6] = {
    const fn entry(command: Command, code: u16, words: [&'static str; 3]) -> CommandEntry {
        CommandEntry { command, code, letter: words[0], label: words[1], purpose: words[2] }
    }
    [
        entry(Command::Copy, 46, ["C", "Copy", "Take the selected text to the host's clipboard"]),
        entry(
            Command::Paste,
            47,
            ["V", "Paste", "Give the session the host's copied text or picture"],
        ),
        entry(
            Command::SendFile,
            24,
            ["O", "Send a file", "Put a file in the session's ~/Imported"],
        ),
        entry(Command::Save, 31, ["S", "Save", "Review the session's files, and save some now"]),
        entry(Command::Help, 35, ["H", "Help", "Show this page"]),
        entry(Command::End, 16, ["Q", "End", "End the session, after a chance to save"]),
    ]
};
