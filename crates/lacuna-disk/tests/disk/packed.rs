//! Compressed and encrypted images.

use std::fs::File;
use std::io;

use lacuna_disk::{Image, ImageHost, OpenError, OverlayLimits};

use crate::{Folder, contents, numbered};

pub struct Host<'a> {
    folder: &'a Folder,
    passphrases: &'a [&'a str],
    percent: u8,
}

impl ImageHost for Host<'_> {
    fn open_backing(&mut self, name: &[u8]) -> io::Result<File> {
        File::open(self.folder.path(str::from_utf8(name).unwrap()))
    }

    fn scratch(&mut self) -> io::Result<(File, OverlayLimits)> {
        let _absent = std::fs::remove_file(self.folder.path("scratch"));
        Ok((File::create_new(self.folder.path("scratch"))?, OverlayLimits::NONE))
    }

    fn report_progress(&mut self, percent: u8) -> io::Result<()> {
        self.percent = percent;
        Ok(())
    }

    fn passphrase(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.passphrases.split_off_first().unwrap().as_bytes().into())
    }
}

impl<'a> Host<'a> {
    pub fn new(folder: &'a Folder, passphrases: &'a [&'a str]) -> Self {
        Self { folder, passphrases, percent: 0 }
    }

    pub fn open(&mut self, name: &str) -> Result<Image, OpenError> {
        lacuna_disk::open_all(File::open(self.folder.path(name)).unwrap(), self)
    }
}

/// Each packs the file `inner` into `image`.
const PACKERS: [&str; 6] = [
    "xz -0 <inner >image",
    "(head -c 5000 inner | gzip; tail -c +5001 inner | gzip) >image",
    "zstd <inner >image",
    "pzstd -p 2 <inner >image",
    "echo text >README; zip -q - README inner | cat >image",
    "zip -q -0 -fz image.zip inner; mv image.zip image",
];

#[test]
fn a_packed_image_reads_as_the_plain_one_and_its_scratch_file_has_neither_zeros_nor_plaintext() {
    let folder = Folder::new();
    let source = [&b"a marker".repeat(8192)[..], &vec![0; 3 << 19], &numbered(70_144)].concat();
    folder.write("source", &source);
    for inner in ["cp source inner", "qemu-img convert -O qcow2 source inner"] {
        for packer in PACKERS {
            folder.sh(&format!("{inner}; {packer}"));
            let mut host = Host::new(&folder, &[]);
            assert!(contents(&mut *host.open("image").unwrap().disks[0]) == source, "{packer}");
            let scratch = folder.read("scratch");
            assert!(host.percent > 90 && (100_000..300_000).contains(&scratch.len()), "{packer}");
            assert!(!scratch.windows(8).any(|it| it == b"a marker"));
        }
    }
}

#[test]
fn a_cut_or_changed_stream_is_refused() {
    let folder = Folder::new();
    folder.write("inner", &numbered(300 << 10));
    for packer in PACKERS {
        for damage in
            ["truncate -s -30 image", "printf wrong | dd of=image bs=1 seek=400 conv=notrunc"]
        {
            folder.sh(&format!("{packer}; {damage}"));
            let error = Host::new(&folder, &[]).open("image").err().unwrap().cause.to_string();
            assert!(error.contains("does not unpack"), "{packer}: {error}");
        }
    }
}

#[test]
fn a_luks_image_reads_as_qemu_img_converts_it_after_a_wrong_passphrase() {
    let folder = Folder::new();
    folder.write("source", &numbered(200 << 10));
    for options in ["", ",encrypt.cipher-alg=aes-128,encrypt.hash-alg=sha1"] {
        // qemu-img fails now and then to time its key derivation.
        folder.sh(&format!(
            "for try in 1 2 3 4 5; do qemu-img convert -O qcow2 --object secret,id=key,data=wörd \
            -o encrypt.format=luks,encrypt.key-secret=key,encrypt.iter-time=1{options} source image && break; done"
        ));
        let disk = &mut Host::new(&folder, &["word", "wörd"]).open("image").unwrap().disks[0];
        assert!(contents(&mut **disk) == folder.read("source"));
        let mut bytes = [0; 700];
        disk.read_at(65_000, &mut bytes).unwrap();
        assert_eq!(bytes, folder.read("source")[65_000..][..700]);
    }
    let error = Host::new(&folder, &["a", "b", "c"]).open("image").err().unwrap().cause;
    assert_eq!(error.to_string(), "wrong passphrase");
}
