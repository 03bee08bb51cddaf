//! Files from the host arrive in `~/Imported`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use lacuna_guest::layout::IMPORTS;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::account::Account;
use crate::monitor::Stream;
use crate::offers::Offers;

static ARRIVALS: AtomicU32 = AtomicU32::new(0);

/// The file appears whole, and never replaces another.
pub fn store(
    account: &Account,
    name: &OsStr,
    size: u64,
    mut stream: &Stream,
    offers: &Offers,
) -> io::Result<()> {
    let folder = account.home().join(IMPORTS);
    let unfinished = folder.join(format!(".arriving-{}", ARRIVALS.fetch_add(1, Ordering::Relaxed)));
    let receive = || {
        fs::create_dir_all(&folder)?;
        let mut file = File::create(&unfinished)?;
        if io::copy(&mut stream.take(size), &mut file)? != size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        offers.note(&file.metadata()?);
        let rename = |number| {
            renameat_with(
                CWD,
                &unfinished,
                CWD,
                folder.join(numbered(name, number)),
                RenameFlags::NOREPLACE,
            )
        };
        Ok((1..)
            .map(rename)
            .find(|outcome| *outcome != Err(Errno::EXIST))
            .unwrap_or(Err(Errno::EXIST))?)
    };
    account.act(|| receive().inspect_err(|_| drop(fs::remove_file(&unfinished))))?;
    stream.write_all(&[1])
}

fn numbered(name: &OsStr, number: u32) -> OsString {
    let path = Path::new(name);
    let mut numbered = path.file_stem().unwrap_or_default().to_owned();
    if number > 1 {
        numbered.push(format!(" ({number})"));
    }
    numbered.extend(path.extension().into_iter().flat_map(|extension| [".".as_ref(), extension]));
    numbered
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_second_copy_keeps_its_extension() {
        let names = [("a.b.pdf", 1), ("a.b.pdf", 2), (".rc", 3)]
            .map(|(name, number)| super::numbered(name.as_ref(), number));
        assert_eq!(names, ["a.b.pdf", "a.b (2).pdf", ".rc (3)"]);
    }
}
