//! A qcow2's LUKS header, as version 1.2.3 of LUKS1's on-disk format describes it, and its sectors' cipher.

use std::num::NonZeroU32;

use aes::cipher::KeyInit;
use aes::{Aes128, Aes256};
use aws_lc_rs::{digest, pbkdf2};
use lacuna_erase::to_usize;
use xts_mode::{Xts128, get_tweak_default};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, IntoBytes};
use zeroize::Zeroizing;

use crate::file::ImageFile;
use crate::{Disk, DiskError, ImageHost, Result, SECTOR, read_struct};

const TRIES: usize = 3;
const ACTIVE: u32 = 0x00ac_71f3;
const STRIPES: usize = 4000;
/// For all the slots together. QEMU chooses as many as take two seconds, which is some millions.
const MAX_ITERATIONS: u64 = 300_000_000;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    magic_and_version: [u8; 8],
    cipher: [u8; 32],
    mode: [u8; 32],
    hash: [u8; 32],
    _payload_offset: U32,
    key_bytes: U32,
    digest: [u8; 20],
    salt: [u8; 32],
    iterations: U32,
    _uuid: [u8; 40],
    slots: [KeySlot; 8],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct KeySlot {
    state: U32,
    iterations: U32,
    salt: [u8; 32],
    first_sector: U32,
    _stripes: U32,
}

pub enum SectorCipher {
    Aes128(Box<Xts128<Aes128>>),
    Aes256(Box<Xts128<Aes256>>),
}

impl SectorCipher {
    fn new(key: &[u8]) -> Option<Self> {
        let (first, second) = key.split_at(key.len() / 2);
        Some(match key.len() {
            32 => Self::Aes128(
                Xts128::new(
                    Aes128::new_from_slice(first).ok()?,
                    Aes128::new_from_slice(second).ok()?,
                )
                .into(),
            ),
            _ => Self::Aes256(
                Xts128::new(
                    Aes256::new_from_slice(first).ok()?,
                    Aes256::new_from_slice(second).ok()?,
                )
                .into(),
            ),
        })
    }

    fn decrypt(&self, first_sector: u64, sectors: &mut [u8]) {
        match self {
            Self::Aes128(xts) => {
                xts.decrypt_area(sectors, to_usize(SECTOR), first_sector.into(), get_tweak_default)
            }
            Self::Aes256(xts) => {
                xts.decrypt_area(sectors, to_usize(SECTOR), first_sector.into(), get_tweak_default)
            }
        }
        lacuna_base::registers::overwrite();
    }

    /// A sector's number is its place in the file.
    pub fn read(&self, file: &mut ImageFile, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let skip = to_usize(offset % SECTOR);
        let mut sectors =
            Zeroizing::new(vec![0; (skip + buffer.len()).next_multiple_of(to_usize(SECTOR))]);
        file.read_at(offset - skip as u64, &mut sectors)?;
        self.decrypt(offset / SECTOR, &mut sectors);
        buffer.copy_from_slice(&sectors[skip..][..buffer.len()]);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Hash(pbkdf2::Algorithm, &'static digest::Algorithm);

impl Hash {
    fn derive(self, secret: &[u8], salt: &[u8], iterations: U32, len: usize) -> Zeroizing<Vec<u8>> {
        let mut key = Zeroizing::new(vec![0; len]);
        pbkdf2::derive(
            self.0,
            NonZeroU32::new(iterations.get()).unwrap_or(NonZeroU32::MIN),
            salt,
            secret,
            &mut key,
        );
        key
    }

    /// Undoes the anti-forensic split.
    fn merge(self, stripes: &[u8], len: usize) -> Zeroizing<Vec<u8>> {
        let mut key = Zeroizing::new(vec![0; len]);
        for (number, stripe) in (1..=STRIPES).zip(stripes.chunks(len)) {
            key.iter_mut().zip(stripe).for_each(|(byte, other)| *byte ^= other);
            for (index, part) in
                (0_u32..).zip(key.chunks_mut(self.1.output_len())).filter(|_| number < STRIPES)
            {
                let diffused = digest::digest(self.1, &[&index.to_be_bytes(), &*part].concat());
                part.copy_from_slice(&diffused.as_ref()[..part.len()]);
            }
        }
        key
    }
}

/// `area` has the header and the key slots.
pub fn unlock(mut area: ImageFile, host: &mut dyn ImageHost) -> Result<SectorCipher> {
    let header: Header = read_struct(&mut area, 0)?;
    let (len, slots) =
        (header.key_bytes.get() as usize, || header.slots.iter().filter(|it| it.state == ACTIVE));
    let work =
        slots().map(|it| u64::from(it.iterations.get()) + u64::from(header.iterations.get()));
    if header.magic_and_version != *b"LUKS\xba\xbe\0\x01" || work.sum::<u64>() > MAX_ITERATIONS {
        return Err(DiskError::Damaged("its LUKS header is impossible"));
    }
    let hash = match header.hash.split(|byte| *byte == 0).next() {
        Some(b"sha1") => Hash(pbkdf2::PBKDF2_HMAC_SHA1, &digest::SHA1_FOR_LEGACY_USE_ONLY),
        Some(b"sha256") => Hash(pbkdf2::PBKDF2_HMAC_SHA256, &digest::SHA256),
        Some(b"sha512") => Hash(pbkdf2::PBKDF2_HMAC_SHA512, &digest::SHA512),
        _ => return Err(DiskError::Encrypted),
    };
    if !header.cipher.starts_with(b"aes\0")
        || !header.mode.starts_with(b"xts-plain64\0")
        || ![32, 64].contains(&len)
    {
        return Err(DiskError::Encrypted);
    }
    for _ in 0..TRIES {
        let passphrase = Zeroizing::new(host.passphrase().map_err(DiskError::Read)?);
        for slot in slots() {
            let size = (len * STRIPES).next_multiple_of(to_usize(SECTOR)) as u64;
            let mut stripes = Zeroizing::new(area.read_whole(
                u64::from(slot.first_sector.get()) * SECTOR,
                size,
                "a LUKS key slot",
            )?);
            let cipher =
                SectorCipher::new(&hash.derive(&passphrase, &slot.salt, slot.iterations, len));
            cipher.ok_or(DiskError::Encrypted)?.decrypt(0, &mut stripes);
            let key = hash.merge(&stripes, len);
            if **hash.derive(&key, &header.salt, header.iterations, header.digest.len())
                == header.digest
            {
                return SectorCipher::new(&key).ok_or(DiskError::Encrypted);
            }
        }
    }
    Err(DiskError::WrongPassphrase)
}
