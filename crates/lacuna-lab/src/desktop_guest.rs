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
