//! The facts as format 1 holds them, in postcard's encoding. That goes by position, so these types never change.
//! Their fields have the names of format 2, which is how they are upgraded.

use std::ffi::OsString;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Facts {
    kind: Kind,
    is_primary: bool,
    is_emulated: bool,
    boot: Boot,
    stamps: Vec<Stamp>,
    memory_mib: u64,
    cpus: u8,
    keyboard: Option<String>,
    sound: Option<Streams>,
    was_behind_nat: bool,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Guest,
    Desktop,
    Exec { made_of: String },
}

#[derive(Serialize, Deserialize)]
struct Boot {
    image: Option<OsString>,
    allow_backing: Vec<OsString>,
    drives: Drives,
    kernel: Option<OsString>,
    initrd: Option<OsString>,
    cmdline: Option<String>,
    uses_uefi: Option<bool>,
}

#[derive(Serialize, Deserialize)]
struct Drives {
    disk: Vec<OsString>,
    cdrom: Vec<OsString>,
    disk_size: Option<DataSize>,
    cloud_init: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
struct DataSize {
    mib: u64,
}

#[derive(Serialize, Deserialize)]
struct Stamp {
    path: OsString,
    len: u64,
    modified: (i64, i64),
}

#[derive(Serialize, Deserialize)]
enum Streams {
    Out,
    Duplex,
}

pub fn upgrade<Current: DeserializeOwned>(bytes: &[u8]) -> Option<Current> {
    let facts: Facts = postcard::from_bytes(bytes).ok()?;
    ciborium::Value::serialized(&facts).ok()?.deserialized().ok()
}
