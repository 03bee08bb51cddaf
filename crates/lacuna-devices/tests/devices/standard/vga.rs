use lacuna_protocol::desktop::{Rect, Size};
use lacuna_test_driver::Guest;

use super::{FRAME_BUFFER, VGA_MMIO, guest, restored};

const RED: [u8; 3] = [0, 0, 0xff];
const BLACK: [u8; 3] = [0; 3];

fn indexed(guest: &Guest, port: u16, pairs: &[[u8; 2]]) {
    pairs.iter().for_each(|pair| guest.output(port, pair));
}

/// Two cells by two scan lines, with sequential planes at 0xa0000. Of the colours, only 5 is red.
fn small_mode(is_graphics: bool) -> Guest {
    let guest = guest();
    guest.output(0x3c2, &[1]);
    indexed(&guest, 0x3c4, &[[1, 1], [2, 0xf], [4, 6]]);
    indexed(&guest, 0x3ce, &[[6, 4 | u8::from(is_graphics)], [8, 0xff]]);
    indexed(
        &guest,
        0x3d4,
        &[[1, 1], [0x12, 1], [0x13, 1], [9, (!is_graphics).into()], [0x0a, 0x20]],
    );
    [5, 5, 0x12, 0xf, 0x20].into_iter().for_each(|byte| guest.output(0x3c0, &[byte]));
    guest.output(0x3c8, &[5]);
    [0x3f, 0, 0].into_iter().for_each(|byte| guest.output(0x3c9, &[byte]));
    guest
}

fn row(guest: &Guest, y: u32) -> Vec<[u8; 3]> {
    let screen = &guest.board.seat().unwrap().screen;
    screen.resend();
    let Size { width, .. } = screen.take_frame().unwrap().size;
    let mut pixels = vec![0; 4 * width as usize];
    screen.read(Rect { x: 0, y, width, height: 1 }, &mut pixels);
    pixels.as_chunks().0.iter().map(|&[blue, green, red, _]| [blue, green, red]).collect()
}

fn red_dots(guest: &Guest, y: u32) -> String {
    row(guest, y).into_iter().map(|pixel| if pixel == RED { '#' } else { '.' }).collect()
}

#[test]
fn text_takes_its_dots_from_the_font_in_plane_two() {
    let guest = small_mode(false);
    indexed(&guest, 0x3c4, &[[2, 4]]);
    guest.store(0xa_0000 + 32 * u64::from(b'A'), &[0xc1, 0x18]);
    indexed(&guest, 0x3c4, &[[2, 3], [4, 2]]);
    indexed(&guest, 0x3ce, &[[5, 0x10], [6, 0x0e]]);
    guest.store(0xb_8000, &[b'A', 0x05, b'A', 0x50]);
    assert_eq!(guest.load(0xb_8002), [b'A', 0x50]);
    let copy = restored(&guest);
    assert_eq!([0, 1].map(|y| red_dots(&copy, y)), ["##.....#..#####.", "...##...###..###"]);
}

/// Windows' boot screen draws so.
#[test]
fn the_write_modes_combine_a_byte_with_the_latches() {
    let guest = small_mode(true);
    indexed(&guest, 0x3ce, &[[5, 2], [8, 0xf0]]);
    guest.store(0xa_0000, &[5]);
    guest.load::<1>(0xa_0000);
    indexed(&guest, 0x3ce, &[[5, 1]]);
    guest.store(0xa_0001, &[0]);
    indexed(&guest, 0x3ce, &[[5, 3], [0, 5], [8, 0xff]]);
    guest.store(0xa_0002, &[0x01]);
    assert_eq!([0, 1].map(|y| red_dots(&guest, y)), ["####....####....", "####...#........"]);
    indexed(&guest, 0x3ce, &[[5, 8], [2, 5], [7, 0xf]]);
    assert_eq!(guest.load(0xa_0002), [0xf1]);
}

#[test]
fn each_depth_of_vbe_shows_and_a_reset_zeroes_video_ram() {
    let guest = small_mode(true);
    let depths: [(u16, &[u8]); 5] =
        [(8, &[5]), (15, &[0, 0x7c]), (16, &[0, 0xf8]), (24, &RED), (32, &[0, 0, 0xff, 0])];
    for (depth, red) in depths {
        for (index, value) in [(4, 0), (1, 8), (2, 2), (3, depth), (4, 0x41)] {
            guest.store(VGA_MMIO + 0x500 + 2 * index, &value.to_le_bytes());
        }
        guest.store(FRAME_BUFFER + 9 * red.len() as u64, red);
        assert_eq!(row(&guest, 1)[..3], [BLACK, RED, BLACK], "{depth}");
    }
    guest.board.reset();
    super::place_bars(&guest);
    assert_eq!(guest.load(FRAME_BUFFER + 36), [0; 4]);
}
