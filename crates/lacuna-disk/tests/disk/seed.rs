use std::fs::File;

use lacuna_disk::{CloudInitSeed, Result};

use crate::{Folder, contents};

/// As xorriso reads it from the seed.
fn user_data(saved: &[u8]) -> Result<Vec<u8>> {
    let folder = Folder::new();
    folder.write("saved", saved);
    folder.write(
        "iso",
        &contents(&mut CloudInitSeed::read(File::open(folder.path("saved")).unwrap())?),
    );
    folder.sh("[ $(blkid -p -o value -s LABEL iso) = CIDATA ]
        osirrox -indev iso -extract / . ; grep -q instance-id META-DATA");
    Ok(folder.read("USER-DATA"))
}

#[test]
fn user_data_arrives_as_the_clean_file_however_it_was_saved() {
    let clean = format!("#!/bin/sh\n{}", "echo é\n".repeat(999));
    for saved in [clean.clone(), format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n"))] {
        assert_eq!(user_data(saved.as_bytes()).unwrap(), clean.as_bytes());
    }
    assert_eq!(user_data(b"\x1f\x8b\x08\r\n\xff").unwrap(), b"\x1f\x8b\x08\r\n\xff");
}

#[test]
fn what_cloud_init_would_ignore_is_refused_with_the_cause() {
    let cases: [(&[u8], _); 4] = [
        (b"password: x", "#cloud-config"),
        (b"", "#cloud-config"),
        (b"\xff\xfe#\0", "UTF-8"),
        (&vec![b'#'; 5 << 20], "4 MiB"),
    ];
    for (saved, cause) in cases {
        assert!(user_data(saved).unwrap_err().to_string().contains(cause));
    }
}
