//! Answers a guest's FUSE requests. It does not implement `OPEN`, so Linux reads files without opening them.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{OFlags, SeekFrom, Statx, fstatfs, readlinkat, seek};
use rustix::io::{Errno, Result};
use zerocopy::{FromZeros, IntoBytes};

use crate::fuse::{self, Attr, AttrOut, EntryOut, InHeader, Kstatfs, REPLY_HEADER};
use crate::listing::Listings;
use crate::nodes::Nodes;
use crate::reader::{self, Reader};
use crate::stat::identity;
use crate::tree::SharedTree;
use crate::{FileSystem, xattr};

const MAX_PATH: usize = 16 << 10;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

pub struct FileServer {
    files: Files,
    reader: Reader,
    reply: Vec<u8>,
}

struct Files {
    tree: SharedTree,
    user: u32,
    nodes: Nodes,
    listings: Listings,
    /// The host's devices, in the order in which they were met.
    devices: Vec<(u32, u32)>,
}

impl FileServer {
    pub fn new(tree: SharedTree) -> Self {
        let (nodes, listings, devices) = Default::default();
        let files =
            Files { tree, user: rustix::process::geteuid().as_raw(), nodes, listings, devices };
        Self { files, reader: Reader::default(), reply: Vec::new() }
    }

    pub fn tree(&self) -> &SharedTree {
        &self.files.tree
    }
}

impl FileSystem for FileServer {
    fn answer(&mut self, mut request: &[u8]) -> &[u8] {
        let Self { files, reader, reply } = self;
        let Ok(header) = fuse::take::<InHeader>(&mut request) else { return &[] };
        let node = header.nodeid;
        reply.clear();
        reply.resize(REPLY_HEADER, 0);
        let outcome = match header.opcode {
            fuse::READ => {
                let open = || files.open(node, reader::FLAGS);
                match fuse::range(request).and_then(|range| reader.read(node, range, open)) {
                    Ok(read) => {
                        header.answer(read, None);
                        return read;
                    }
                    Err(error) => Err(error),
                }
            }
            fuse::FORGET | fuse::BATCH_FORGET => {
                // A batch has a count, and then pairs of a node and its number of lookups.
                let Ok(first) = fuse::take::<u64>(&mut request) else { return &[] };
                let single = (header.opcode == fuse::FORGET).then_some([node, first]);
                let batch = std::iter::from_fn(|| fuse::take(&mut request).ok());
                for [node, lookups] in single.into_iter().chain(batch) {
                    files.nodes.forget(node, lookups);
                    reader.close(node);
                }
                return &[];
            }
            fuse::INIT | fuse::DESTROY => {
                (files.nodes, files.listings, *reader) = Default::default();
                // Linux would never notice that a cached link has changed.
                let caches_links = files.tree.is_system;
                let is_init = header.opcode == fuse::INIT;
                if is_init { fuse::put_init(reply, request, caches_links) } else { Ok(()) }
            }
            fuse::LOOKUP => files.look_up(node, request, reply),
            fuse::GETATTR => files.attributes(node, reply),
            fuse::READLINK => files
                .open(node, OFlags::PATH)
                .and_then(|(link, _)| readlinkat(link, "", []))
                .map(|it| reply.extend(it.as_bytes())),
            fuse::READDIR => files.list(node, request, false, reply),
            fuse::READDIRPLUS => files.list(node, request, true, reply),
            fuse::STATFS => files.volume(node, reply),
            fuse::GETXATTR => xattr::get(|| files.open_to_inspect(node).ok(), request, reply),
            fuse::LISTXATTR => xattr::list(files.open_to_inspect(node).ok(), request, reply),
            fuse::LSEEK => files.find_data_or_hole(node, request, reply),
            // An overlay asks for a file's flags as it copies it up, and accepts only this refusal.
            fuse::IOCTL => Err(Errno::NOTTY),
            opcode if fuse::CHANGES.contains(&opcode) => Err(Errno::ROFS),
            _ => Err(Errno::NOSYS),
        };
        if outcome.is_err() {
            reply.truncate(REPLY_HEADER);
        }
        header.answer(reply, outcome.err());
        reply
    }
}

impl Files {
    /// How long the guest may cache an answer. The host's system lies under an overlay, which expects no changes.
    fn valid_seconds(&self) -> u64 {
        if self.tree.is_system { 60 } else { 1 }
    }

    fn open(&self, node: u64, flags: OFlags) -> Result<(OwnedFd, Statx)> {
        let (path, known) = self.nodes.get(node)?;
        match self.tree.open_with_status(path, flags) {
            Err(Errno::NOENT) => Err(Errno::STALE),
            Ok((_, status)) if known.is_some_and(|it| it != identity(&status)) => Err(Errno::STALE),
            opened => opened,
        }
    }

    fn open_to_inspect(&self, node: u64) -> Result<OwnedFd> {
        Ok(self.open(node, OFlags::NONBLOCK | OFlags::NOCTTY)?.0)
    }

