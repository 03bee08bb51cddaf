//! Text from users, images and guests stays text.

/// Whether a terminal would obey it, or it would turn the text around.
pub fn is_obeyed(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells those characters out.
pub fn harmless(text: &str) -> String {
    text.chars()
        .map(|c| if is_obeyed(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// `place` is the scratch file's folder.
pub fn awaits_space(place: &str) -> String {
    format!(
        "the scratch disk is full, so the guest waits, and loses nothing; free some space in {place}, and it goes on"
    )
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_spelled_out_and_accents_are_kept() {
        assert_eq!(super::harmless("é \x1b]0;x\x07\n\u{202e}"), r"é \u{1b}]0;x\u{7}\n\u{202e}");
    }
}
