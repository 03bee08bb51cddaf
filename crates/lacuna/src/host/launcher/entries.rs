//! The launcher's files, by freedesktop.org's desktop entry specification.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};

use crate::ui::message::harmless;
use crate::ui::queue::IN_WINDOW;

pub const ICON: (&str, &str) =
    ("icons/hicolor/scalable/apps/lacuna.svg", include_str!("lacuna.svg"));
/// Tells an entry from one that the user has written under its name.
pub const MARK: &str = "X-Lacuna-Generated=true";
const MAIN: &str = "lacuna.desktop";
const FULL_SCREEN: &str = "lacuna-full-screen.desktop";
const OVER_TOR: &str = "lacuna-tor.desktop";
const PROFILE_PREFIX: &str = "lacuna-profile-";

pub struct MimeHandler {
    /// Where a type has no default, the first of a folder's handlers by name is taken for it.
    pub id: &'static str,
    name: &'static str,
    comment: &'static str,
    /// The command, and its arguments.
    command: [&'static str; 2],
    /// A desktop offers a handler for its types' subtypes too. To list one of those would take it from the program
    /// that the user has for its parent.
    types: &'static [&'static [&'static str]],
}

impl MimeHandler {
    pub fn types(&self) -> Vec<&'static str> {
        self.types.concat()
    }
}

/// Those with pages. Mail, web pages, SVG, RTF and CSV are kinds of text. Word's and Outlook's older files are OLE
/// storage, and the newer office files and EPUB are kinds of ZIP.
const PAGED_TYPES: &[&str] = &[
    "application/dicom",
    "application/pdf",
    "application/vnd.ms-excel",
    "application/vnd.ms-powerpoint",
    "application/x-ole-storage",
    "application/zip",
    "image/avif",
    "image/bmp",
    "image/gif",
    "image/heif",
    "image/jpeg",
    "image/png",
    "image/tiff",
    "image/webp",
    "text/plain",
];
const OTHER_TYPES: &[&str] = &[
    "application/gzip",
    "application/ogg",
    "application/vnd.rar",
    "application/x-7z-compressed",
    "application/x-bzip2",
    "application/x-tar",
    "application/x-xz",
    "application/zstd",
    "audio/AMR",
    "audio/AMR-WB",
    "audio/aac",
    "audio/flac",
    "audio/mp4",
    "audio/mpeg",
    "audio/x-wav",
    "image/vnd.djvu",
    "inode/directory",
    "video/mp4",
    "video/mpeg",
    "video/quicktime",
    "video/webm",
    "video/x-matroska",
    "video/x-msvideo",
];

pub const HANDLERS: [MimeHandler; 3] = [
    MimeHandler {
        id: "zz-lacuna-open.desktop",
        name: "Open privately",
        comment: "Open the file in a private session with no network",
        command: ["open", "-- %F"],
        types: &[PAGED_TYPES, OTHER_TYPES],
    },
    MimeHandler {
        id: "zz-lacuna-safe-copy.desktop",
        name: "Make a safe copy",
        comment: "Make a flat, searchable PDF of the file, with no scripts, macros or metadata",
        command: ["open --safe-copy", "-- %F"],
        types: &[PAGED_TYPES],
    },
    MimeHandler {
        id: "zz-lacuna-run.desktop",
        name: "Run in a private session",
        comment: "Start the system on this image, which is never changed",
        command: ["run", "-- %f"],
        types: &[&[
            "application/x-iso9660-image",
            "application/x-qemu-disk",
            "application/x-raw-disk-image",
        ]],
    },
];

pub fn is_handler(id: &str) -> bool {
    HANDLERS.iter().any(|handler| handler.id == id)
}

pub fn is_ours(id: &str) -> bool {
    [MAIN, FULL_SCREEN, OVER_TOR].contains(&id) || id.starts_with(PROFILE_PREFIX) || is_handler(id)
}

fn text_of(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.with_context(|| format!("a launcher cannot have the path {}; rename it", path.display()))
}

fn string(text: &str) -> String {
    text.replace('\\', r"\\")
}

/// One argument of an `Exec` line, which no shell reads.
fn argument(text: &str) -> String {
    if text.chars().all(|it| it.is_ascii_alphanumeric() || "/-_.".contains(it)) {
        return text.into();
    }
    let quoted = ['\\', '"', '`', '$'].iter().fold(text.replace('%', "%%"), |text, special| {
        text.replace(*special, &format!("\\{special}"))
    });
    string(&format!("\"{quoted}\""))
}

/// Makes entries, each as its ID and its text.
pub struct DesktopEntries<'a> {
    pub program: &'a Path,
    pub emulate: bool,
}

impl DesktopEntries<'_> {
    fn entry(
        &self,
        [name, comment]: [&str; 2],
        [command, arguments]: [&str; 2],
        rest: &str,
    ) -> Result<String> {
        let path = text_of(self.program)?;
        // GLib looks for the program before it has read the %%.
        let through = if path.contains('%') { "env " } else { "" };
        let (name, found, program) = (string(name), string(path), argument(path));
        let (note, emulate) =
            if self.emulate { (" (emulated: no privacy)", " --emulate") } else { ("", "") };
        Ok(format!(
            "[Desktop Entry]\nType=Application\nName={name}{note}\nComment={comment}\nIcon=lacuna\nTryExec={found}\n\
            Exec={through}{program} {IN_WINDOW} {command}{emulate} {arguments}\n\
            Categories=System;Security;\nKeywords=Lacuna;private;virtual machine;\nStartupNotify=false\n{MARK}\n{rest}"
        ))
    }

    pub fn fixed(&self) -> Result<Vec<(String, String)>> {
        let about = [
            "Private session",
            "A desktop whose memory is wiped when it ends, with the key to its disk",
        ];
        let direct = [
            "Private session, full screen",
            "The same desktop on the whole screen, where yours sees neither its picture nor its keys",
        ];
        let tor = [
            "Private session over Tor",
            "The same desktop, whose only way to the network is through Tor",
        ];
        let mut entries = vec![
            (MAIN.into(), self.entry(about, ["run", "--desktop"], "")?),
            (FULL_SCREEN.into(), self.entry(direct, ["run", "--desktop --display direct"], "")?),
            (OVER_TOR.into(), self.entry(tor, ["run", "--desktop --net tor"], "")?),
        ];
        for handler @ MimeHandler { id, name, comment, command, .. } in HANDLERS {
            let rest = format!("NoDisplay=true\nMimeType={};\n", handler.types().join(";"));
            entries.push((id.into(), self.entry([name, comment], command, &rest)?));
        }
        Ok(entries)
    }

    pub fn of_profile(&self, path: &Path) -> Result<(String, String)> {
        let stem = path.file_stem().unwrap_or_default();
        // The desktop logs the ID, so it does not have the name.
        let tag = lacuna_base::text::hex(&digest(&SHA256, stem.as_bytes()).as_ref()[..6]);
        let name = format!("Private session: {}", harmless(&stem.to_string_lossy()));
        let entry =
            self.entry([&name, "A profile of Lacuna's"], ["run", &argument(text_of(path)?)], "")?;
        Ok((format!("{PROFILE_PREFIX}{tag}.desktop"), entry))
    }
}