    /// With this, an overlay copies a sparse file up without its holes.
    fn find_data_or_hole(&self, node: u64, mut request: &[u8], reply: &mut Vec<u8>) -> Result<()> {
        let [_handle, offset]: [u64; 2] = fuse::take(&mut request)?;
        let wanted = match fuse::take(&mut request)? {
            libc::SEEK_DATA => SeekFrom::Data(offset),
            libc::SEEK_HOLE => SeekFrom::Hole(offset),
            _ => return Err(Errno::INVAL),
        };
        reply.extend(seek(self.open_to_inspect(node)?, wanted)?.as_bytes());
        Ok(())
    }

    /// The guest sees one device, so inodes of different ones must differ.
    fn for_guest(&mut self, path: &Path, mut status: Statx) -> Statx {
        let device = (status.stx_dev_major, status.stx_dev_minor);
        let index = self.devices.iter().position(|it| *it == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        status.stx_ino ^= (index as u64) << 48;
        self.tree.adapt_status(path, &mut status, self.user);
        status
    }

    fn attributes(&mut self, node: u64, reply: &mut Vec<u8>) -> Result<()> {
        let (status, path) = (self.open(node, OFlags::PATH)?.1, self.nodes.get(node)?.0.to_owned());
        let attr = Attr::of(&self.for_guest(&path, status));
        let out = AttrOut { attr_valid: self.valid_seconds(), attr, ..AttrOut::new_zeroed() };
        reply.extend(out.as_bytes());
        Ok(())
    }

    fn volume(&self, node: u64, reply: &mut Vec<u8>) -> Result<()> {
        let volume = fstatfs(self.open(node, OFlags::PATH)?.0)?;
        let bsize = volume.f_bsize.try_into().unwrap_or(4096);
        let sizes = Kstatfs { bsize, frsize: bsize, namelen: 255, ..Kstatfs::new_zeroed() };
        reply
            .extend(Kstatfs { blocks: volume.f_blocks, files: volume.f_files, ..sizes }.as_bytes());
        Ok(())
    }

    fn look_up(&mut self, node: u64, name: &[u8], reply: &mut Vec<u8>) -> Result<()> {
        let name = CStr::from_bytes_until_nul(name).or(Err(Errno::INVAL))?.to_bytes();
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
            return Err(Errno::INVAL);
        }
        let ((folder, status), name) = (self.open(node, FOLDER)?, OsStr::from_bytes(name));
        let parent = self.nodes.get(node)?.0;
        let may_exist = match self.listings.has(&status, name, || self.tree.names(parent)) {
            Ok(is_listed) => is_listed,
            // Some folders can be entered, and not listed.
            Err(Errno::ACCESS) => true,
            Err(error) => return Err(error),
        };
        let path = Some(parent.join(name))
            .filter(|it| it.as_os_str().len() <= MAX_PATH)
            .ok_or(Errno::NAMETOOLONG)?;
        let found =
            if may_exist { self.tree.entry((&folder, &status), &path) } else { Err(Errno::NOENT) };
        let found = match found {
            Ok(found) => Some((self.nodes.look_up(&path, &found)?, self.for_guest(&path, found))),
            Err(Errno::NOENT) => None,
            Err(error) => return Err(error),
        };
        reply.extend(EntryOut::new(found, self.valid_seconds()).as_bytes());
        Ok(())
    }

    fn list(&mut self, node: u64, request: &[u8], is_plus: bool, out: &mut Vec<u8>) -> Result<()> {
        let (offset, size) = fuse::range(request)?;
        let ((folder, status), parent) =
            (self.open(node, FOLDER)?, self.nodes.get(node)?.0.to_owned());
        let names = self.listings.page(&status, offset, || self.tree.names(&parent))?;
        let dots = [".", ".."].map(OsStr::new);
        let end = out.len() + size;
        let entry_len = if is_plus { size_of::<EntryOut>() } else { 0 };
        for index in lacuna_erase::to_usize(offset)..dots.len() + names.len() {
            let name = dots.get(index).copied().unwrap_or_else(|| &names[index - dots.len()]);
            if out.len() + entry_len + fuse::dirent_len(name.as_bytes()) > end {
                break;
            }
            let (path, is_dot) = (parent.join(name), index < dots.len());
            let entry =
                if is_dot { Ok(status) } else { self.tree.entry((&folder, &status), &path) };
            let (found, mut shown) = match entry {
                Ok(found) => {
                    (Some(found), self.for_guest(if is_dot { &parent } else { &path }, found))
                }
                Err(Errno::NOENT) => continue,
                Err(_) => (None, status),
            };
            if found.is_none() {
                // If it were left out, it would pass for deleted. So it is listed with no kind, and its lookup gives
                // the error.
                (shown.stx_mode, shown.stx_ino) = (0, u64::MAX);
            }
            if is_plus {
                // Without a number, the guest looks it up when it needs to.
                let number = (found.filter(|_| !is_dot))
                    .and_then(|found| self.nodes.look_up(&path, &found).ok());
                let entry = EntryOut::new(number.map(|it| (it, shown)), self.valid_seconds());
                out.extend(entry.as_bytes());
            }
            fuse::put_dirent(out, name.as_bytes(), &shown, index as u64 + 1);
        }
        Ok(())
    }
}
