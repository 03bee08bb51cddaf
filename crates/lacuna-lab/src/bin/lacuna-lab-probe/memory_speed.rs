//! sysbench's memory test, as PPVM's §4.4 ran it: one block of 1 KiB, over and over.

use std::hint::black_box;
use std::time::Instant;

/// Prints GiB/s.
pub fn run(writes: bool) {
    let (mut block, start) = ([0_u64; 128], Instant::now());
    for round in 0..1 << 20 {
        if writes {
            black_box(&mut block).fill(round);
        } else {
            black_box(black_box(&block).iter().sum::<u64>());
        }
    }
    println!("{}", 1.0 / start.elapsed().as_secs_f64());
}
