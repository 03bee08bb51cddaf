//! Offers files to the host's user, one at a time.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use lacuna_guest::messages::{MAX_NAME, News, Verdict};
use nix::libc::O_NONBLOCK;

use crate::account::Account;
use crate::monitor::{Monitor, Stream};
use crate::{during, local, lock, passing};

const SOCKET: &str = "lacuna-agent/offers";

/// Tells one state of a file from all others.
type Version = (u64, u64, i64, i64);

fn version(status: &Metadata) -> Version {
    (status.ino(), status.size(), status.mtime(), status.mtime_nsec())
}

pub struct Offers {
    monitor: Arc<Monitor>,
    /// Its holder has the turn.
    verdicts: Mutex<Receiver<Verdict>>,
    concluded: Sender<Verdict>,
    current: Mutex<Option<(File, Version)>>,
    /// What the user has answered for, or has sent in.
    known: Mutex<BTreeSet<Version>>,
}

/// Without waiting on a FIFO.
fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(O_NONBLOCK).open(path)?;
    file.metadata()?.is_file().then_some(file).ok_or(io::Error::other("it is not a file"))
}

impl Offers {
    /// Also listens for `lacuna-agent offer`.
    pub fn start(monitor: Arc<Monitor>) -> io::Result<Arc<Self>> {
        let (concluded, verdicts) = channel();
        let (current, known) = Default::default();
        let offers =
            Arc::new(Self { monitor, verdicts: verdicts.into(), concluded, current, known });
        let served = offers.clone();
        local::serve(local::bind(SOCKET)?, move |client| served.answer(client));
        Ok(offers)
    }

    fn answer(&self, mut client: &UnixStream) -> io::Result<()> {
        let mut name = [0; MAX_NAME];
        let (len, mut files) = passing::receive(client, &mut name)?;
        let file = files.pop().ok_or(io::ErrorKind::InvalidInput)?;
        let verdict = self.offer(&name[..len], file.into(), &lock(&self.verdicts))?;
        client.write_all(&[(verdict == Verdict::Saved).into()])
    }

    fn offer(&self, name: &[u8], file: File, verdicts: &Receiver<Verdict>) -> io::Result<Verdict> {
        let status = file.metadata()?;
        *lock(&self.current) = Some((file, version(&status)));
        let name = name[name.len().saturating_sub(MAX_NAME)..].into();
        self.monitor.tell(&News::Offer { name, size: status.size() })?;
        let verdict = verdicts.recv().map_err(io::Error::other);
        *lock(&self.current) = None;
        if !matches!(verdict, Ok(Verdict::Unasked)) {
            self.note(&status);
        }
        verdict
    }

    /// A file in this state is not offered unasked.
    pub fn note(&self, status: &Metadata) {
        lock(&self.known).insert(version(status));
    }

    /// Offers those that are new to the user, until they want no more.
    pub fn offer_each(&self, paths: Vec<PathBuf>, account: &Account) {
        let verdicts = lock(&self.verdicts);
        for path in paths {
            let is_new = |file: &File| {
                file.metadata().is_ok_and(|it| !lock(&self.known).contains(&version(&it)))
            };
            let Some(file) = account.act(|| open(&path)).ok().filter(is_new) else { continue };
            let name = path.strip_prefix(account.home()).unwrap_or(&path);
            if let Ok(Verdict::DeclinedAll | Verdict::Unasked) | Err(_) =
                self.offer(name.as_os_str().as_bytes(), file, &verdicts)
            {
                return;
            }
        }
    }

    pub fn conclude(&self, verdict: Verdict) {
        if lock(&self.current).is_some() {
            let _ = self.concluded.send(verdict);
        }
    }

    /// A file that has changed since its offer is cut short, and the host then keeps none of it.
    pub fn export(&self, mut stream: &Stream) -> io::Result<()> {
        let current =
            lock(&self.current).as_ref().map(|(file, offered)| (file.try_clone(), *offered));
        let Some((Ok(file), offered @ (_, size, ..))) = current else { return Ok(()) };
        let (mut buffer, mut offset) = (vec![0; 128 << 10], 0);
        while offset < size {
            let count = file.read_at(&mut buffer, offset)?;
            if count == 0 || version(&file.metadata()?) != offered {
                break;
            }
            stream.write_all(&buffer[..count])?;
            offset += count as u64;
        }
        Ok(())
    }
}

/// `lacuna-agent offer`, for any user. It fails unless every file was saved.
pub fn command(paths: &[OsString]) -> io::Result<()> {
    let offer = |path: &Path| {
        let file = open(path)?;
        let agent = local::connect(SOCKET)?;
        passing::send(&agent, path.file_name().unwrap_or_default().as_bytes(), &[file.into()])?;
        let mut is_saved = [0];
        (&agent).read_exact(&mut is_saved)?;
        (is_saved == [1]).then_some(()).ok_or(io::Error::other("it was not saved"))
    };
    let outcomes =
        paths.iter().map(|path| offer(path.as_ref()).map_err(during(format!("{path:?}"))));
    let mut failures: Vec<_> = outcomes.filter_map(Result::err).collect();
    let last = failures.pop();
    failures.iter().for_each(crate::complain);
    last.map_or(Ok(()), Err)
}
