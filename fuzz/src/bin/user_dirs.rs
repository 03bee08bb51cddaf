//! The file that names the user's usual folders.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let path = lacuna_files::browsing::user_dir(file, "MUSIC", "/home/me".as_ref());
    assert!(path.is_none_or(|it| it.is_absolute()));
});
