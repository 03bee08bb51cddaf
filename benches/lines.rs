//! The Lacuna paper's Table 3: how much code outside the VMM handles a session's plaintext.

use std::fs;

use lacuna_lab::workspace;

use crate::measure::{Row, work};

/// Whole files, and the paper's count.
const PARTS: [(&str, &[&str], f64); 4] = [
    ("display: the shaders", &["shaders/decrypt.wgsl", "shaders/present.wgsl"], 725.0),
    ("sound", &["kernel-patches/snd/ring.c", "kernel-patches/snd/mixer.c"], 308.0),
    ("USB", &["kernel-patches/usb/readers.c"], 414.0),
    ("network", &["kernel-patches/net/send.c", "kernel-patches/net/receive.c"], 208.0),
];

fn lines_of_code(file: &str) -> usize {
    let text = fs::read_to_string(workspace().join(file)).unwrap();
    let is_comment =
        |line: &str| line == "*" || ["//", "/*", "* ", "*/"].iter().any(|it| line.starts_with(it));
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line)).count()
}

pub fn count() -> Vec<Row> {
    let row = |(part, files, papers): (&str, &[&str], f64)| {
        let ours = files.iter().map(|file| lines_of_code(file)).sum::<usize>();
        Row::new(work(part, "lines"), &[ours as f64], &[papers])
    };
    PARTS.map(row).into()
}
