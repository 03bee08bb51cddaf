//! Paths as text to show, and text as paths.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lacuna_base::text::{harmless, is_obeyed};
use lacuna_protocol::guest::MAX_FILE_NAME;

pub fn shown(path: &Path) -> String {
    harmless(&path.to_string_lossy())
}

/// With `~` for the home folder.
pub fn shown_path(path: &Path) -> String {
    let home = std::env::home_dir().filter(|it| it.parent().is_some());
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => shown(Path::new("~").join(rest).components().as_path()),
        None => shown(path),
    }
}

pub fn shown_size(size: u64) -> String {
    let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "kB")];
    match units.into_iter().find(|(unit, _)| size >= *unit) {
        Some((unit, name)) => format!("{}.{} {name}", size / unit, size % unit * 10 / unit),
        None => format!("{size} byte{}", if size == 1 { "" } else { "s" }),
    }
}

/// The last name of a path, made one that is not hidden and is no option. A long one keeps its extension.
pub fn plain_name(path: &OsStr) -> OsString {
    let path = path.to_string_lossy();
    let last = path.rsplit('/').next().unwrap_or_default().replace(is_obeyed, "_");
    let end = &last[last.ceil_char_boundary(last.len().saturating_sub(MAX_FILE_NAME))..];
    let plain = end.trim_start_matches(['.', '-', '~', ' ']).trim_end();
    if plain.is_empty() { "file" } else { plain }.into()
}

/// Whether it is only names: none is empty, `.` or `..`.
pub fn is_normal(path: &OsStr) -> bool {
    let bytes = path.as_bytes();
    let mut names = bytes.strip_prefix(b"/").unwrap_or(bytes).split(|byte| *byte == b'/');
    !bytes.contains(&0) && names.all(|name| !matches!(name, b"" | b"." | b".."))
}

/// Where text that the user has typed leads, from `folder`.
pub fn typed_path(typed: &str, folder: &Path) -> PathBuf {
    let in_home = Path::new(typed).strip_prefix("~").ok().zip(std::env::home_dir());
    let path = in_home.map_or_else(|| folder.join(typed), |(rest, home)| home.join(rest));
    // A slash at its end says that it is a folder.
    if typed.ends_with('/') { path.join("") } else { path }
}

/// The absolute path without links, for a file that need not exist yet.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    let mut missing = Vec::new();
    let mut links = 0;
    loop {
        let error = match path.canonicalize() {
            Ok(real) => {
                return Ok(real
                    .iter()
                    .chain(missing.iter().rev().map(OsString::as_os_str))
                    .collect());
            }
            Err(error) => error,
        };
        let target = path.read_link().ok().filter(|_| links < MAX_LINKS);
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let name = path.file_name().filter(|_| is_missing).ok_or(error)?.to_owned();
        path.pop();
        match target {
            Some(target) => (path, links) = (path.join(target), links + 1),
            None => missing.push(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_is_shown_as_text_and_saved_as_one_plain_name() {
        let long = format!("{}é.pdf", "x".repeat(900));
        let cases = [
            ("../../.ssh/authorized_keys", "authorized_keys"),
            ("/home/me/.bashrc", "bashrc"),
            ("..", "file"),
            ("a/", "file"),
            ("-rf", "rf"),
            ("two\nlines\x1b]0;x\x07\0", "two_lines_]0;x__"),
            ("gpj.\u{202e}exe", "gpj._exe"),
            (&long, &format!("{}é.pdf", "x".repeat(249))),
        ];
        for (name, expected) in cases {
            assert_eq!(plain_name(name.as_ref()), expected);
            assert!(!shown(name.as_ref()).contains(is_obeyed));
        }
    }

    #[test]
    fn a_path_is_resolved_as_far_as_it_exists_and_through_a_link_that_leads_nowhere() {
        let folder = tempfile::tempdir().unwrap();
        let real = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("new/target", real.join("link")).unwrap();
        assert_eq!(resolve(&real.join("link/a")).unwrap(), real.join("new/target/a"));
        assert!(resolve(&real.join("missing/..")).is_err());
        assert_eq!(typed_path("~/b.pdf", &real), std::env::home_dir().unwrap().join("b.pdf"));
    }

    #[test]
    fn sizes_are_as_a_file_manager_shows_them() {
        assert_eq!(
            [1, 999, 1290, 5_000_000_000].map(shown_size),
            ["1 byte", "999 bytes", "1.2 kB", "5.0 GB"]
        );
    }
}
