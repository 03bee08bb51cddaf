//! Why an image cannot be opened, or a disk cannot be read or written.

use std::io;

pub type Result<T, E = DiskError> = std::result::Result<T, E>;

/// No error carries an offset: which blocks a guest touches is session data.
#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error("the file is empty; copy or download it again")]
    Empty,
    #[error("the image is truncated: {0} lies past the end of the file; copy or download it again")]
    Truncated(&'static str),
    #[error("the image is damaged: {0}; make a copy, and try `qemu-img check -r all COPY` on that")]
    Damaged(&'static str),
    #[error("the image is damaged: {0}; copy or download it again")]
    Invalid(&'static str),
    #[error(
        "the image holds only the changes to another; merge or export it with the program that made it"
    )]
    Snapshot,
    #[error(
        "the file is one part of a split image; name the small .vmdk file that lists the parts"
    )]
    PartOfSplit,
    #[error(
        "{0} images are not supported; convert it with \
         `qemu-img convert -O qcow2 IMAGE converted.qcow2`"
    )]
    OtherFormat(&'static str),
    #[error("the file is packed with {0}; unpack it first")]
    Packed(&'static str),
    #[error(
        "the image is encrypted, and not by LUKS with AES-XTS; convert it with `qemu-img convert \
         --object secret,id=key,file=PASSPHRASE-FILE --image-opts \
         driver=qcow2,file.filename=IMAGE,encrypt.key-secret=key -O qcow2 \
         -o encrypt.format=luks,encrypt.key-secret=key converted.qcow2`"
    )]
    Encrypted,
    #[error("wrong passphrase")]
    WrongPassphrase,
    #[error(
        "the file does not unpack ({0}); if it is damaged or truncated, copy or download it again"
    )]
    Unpackable(String),
    #[error(
        "the image uses {0}, which is not supported; if qemu-img reads it, convert it with \
         `qemu-img convert -O qcow2 IMAGE converted.qcow2`"
    )]
    Unsupported(String),
    #[error(
        "the image has more than {} backing files; flatten it with \
         `qemu-img convert -O qcow2 IMAGE flat.qcow2`",
        crate::MAX_CHAIN
    )]
    ChainTooLong,
    #[error("cloud-init cannot use it: {0}")]
    BadUserData(&'static str),
    #[error("cannot read the image: {0}")]
    Read(io::Error),
    #[error("the disk is read-only")]
    ReadOnly,
    #[error("the write lies past the end of the disk")]
    OutOfRange,
    /// The same write works once the user has freed some space.
    #[error("the scratch disk has no space left")]
    NoSpace,
    #[error(
        "the scratch file has reached its largest size; use --scratch DIR for the next session"
    )]
    ScratchFull,
    #[error(
        "the map of its writes has outgrown the RAM that the host could spare; lower --memory for the next session"
    )]
    MapFull,
    #[error("the scratch disk failed: {0}")]
    Scratch(io::Error),
    #[error("the scratch file is unusable: {0}")]
    Cipher(#[from] lacuna_channel::CipherError),
}

/// Why an image could not be opened, and which file of its chain is at fault (0 is the image).
#[derive(Debug)]
pub struct OpenError {
    pub layer: usize,
    pub cause: DiskError,
}
