//! The Lacuna paper's Figure 3: write a buffer's pages in random order, then check them in order.

use std::time::Instant;

use crate::session::{Pages, Session};

pub fn run(private: bool, mib: usize) {
    let session = private.then(|| Session::create(0).unwrap());
    let pages = session
        .as_ref()
        .map_or_else(|| Pages::ordinary(mib << 20), |session| session.map(0, mib << 20));
    let mut order: Vec<_> = (0..pages.count).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut order);

    let start = Instant::now();
    order.into_iter().for_each(|index| pages.write(index, !(index as u64)));
    (0..pages.count).for_each(|index| assert_eq!(pages.read(index), !(index as u64)));
    println!("{}", start.elapsed().as_secs_f64());
}
