//! Bonnie++'s steps, which TPrivExec measures, in the current folder.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Instant;

const BLOCK: usize = 8 << 10;
const SEEKS: usize = 1000;
const FILES: usize = 1000;

/// Prints the seconds that writing, rewriting, reading, seeking, creating in a new folder and in this one, and deleting take.
pub fn run(mib: u64) {
    let file = File::options().read(true).write(true).create_new(true).open("big").unwrap();
    let blocks = || (0..mib << 20).step_by(BLOCK);
    let read = |offset| {
        let mut block = [0; BLOCK];
        file.read_exact_at(&mut block, offset).unwrap();
        block
    };
    let write = |block: [u8; BLOCK], offset| file.write_all_at(&block, offset).unwrap();
    let names = || (0..FILES).map(|number| format!("small{number}"));
    let create_in = |folder: &str| {
        fs::create_dir_all(folder).unwrap();
        names().for_each(|name| drop(File::create_new(format!("{folder}/{name}")).unwrap()));
    };
    let steps: [&dyn Fn(); 7] = [
        &|| blocks().for_each(|offset| write([1; BLOCK], offset)),
        &|| blocks().for_each(|offset| write(read(offset), offset)),
        &|| blocks().for_each(|offset| assert_eq!(read(offset)[0], 1)),
        &|| {
            let mut random = fastrand::Rng::with_seed(7);
            (0..SEEKS).for_each(|_| assert_eq!(read(random.u64(..mib << 7) << 13)[0], 1));
        },
        &|| create_in("new"),
        &|| create_in("."),
        &|| names().for_each(|name| fs::remove_file(name).unwrap()),
    ];
    for step in steps {
        let start = Instant::now();
        step();
        file.sync_all().unwrap();
        print!("{} ", start.elapsed().as_secs_f64());
    }
    fs::remove_file("big").unwrap();
    fs::remove_dir_all("new").unwrap();
}
