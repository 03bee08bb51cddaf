//! Gives a lab the desktop guest, which is built outside it.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::{DESKTOP, DESKTOP_IMAGE};

/// To be run in the lab, after [`copy_into`].
pub const LINK_INTO_CACHE: &str =
    "chmod -R a+rX /images; ln -s /images/desktop-* /var/tmp/cache/lacuna/";

/// For [`Plan::make_images`](crate::Plan::make_images).
pub fn copy_into(folder: &Path) {
    let built = DESKTOP.get().unwrap();
    let copy = folder.join(built.file_name().unwrap());
    fs::create_dir(&copy).unwrap();
    fs::copy(built.join(DESKTOP_IMAGE), copy.join(DESKTOP_IMAGE)).unwrap();
}

pub const CYAN: [u8; 3] = [0, 0xff, 0xff];
/// A page of [`CYAN`], for `printf %b`.
pub const CYAN_PDF: &str = "%PDF-1.4\\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\\n\
    3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 500 500]/Contents 4 0 R>>endobj\\n\
    4 0 obj<</Length 25>>stream\\n0 1 1 rg 0 0 500 500 re f\\nendstream endobj\\ntrailer<</Root 1 0 R>>";
