//! What an offered file is called, and where it would go.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lacuna_protocol::liaison::{Offer, Original};
use lacuna_protocol::text::{harmless, is_obeyed};

const LONGEST_NAME: usize = 255;

/// The guest's name for it, as text to show.
pub fn shown_name(offer: &Offer) -> String {
    harmless(&String::from_utf8_lossy(&offer.name))
}

pub fn shown_size(offer: &Offer) -> String {
    let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "kB")];
    match units.into_iter().find(|(unit, _)| offer.size >= *unit) {
        Some((unit, name)) => {
            format!("{}.{} {name}", offer.size / unit, offer.size % unit * 10 / unit)
        }
        None => format!("{} byte{}", offer.size, if offer.size == 1 { "" } else { "s" }),
    }
}

/// One plain name, which is not hidden and is no option. A long one keeps its extension.
pub fn suggested_name(offer: &Offer) -> String {
    let name = String::from_utf8_lossy(&offer.name);
    let last = name.rsplit('/').next().unwrap_or_default().replace(is_obeyed, "_");
    let end = &last[last.ceil_char_boundary(last.len().saturating_sub(LONGEST_NAME))..];
    let plain = end.trim_start_matches(['.', '-', '~', ' ']).trim_end();
    if plain.is_empty() { "file" } else { plain }.into()
}

/// The file that the offer stands for, if the user has named that file themselves.
pub fn original<'a>(offer: &Offer, originals: &'a [Original]) -> Option<&'a Path> {
    let home = std::env::home_dir().unwrap_or_default();
    let claimed = home.join(OsStr::from_bytes(&offer.name));
    originals.iter().find(|it| home.join(&it.in_guest) == claimed).map(|it| it.on_host.as_ref())
}

/// Where text that the user has typed leads, from `folder`.
pub fn destination(typed: &str, folder: &Path, offer: &Offer) -> PathBuf {
    let in_home = Path::new(typed).strip_prefix("~").ok().zip(std::env::home_dir());
    let path = in_home.map_or_else(|| folder.join(typed), |(rest, home)| home.join(rest));
    if path.is_dir() || typed.ends_with('/') { path.join(suggested_name(offer)) } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &[u8]) -> Offer {
        Offer { name: name.into(), size: 0 }
    }

    #[test]
    fn a_hostile_name_is_shown_as_text_and_suggested_as_one_plain_name() {
        let long = [&b"x".repeat(900)[..], "é.pdf".as_bytes()].concat();
        let cases: [(&[u8], &str); 8] = [
            (b"../../.ssh/authorized_keys", "authorized_keys"),
            (b"/home/me/.bashrc", "bashrc"),
            (b"..", "file"),
            (b"a/", "file"),
            (b"-rf", "rf"),
            (b"two\nlines\x1b]0;x\x07\0", "two_lines_]0;x__"),
            ("gpj.\u{202e}exe".as_bytes(), "gpj._exe"),
            (&long, &format!("{}é.pdf", "x".repeat(249))),
        ];
        for (name, expected) in cases {
            assert_eq!(suggested_name(&named(name)), expected);
            assert!(!shown_name(&named(name)).contains(is_obeyed));
        }
    }

    #[test]
    fn a_folder_or_nothing_takes_the_suggested_name() {
        let leads = |typed| destination(typed, "/usr".as_ref(), &named(b"a.pdf"));
        assert_eq!(
            ["", "bin", "new/", "b.pdf", "/b"].map(leads),
            ["/usr/a.pdf", "/usr/bin/a.pdf", "/usr/new/a.pdf", "/usr/b.pdf", "/b"]
                .map(PathBuf::from)
        );
        assert_eq!(leads("~/b.pdf"), std::env::home_dir().unwrap().join("b.pdf"));
    }

    #[test]
    fn a_name_suggests_a_path_only_for_a_file_that_the_user_has_named() {
        let readme = std::env::home_dir().unwrap().join("docs/README");
        let originals = [
            Original { in_guest: readme.clone().into(), on_host: readme.clone().into() },
            Original { in_guest: "Imported/link".into(), on_host: "/srv/-a".into() },
        ];
        let path = |name: &str| original(&named(name.as_bytes()), &originals);
        assert_eq!(
            ["docs/README", "Imported/link", "README", ".ssh/README", "/srv/-a"].map(path),
            [Some(&*readme), Some("/srv/-a".as_ref()), None, None, None]
        );
    }

    #[test]
    fn sizes_are_as_a_file_manager_shows_them() {
        let sizes =
            [1, 999, 1290, 5_000_000_000].map(|size| shown_size(&Offer { size, ..named(b"") }));
        assert_eq!(sizes, ["1 byte", "999 bytes", "1.2 kB", "5.0 GB"]);
    }
}
