use std::io::{self, ErrorKind, IsTerminal, Write};

/// Tells the user something, in one line of standard error.
pub fn say(text: &str) {
    let mut errors = io::stderr();
    // The terminal may be in raw mode.
    let end = if errors.is_terminal() { "\r\n" } else { "\n" };
    let _ = errors.write_all(format!("lacuna: {}{end}", harmless(text)).as_bytes());
}

/// Writes a command's result. A reader that has seen enough is no error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Spells out the characters that a terminal would obey, since messages quote names from images.
pub fn harmless(text: &str) -> String {
    let is_obeyed =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_obeyed(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_spelled_out_and_accents_are_kept() {
        assert_eq!(super::harmless("é \x1b]0;x\x07\n\u{202e}"), r"é \u{1b}]0;x\u{7}\n\u{202e}");
    }
}
