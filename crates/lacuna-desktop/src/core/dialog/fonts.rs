//! The fonts of the dialogs: two that are built in, and the host's for other scripts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use ab_glyph::{Font as _, FontRef};
use anyhow::{Context, Result};

/// The sandbox lets the process read these, and not the user's own fonts.
const FOLDERS: [&str; 2] = ["/usr/share/fonts", "/usr/local/share/fonts"];
const SCRIPTS: &str = "Arabic Hebrew Thai Devanagari Bengali Gujarati Gurmukhi Kannada Malayalam Oriya Sinhala Tamil Telugu";
/// Of each line, the first file that the host has is used.
const OTHERS: [&str; 5] = [
    "NotoSansCJK-Regular.ttc NotoSansCJK-VF.ttc SourceHanSans-Regular.ttc wqy-microhei.ttc wqy-zenhei.ttc DroidSansFallbackFull.ttf",
    "NanumGothic.ttf",
    "Loma.otf Loma.ttf",
    "DejaVuSans.ttf",
    "FreeSerif.ttf FreeSerif.otf",
];

pub struct Font {
    pub outlines: FontRef<'static>,
    pub shaper: rustybuzz::Face<'static>,
}

impl Font {
    fn parse(file: &'static [u8]) -> Option<Self> {
        let outlines = FontRef::try_from_slice(file).ok()?;
        Some(Self { outlines, shaper: rustybuzz::Face::from_slice(file, 0)? })
    }

    pub fn has(&self, letter: char) -> bool {
        self.outlines.glyph_id(letter).0 != 0
    }

    pub fn units_per_em(&self) -> f32 {
        self.outlines.units_per_em().unwrap_or(1000.0)
    }

    /// From its highest ascent to its lowest descent.
    pub fn height_in_ems(&self) -> f32 {
        self.outlines.height_unscaled() / self.units_per_em()
    }
}

/// The proportional font, and the one of fixed width.
pub fn built_in() -> Result<[&'static Font; 2]> {
    use epaint_default_fonts::{HACK_REGULAR, UBUNTU_LIGHT};
    static FONTS: LazyLock<Option<(Font, Font)>> =
        LazyLock::new(|| Font::parse(UBUNTU_LIGHT).zip(Font::parse(HACK_REGULAR)));
    FONTS.as_ref().map(|(text, fixed)| [text, fixed]).context("a built-in font is damaged")
}

/// The same files are read, and each as a whole, whichever letters are needed. Otherwise the host's page cache would
/// show which scripts, or even which letters, the session's names had.
pub fn of_host() -> &'static [Font] {
    static FONTS: OnceLock<Vec<Font>> = OnceLock::new();
    FONTS.get_or_init(|| {
        let files = choose(&FOLDERS.map(Path::new)).into_iter().filter_map(|it| fs::read(it).ok());
        files.filter_map(|file| Font::parse(file.leak())).collect()
    })
}

fn find_files(folder: &Path, depth: u8, found: &mut BTreeMap<OsString, PathBuf>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() && depth > 0 => find_files(&entry.path(), depth - 1, found),
            _ => _ = found.insert(entry.file_name(), entry.path()),
        }
    }
}

/// It goes by the files' names, since a host can have thousands of fonts.
fn choose(folders: &[&Path]) -> Vec<PathBuf> {
    let mut found = BTreeMap::new();
    folders.iter().for_each(|folder| find_files(folder, 3, &mut found));
    let of_scripts = SCRIPTS.split(' ').map(|it| {
        format!(
            "NotoSans{it}-Regular.ttf NotoSans{it}[wght].ttf NotoSans{it}-VF.ttf Lohit-{it}.ttf"
        )
    });
    let first = |names: String| names.split(' ').find_map(|it| found.remove(&OsString::from(it)));
    of_scripts.chain(OTHERS.map(String::from)).filter_map(first).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_script_gets_one_font_wherever_the_distribution_puts_it() {
        let folder = tempfile::tempdir().unwrap();
        let wanted = [
            "google-noto-vf/NotoSansThai[wght].ttf",
            "truetype/noto/NotoSansTamil-Regular.ttf",
            "noto-cjk/NotoSansCJK-Regular.ttc",
        ];
        let others =
            ["truetype/lohit/Lohit-Tamil.ttf", "wqy/wqy-zenhei.ttc", "noto/NotoSansThai-Bold.ttf"];
        for path in wanted.iter().chain(&others).map(|it| folder.path().join(it)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        assert_eq!(choose(&[folder.path()]), wanted.map(|it| folder.path().join(it)));
    }
}
