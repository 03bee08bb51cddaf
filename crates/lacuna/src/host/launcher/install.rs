//! `lacuna launcher install` and `remove`.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::associations::{MimeDatabase, without_last_use, without_ours};
use super::entries::{DesktopEntries, ICON, MARK, is_ours};
use crate::config::paths::is_profile;
use crate::host::folders;
use crate::ui::message::say;

const LIST: &str = "applications/mimeapps.list";

/// It appears whole, and a link to it stays a link.
fn write(path: &Path, text: &str) -> Result<()> {
    let replace = || {
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let folder = path.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(text.as_bytes())?;
        let mode = path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions());
        new.as_file().set_permissions(mode)?;
        new.as_file().sync_all()?;
        new.persist(path).map(drop).map_err(io::Error::from)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

fn read(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// With the folders that it leaves empty.
fn delete(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display()))?,
    }
    let (home, data) = (std::env::home_dir().unwrap_or_default(), folders::data()?);
    let is_below = |folder: &Path, top: &Path| folder.starts_with(top) && folder != top;
    let parents =
        path.ancestors().skip(1).take_while(|it| is_below(it, &home) || is_below(it, &data));
    let _not_empty = parents.into_iter().try_for_each(fs::remove_dir);
    Ok(())
}

fn mend(path: &Path, change: fn(&str) -> String) -> Result<()> {
    let old = read(path)?;
    match change(&old) {
        new if new == old => Ok(()),
        new if new.is_empty() && !path.is_symlink() => delete(path),
        new => write(path, &new),
    }
}

fn is_the_users(entry: &Path) -> bool {
    entry.exists() && !read(entry).is_ok_and(|text| text.contains(MARK))
}

fn delete_entries(data: &Path, is_kept: impl Fn(&str) -> bool) -> Result<()> {
    let is_stale = |path: &Path| {
        path.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|id| is_ours(id) && !is_kept(id))
    };
    folders::list(&data.join("applications"))?
        .into_iter()
        .filter(|it| is_stale(it) && !is_the_users(it))
        .try_for_each(|it| delete(&it))
}

pub fn install(emulate: bool) -> Result<()> {
    let (data, profiles) = (folders::data()?, folders::config()?.join("lacuna/profiles"));
    let maker = DesktopEntries { program: &std::env::current_exe()?, emulate };
    let mut all = maker.fixed()?;
    let fixed = all.len();
    for path in
        folders::list(&profiles)?.into_iter().filter(|path| is_profile(path) && path.is_file())
    {
        all.push(maker.of_profile(&path)?);
    }
    for path in all.iter().map(|(id, _)| data.join("applications").join(id)) {
        ensure!(
            !is_the_users(&path),
            "{} is an entry of your own; rename it, and try again",
            path.display()
        );
    }
    // Before the entries, which could otherwise be the default for a moment.
    let list = without_ours(&read(&data.join(LIST))?);
    write(&data.join(LIST), &MimeDatabase::of(&folders::all_data()?).added_to(&list))?;
    write(&data.join(ICON.0), ICON.1)?;
    all.iter().try_for_each(|(id, text)| write(&data.join("applications").join(id), text))?;
    delete_entries(&data, |id| all.iter().any(|(kept, _)| kept == id))?;
    say("the menu has \"Private session\", and a document's \"Open With\" has \"Open privately\"");
    say(&format!(
        "each profile in {} has an entry too ({} now); run this again after adding one",
        profiles.display(),
        all.len() - fixed
    ));
    Ok(())
}

pub fn remove() -> Result<()> {
    let data = folders::data()?;
    delete_entries(&data, |_| false)?;
    delete(&data.join(ICON.0))?;
    let lists = [
        data.join(LIST),
        data.join("applications/mimeinfo.cache"),
        folders::config()?.join("mimeapps.list"),
    ];
    lists.iter().try_for_each(|path| mend(path, without_ours))?;
    say("your launcher entries are removed");
    Ok(())
}

/// Where a type has no chosen default, one use of "Open privately" would otherwise make it the default.
pub fn forget_last_use() {
    let _read_only =
        folders::config().and_then(|it| mend(&it.join("mimeapps.list"), without_last_use));
}
