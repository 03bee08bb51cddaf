//! Answers a guest's FUSE requests. It refuses to open files, so Linux reads them without.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{OFlags, Statx, fstatfs, readlinkat};
use rustix::io::{Errno, Result};

use crate::FileSystem;
use crate::fuse::{self, ENTRY, Fields, Header, REPLY_HEADER};
use crate::listing::Listings;
use crate::nodes::Nodes;
use crate::reader::{self, Reader};
use crate::tree::{SharedTree, identity};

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
    /// In the order in which they were met.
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
    fn answer(&mut self, request: &[u8]) -> &[u8] {
        let Self { files, reader, reply } = self;
        let mut fields = Fields(request);
        let Ok(header @ Header { operation, node, .. }) = Header::parse(&mut fields) else {
            return &[];
        };
        reply.clear();
        reply.resize(REPLY_HEADER, 0);
        let outcome = match operation {
            fuse::READ => {
                match fields
                    .range()
                    .and_then(|range| reader.read(node, range, || files.open(node, reader::FLAGS)))
                {
                    Ok(read) => {
                        header.answer(read, None);
                        return read;
                    }
                    Err(error) => Err(error),
                }
            }
            fuse::FORGET | fuse::BATCH_FORGET => {
                let mut node = if operation == fuse::FORGET {
                    Ok(node)
                } else {
                    fields.long().and_then(|_count| fields.long())
                };
                while let (Ok(number), Ok(lookups)) = (node, fields.long()) {
                    files.nodes.forget(number, lookups);
                    reader.close(number);
                    node = fields.long();
                }
                return &[];
            }
            fuse::INIT | fuse::DESTROY => {
                (files.nodes, files.listings, *reader) = Default::default();
                // Linux would never notice that a cached link has changed.
                let caches_links = files.tree.is_system;
                if operation == fuse::INIT {
                    fuse::put_init(reply, fields, caches_links)
                } else {
                    Ok(())
                }
            }
            fuse::LOOKUP => files.look_up(node, fields.0, reply),
            fuse::GETATTR => files.attributes(node, reply),
            fuse::READLINK => files
                .open(node, OFlags::PATH)
                .and_then(|(link, _)| readlinkat(link, "", []))
                .map(|it| reply.extend(it.as_bytes())),
            fuse::READDIR | fuse::READDIRPLUS => fields
                .range()
                .and_then(|range| files.list(node, range, operation == fuse::READDIRPLUS, reply)),
            fuse::STATFS => files.volume(node, reply),
            // An overlay asks for a file's flags as it copies it up, and accepts only this refusal.
            fuse::IOCTL => Err(Errno::NOTTY),
            _ if fuse::CHANGES.contains(&operation) => Err(Errno::ROFS),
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
    /// The system lies under an overlay, which expects no changes.
    fn valid_seconds(&self) -> u64 {
        if self.tree.is_system { 60 } else { 1 }
    }

    fn open(&self, node: u64, flags: OFlags) -> Result<(OwnedFd, Statx)> {
        let (path, known) = self.nodes.get(node)?;
        let (file, status) = self
            .tree
            .open_with_status(path, flags)
            .map_err(|it| if it == Errno::NOENT { Errno::STALE } else { it })?;
        known
            .is_none_or(|known| known == identity(&status))
            .then_some((file, status))
            .ok_or(Errno::STALE)
    }

    /// The guest sees one device, so inodes of different ones must differ.
    fn for_guest(&mut self, path: &Path, mut status: Statx) -> Statx {
        let device = (status.stx_dev_major, status.stx_dev_minor);
        let index = self.devices.iter().position(|it| *it == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        status.stx_ino ^= (index as u64) << 48;
        self.tree.widen_mode(path, &mut status, self.user);
        status
    }

    fn attributes(&mut self, node: u64, reply: &mut Vec<u8>) -> Result<()> {
        let (status, path) = (self.open(node, OFlags::PATH)?.1, self.nodes.get(node)?.0.to_owned());
        fuse::put(reply, &[self.valid_seconds()], &[0; 2]);
        fuse::put_attributes(reply, &self.for_guest(&path, status));
        Ok(())
    }

    fn volume(&self, node: u64, reply: &mut Vec<u8>) -> Result<()> {
        let volume = fstatfs(self.open(node, OFlags::PATH)?.0)?;
        let block = volume.f_bsize.try_into().unwrap_or(4096);
        fuse::put(
            reply,
            &[volume.f_blocks, 0, 0, volume.f_files, 0],
            &[block, 255, block, 0, 0, 0, 0, 0, 0, 0],
        );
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
            Ok(found) => {
                Some((self.nodes.look_up(&path, identity(&found))?, self.for_guest(&path, found)))
            }
            Err(Errno::NOENT) => None,
            Err(error) => return Err(error),
        };
        fuse::put_entry(
            reply,
            found.as_ref().map(|(node, status)| (*node, status)),
            self.valid_seconds(),
        );
        Ok(())
    }

    fn list(
        &mut self,
        node: u64,
        (offset, size): (u64, usize),
        is_plus: bool,
        reply: &mut Vec<u8>,
    ) -> Result<()> {
        let ((folder, status), parent) =
            (self.open(node, FOLDER)?, self.nodes.get(node)?.0.to_owned());
        let names = self.listings.page(&status, offset, || self.tree.names(&parent))?;
        let dots = [".", ".."].map(OsStr::new);
        let end = reply.len() + size;
        for index in lacuna_erase::to_usize(offset)..dots.len() + names.len() {
            let name = dots.get(index).copied().unwrap_or_else(|| &names[index - dots.len()]);
            if reply.len() + usize::from(is_plus) * ENTRY + fuse::name_len(name.as_bytes()) > end {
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
                // Left out, it would pass for deleted. It has no known kind, and its lookup gives the error.
                (shown.stx_mode, shown.stx_ino) = (0, u64::MAX);
            }
            if is_plus {
                // Without a number, the guest looks it up when it needs to.
                let number = (found.filter(|_| !is_dot))
                    .and_then(|found| self.nodes.look_up(&path, identity(&found)).ok());
                fuse::put_entry(reply, number.map(|it| (it, &shown)), self.valid_seconds());
            }
            fuse::put_name(reply, name.as_bytes(), &shown, index as u64 + 1);
        }
        Ok(())
    }
}
