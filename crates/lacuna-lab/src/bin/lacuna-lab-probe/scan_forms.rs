//! Puts one of `lacuna_scan`'s markers into RAM in each form, and has the module count them.

use std::fs::File;
use std::os::fd::AsFd;

use lacuna_erase::PageBuffer;
use lacuna_erase::module::scan;

const LETTERS: &[u8] = b"ertuiopsdfghjklc";
const CODES: [u8; 16] = [18, 19, 20, 22, 23, 24, 25, 31, 32, 33, 34, 35, 36, 37, 38, 46];

/// In the order of `enum lacuna_scan_form`.
fn in_form(form: usize, marker: u64) -> Vec<u8> {
    let digits = |count| {
        (0..count)
            .rev()
            .map(move |place: u32| usize::try_from(marker >> (4 * place) & 0xf).unwrap())
    };
    let words = |zero: u32, one: u32| {
        let word = |bit: u32| if marker >> bit & 1 == 1 { one } else { zero };
        (0..64).rev().map(word).flat_map(u32::to_le_bytes).collect()
    };
    match form {
        0 => digits(16).map(|it| b"0123456789abcdef"[it]).collect(),
        1 => words(0, 0x00ff_ffff),
        2 => words(0xc000_0000, u32::MAX),
        3 => digits(10).map(|it| LETTERS[it]).collect(),
        _ => {
            let stroke =
                |it: usize| [1, 0].map(|down| [1, 0, CODES[it], 0, down, 0, 0, 0]).concat();
            let mut ring: Vec<_> = digits(10).flat_map(stroke).collect();
            ring.rotate_left(48);
            ring
        }
    }
}

pub fn run() {
    let [node, other] = [(); 2].map(|()| File::open(scan::NODE).unwrap());
    let markers = scan::markers(node.as_fd()).unwrap();
    assert_ne!(markers, scan::markers(other.as_fd()).unwrap());
    let mut page = PageBuffer::new(lacuna_erase::PAGE);
    for (form, place) in page.chunks_mut(512).take(5).enumerate() {
        let bytes = in_form(form, markers[form]);
        place[8..][..bytes.len()].copy_from_slice(&bytes);
    }
    // An opaque word is a word too.
    for (form, expected) in [&[0][..], &[1, 2], &[2], &[3], &[4]].into_iter().enumerate() {
        let counts = scan::count(node.as_fd(), 0..1 << 40, 1 << form).unwrap();
        let found: Vec<_> = (0..scan::MARKERS).filter(|index| counts[*index] > 0).collect();
        assert_eq!(found, expected, "form {form}");
    }
    std::hint::black_box(page);
    assert!(
        scan::count(node.as_fd(), 0..4096, 1 << 5).is_err()
            && scan::count(node.as_fd(), 0..0, 1).is_err()
    );
}
