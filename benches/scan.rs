//! The search of `lacuna verify --this-host`, beside grep. A file in RAM stands in for `/proc/kcore`.

use lacuna_lab::native_sh;
use lacuna_verify::this_host::count_in_file;

use crate::measure::{Row, compare, seconds, work};

const SIZE: u64 = 1 << 30;
const MARKER: u64 = 0x5b1e_c07d_93a4_62f8;

pub fn run() -> Vec<Row> {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    // Most of a desktop's RAM is programs and their files.
    native_sh(
        folder.path(),
        &format!("while :; do tar -c /usr 2>&- || break; done | head -c {SIZE} >ram"),
    );
    let speed = |search: &dyn Fn()| [SIZE as f64 / 1e9 / seconds(search)];
    let ours = || assert_eq!(count_in_file(&folder.path().join("ram"), MARKER).unwrap(), 0);
    let grep = || {
        assert_eq!(
            native_sh(folder.path(), &format!("LC_ALL=C grep -acF {MARKER:016x} ram || :")),
            "0\n"
        )
    };
    compare(
        5,
        [work("searching for 32 markers, beside one", "GB/s")],
        || speed(&ours),
        || speed(&grep),
    )
}
