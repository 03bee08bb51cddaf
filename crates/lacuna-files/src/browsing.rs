//! Lists the host's folders for Lacuna's own dialogs. The desktop's picker would remember what the user chose.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lacuna_base::text::harmless;
use lacuna_protocol::folders::{FolderEntry, FolderListing, NamedFolder};

const MOST_ENTRIES: usize = 20_000;
/// Each with its key in `user-dirs.dirs`, and its name where that file has none.
const USUAL: [(&str, &str); 6] = [
    ("DESKTOP", "Desktop"),
    ("DOCUMENTS", "Documents"),
    ("DOWNLOAD", "Downloads"),
    ("MUSIC", "Music"),
    ("PICTURES", "Pictures"),
    ("VIDEOS", "Videos"),
];
/// udisks mounts a drive in a folder of the user's name here, and other tools directly.
const MEDIA: [&str; 2] = ["/media", "/run/media"];

/// A folder that does not exist yet is empty.
pub fn list(folder: &Path, with_files: bool) -> FolderListing {
    let mut listing = without_entries(folder);
    let all = match folder.read_dir() {
        Ok(all) => all.flatten(),
        Err(error) if error.kind() == ErrorKind::NotFound => return listing,
        Err(error) => {
            let problem = Some(format!("This folder cannot be listed: {error}"));
            return FolderListing { problem, ..listing };
        }
    };
    let entry = |it: DirEntry| {
        let kind = it.file_type().ok()?;
        let is_folder = kind.is_dir() || kind.is_symlink() && it.path().is_dir();
        (is_folder || with_files).then(|| FolderEntry { name: it.file_name(), is_folder })
    };
    let mut shown = all.filter(|it| !it.file_name().as_bytes().starts_with(b".")).filter_map(entry);
    listing.entries.extend(shown.by_ref().take(MOST_ENTRIES));
    listing.entries.sort_by_cached_key(|it| (!it.is_folder, it.name.to_ascii_lowercase()));
    listing.problem = shown.next().map(|_| format!("Only {MOST_ENTRIES} entries are shown."));
    listing
}

pub fn without_entries(folder: &Path) -> FolderListing {
    let config =
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let usual = std::env::home_dir().map(|home| {
        let file = config.unwrap_or(home.join(".config")).join("user-dirs.dirs");
        usual_folders(&home, &fs::read(file).unwrap_or_default())
    });
    let drives = MEDIA.iter().flat_map(|it| mount_points(it.as_ref(), 2)).map(named);
    let places = usual.into_iter().flatten().chain(drives).collect();
    FolderListing { folder: folder.into(), places, ..FolderListing::default() }
}

fn named(path: PathBuf) -> NamedFolder {
    let label = harmless(&path.file_name().unwrap_or_default().to_string_lossy());
    NamedFolder { label, path: path.into() }
}

fn usual_folders(home: &Path, user_dirs: &[u8]) -> Vec<NamedFolder> {
    let paths = USUAL.map(|(key, name)| user_dir(user_dirs, key, home).unwrap_or(home.join(name)));
    // A folder that is set to the home folder is turned off.
    let others = paths.into_iter().filter(|path| path != home && path.is_dir()).map(named);
    [NamedFolder { label: "Home".into(), path: home.into() }].into_iter().chain(others).collect()
}

/// Reads a line such as `XDG_MUSIC_DIR="$HOME/Musik"`.
pub fn user_dir(user_dirs: &[u8], key: &str, home: &Path) -> Option<PathBuf> {
    let start = format!("XDG_{key}_DIR=\"");
    let text = user_dirs.strip_prefix("\u{feff}".as_bytes()).unwrap_or(user_dirs);
    let mut lines = text.rsplit(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let value = lines.find_map(|line| line.strip_prefix(start.as_bytes())?.strip_suffix(b"\""))?;
    let mut bytes = value.iter().copied();
    let unescape = || bytes.next().and_then(|it| if it == b'\\' { bytes.next() } else { Some(it) });
    let value: Vec<u8> = std::iter::from_fn(unescape).collect();
    let path = Path::new(OsStr::from_bytes(&value));
    Some(path.strip_prefix("$HOME").map_or(path.into(), |rest| home.join(rest)))
        .filter(|it| it.is_absolute())
}

fn mount_points(folder: &Path, depth: u8) -> Vec<PathBuf> {
    let device =
        |path: &Path| fs::symlink_metadata(path).ok().filter(|it| it.is_dir()).map(|it| it.dev());
    let mut paths =
        Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
    paths.sort();
    let found = paths.into_iter().flat_map(|path| match device(&path) {
        own @ Some(_) if own != device(folder) => vec![path],
        Some(_) if depth > 1 => mount_points(&path, depth - 1),
        _ => Vec::new(),
    });
    found.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_folders_have_the_users_own_names_however_the_file_was_saved() {
        let home = tempfile::tempdir().unwrap();
        for name in ["Desktop", "Downloads", "Meine \"Texte\"", "Music"] {
            fs::create_dir(home.path().join(name)).unwrap();
        }
        let file = "XDG_DOCUMENTS_DIR=\"$HOME/Meine \\\"Texte\\\"\"\n\n# XDG_MUSIC_DIR=\"/\"\n\
            XDG_DESKTOP_DIR=\"$HOME/\"\nXDG_VIDEOS_DIR=\"/usr\"";
        for file in [file.into(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
            let labels = usual_folders(home.path(), file.as_bytes()).into_iter().map(|it| it.label);
            assert_eq!(
                Vec::from_iter(labels),
                ["Home", "Meine \"Texte\"", "Downloads", "Music", "usr"]
            );
        }
    }

    #[test]
    fn a_drive_is_a_folder_on_another_device() {
        let found = mount_points("/".as_ref(), 1);
        assert!(found.contains(&"/proc".into()));
        let plain = tempfile::tempdir().unwrap();
        fs::create_dir_all(plain.path().join("user/left behind")).unwrap();
        assert_eq!(mount_points(plain.path(), 2), [""; 0].map(PathBuf::from));
    }

    #[test]
    fn folders_come_first_and_hidden_names_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        ["a", "B", ".c"].iter().for_each(|it| fs::write(folder.path().join(it), "").unwrap());
        fs::create_dir(folder.path().join("z")).unwrap();
        let names = |with_files| {
            Vec::from_iter(list(folder.path(), with_files).entries.into_iter().map(|it| it.name))
        };
        assert_eq!([true, false].map(names), [vec!["z", "a", "B"], vec!["z"]]);
        assert!(list(&folder.path().join("a"), true).problem.is_some());
        assert!(list(&folder.path().join("new"), true).problem.is_none());
    }
}
