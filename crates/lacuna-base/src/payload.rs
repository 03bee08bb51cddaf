//! A field that is too long for a [`Link`](crate::Link)'s message, such as a command line.

use std::fs::File;
use std::io::{self, Seek};
use std::marker::PhantomData;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Descriptor, frame};

/// Linux allows a program 6 MiB of arguments and environment.
const MAX_PAYLOAD: usize = 8 << 20;

/// It crosses in a memfd, which is not private memory.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct MemfdPayload<T>(Descriptor, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> MemfdPayload<T> {
    pub fn pack(contents: &T) -> io::Result<Self> {
        let mut file = File::from(memfd_create("lacuna-payload", MemfdFlags::CLOEXEC)?);
        frame::send(&file, contents)?;
        file.rewind().map(|()| Self(Descriptor::new(file), PhantomData))
    }

    pub fn unpack(self) -> io::Result<T> {
        frame::receive(self.0.into_file()?, MAX_PAYLOAD)
    }
}
