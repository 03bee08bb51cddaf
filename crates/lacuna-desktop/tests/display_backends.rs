//! Another back end, such as DRM/KMS, can be added only while the rest of the crate knows none.

use std::fs;
use std::path::{Path, PathBuf};

const LIBRARIES: [&str; 4] = ["winit", "wayland_client", "x11_clipboard", "x11rb"];

#[test]
fn only_the_winit_back_end_names_its_libraries() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut pending = vec![source.clone()];
    let mut naming = Vec::<PathBuf>::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        // The parent of the back end has to name it as a module.
        let text = fs::read_to_string(&path).unwrap().replace("mod winit;", "");
        let text = text.replace("self::winit::connect", "");
        if LIBRARIES.iter().any(|library| text.contains(library)) {
            naming.push(path);
        }
    }
    let (inside, outside): (Vec<_>, Vec<_>) =
        naming.into_iter().partition(|path| path.starts_with(source.join("display/winit")));
    assert!(!inside.is_empty(), "the control");
    assert_eq!(outside, Vec::<PathBuf>::new());
}
