//! Settles where each safe copy goes, and the session that renders its original.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lacuna_files::review::resolve;
use lacuna_protocol::guest::numbered;

use crate::config::SessionConfig;
use crate::host::image::open_file;
use crate::session::guest_tasks::SafeCopyPlan;
use crate::ui::terminal;

pub fn plan(config: &SessionConfig, has_window: bool) -> Result<SafeCopyPlan> {
    let uses_terminal = config.prints_progress(has_window);
    ensure!(
        has_window || uses_terminal && terminal::can_ask() || !config.save.is_empty(),
        "with no window and no terminal to ask on, --safe-copy needs --save"
    );
    let renderers = config.documents().iter().map(|it| config.of_renderer(it));
    let copies = renderers.zip(destinations(config.documents(), &config.save)?).collect();
    Ok(SafeCopyPlan { copies, has_window, uses_terminal })
}

/// A copy goes beside its original, or into the folder of `--save`, under a name that is free. Only a `--save` that
/// names a file can replace one.
pub fn destinations(originals: &[PathBuf], save: &[PathBuf]) -> Result<Vec<PathBuf>> {
    for original in originals {
        ensure!(!original.is_dir(), "{} is a folder; name the files in it", original.display());
        open_file(original)?;
    }
    let chosen = match save {
        [] => None,
        [path] => Some(resolve(path).with_context(|| format!("--save {}", path.display()))?),
        _ => bail!("--safe-copy takes one --save: a folder, or the name for a single copy"),
    };
    if let Some(file) = chosen.as_ref().filter(|it| !it.is_dir()) {
        let [original] = originals else {
            bail!("--save {} is not a folder, and there are several copies", file.display())
        };
        ensure!(
            original.canonicalize()? != *file,
            "--save names the original, which a safe copy never replaces; give it another name"
        );
        return Ok(vec![file.clone()]);
    }
    let mut paths = Vec::new();
    for original in originals {
        let beside = || resolve(&std::path::absolute(original)?.with_file_name("."));
        let folder = chosen.clone().map_or_else(beside, Ok)?;
        let mut names = (1..).map(|it| folder.join(numbered(&name_of_copy(original), it)));
        paths.extend(names.find(|it| it.symlink_metadata().is_err() && !paths.contains(it)));
    }
    Ok(paths)
}

fn name_of_copy(original: &Path) -> OsString {
    /// With the suffix and a number, it fits a folder's entry.
    const LONGEST_STEM: usize = 230;
    let stem = original.file_stem().unwrap_or_default().to_string_lossy();
    format!("{}-safe.pdf", &stem[..stem.floor_char_boundary(LONGEST_STEM)]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_replaces_only_the_file_that_save_names() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("out")).unwrap();
        let long = "é".repeat(126);
        for name in ["a.DOCX", "a.pdf", "a-safe.pdf", &long] {
            std::fs::write(root.join(name), "").unwrap();
        }
        let go = |originals: &[&str], save: &[&str]| {
            let [originals, save] =
                [originals, save].map(|all| Vec::from_iter(all.iter().map(|it| root.join(it))));
            let relative = |it: &PathBuf| it.strip_prefix(&root).unwrap().display().to_string();
            destinations(&originals, &save).map_or_else(
                |it| it.to_string(),
                |it| Vec::from_iter(it.iter().map(relative)).join("|"),
            )
        };
        assert_eq!(go(&["a.DOCX", "a.pdf"], &[]), "a-safe (2).pdf|a-safe (3).pdf");
        assert_eq!(go(&["a.DOCX", "a.pdf"], &["out"]), "out/a-safe.pdf|out/a-safe (2).pdf");
        assert_eq!(go(&["a.DOCX"], &["a-safe.pdf"]), "a-safe.pdf");
        assert_eq!(go(&[&long], &[]), format!("{}-safe.pdf", "é".repeat(115)));
        assert!(go(&["a.pdf"], &["a.pdf"]).contains("names the original"));
        assert!(go(&["a.DOCX", "a.pdf"], &["b.pdf"]).contains("not a folder"));
        assert!(go(&["out"], &[]).contains("is a folder"));
    }
}
