use lacuna_devices::layout::GPU_SLOT;
use lacuna_devices::{Screen, ScreenFrame};
use lacuna_protocol::desktop::{BGRA, DisplayMode, Rect, Size};
use lacuna_test_driver::{FREE, Guest, RAM, Virtio};

use crate::{asserted, guest, restored_copy};

const OK: u32 = 0x1100;
const OUT_OF_MEMORY: u32 = 0x1201;
const BAD_RESOURCE: u32 = 0x1203;
const BAD_PARAMETER: u32 = 0x1205;
const AT: u32 = 1 << 20;

#[expect(clippy::unwrap_used, reason = "a test helper")]
pub fn screen(guest: &Guest) -> &Screen {
    &guest.board.seat().unwrap().screen
}

pub fn pixels(guest: &Guest, area: Rect) -> Vec<u8> {
    let mut pixels = vec![0xee; area.bytes()];
    screen(guest).read(area, &mut pixels);
    pixels
}

pub fn rect(x: u32, y: u32, width: u32, height: u32) -> Rect {
    Rect { x, y, width, height }
}

/// Each byte of a pixel holds the pixel's number.
fn numbered(numbers: impl IntoIterator<Item = u8>) -> Vec<u8> {
    numbers.into_iter().flat_map(|number| [number; 4]).collect()
}

/// Shows 10 by 10 numbered pixels.
fn showing() -> (Guest, [Virtio; 2]) {
    let guest = guest();
    let mut drivers = Virtio::start_all(&guest, GPU_SLOT, [0, 1]);
    guest.put(FREE, &numbered(0..100));
    drivers[0].show_picture(&guest, 10, 10);
    (guest, drivers)
}

#[test]
fn a_frame_holds_what_was_flushed_and_an_idle_screen_gives_none() {
    let (guest, [mut gpu, _]) = showing();
    assert_eq!(screen(&guest).take_frame().unwrap().areas, [rect(0, 0, 10, 10)]);
    assert!(screen(&guest).take_frame().is_none() && !screen(&guest).needs_polling());

    assert_eq!(gpu.call_gpu(&guest, 0x105, &[2, 3, 2, 2, 4 * 32, 0, 1, 0]), OK);
    assert!(screen(&guest).take_frame().is_none());
    assert_eq!(gpu.call_gpu(&guest, 0x104, &[2, 3, 2, 2, 1, 0]), OK);
    assert_eq!(screen(&guest).take_frame().unwrap().areas, [rect(2, 3, 2, 2)]);
    assert_eq!(pixels(&guest, rect(2, 3, 2, 2)), numbered([32, 33, 42, 43]));
}

#[test]
fn scattered_pages_a_transfers_offset_and_a_partial_scanout_all_count() {
    let (guest, [mut gpu, _]) = showing();
    assert_eq!(gpu.call_gpu(&guest, 0x101, &[2, 67, 4, 4]), OK);
    // Pixels 50 to 56, and then 0 to 19.
    assert_eq!(gpu.call_gpu(&guest, 0x106, &[2, 2, AT + 200, 0, 28, 0, AT, 0, 80, 0]), OK);
    assert_eq!(gpu.call_gpu(&guest, 0x105, &[0, 0, 4, 4, 4, 0, 2, 0]), OK);
    assert_eq!(gpu.call_gpu(&guest, 0x103, &[1, 1, 2, 2, 0, 2]), OK);
    assert_eq!(screen(&guest).take_frame().unwrap().size, Size { width: 2, height: 2 });
    assert_eq!(pixels(&guest, rect(0, 0, 2, 2)), numbered([56, 0, 3, 4]));
    assert_eq!(screen(&guest).read(rect(0, 0, 1, 1), &mut [0; 4]), [0, 1, 2, 3]);

    assert_eq!(gpu.call_gpu(&guest, 0x104, &[0, 0, 10, 10, 1, 0]), OK);
    assert!(screen(&guest).take_frame().is_none(), "resource 1 is no longer shown");
    assert_eq!(gpu.call_gpu(&guest, 0x104, &[2, 0, 2, 2, 2, 0]), OK);
    assert_eq!(screen(&guest).take_frame().unwrap().areas, [rect(1, 0, 1, 1)]);
}

#[test]
fn memory_that_the_guest_took_back_is_not_shown() {
    for command in [0x102, 0x107] {
        let (guest, [mut gpu, _]) = showing();
        assert_eq!(gpu.call_gpu(&guest, command, &[1, 0]), OK);
        assert_eq!(pixels(&guest, rect(0, 0, 10, 10)), [0; 400]);
    }
    let (guest, _) = showing();
    guest.board.reset();
    assert_eq!(pixels(&guest, rect(0, 0, 10, 10)), [0; 400]);
}

#[test]
fn the_cursor_comes_once_moves_comes_again_with_the_whole_picture_and_hides() {
    let (guest, [mut gpu, mut cursor]) = showing();
    assert_eq!(gpu.call_gpu(&guest, 0x101, &[2, 2, 64, 64]), OK);
    assert_eq!(gpu.call_gpu(&guest, 0x106, &[2, 1, AT, 0, 16384, 0]), OK);
    cursor.call_gpu(&guest, 0x300, &[0, 5, (-3_i32).cast_unsigned(), 0, 2, 0, 0, 0]);
    let ScreenFrame { new_cursor, cursor: place, .. } = screen(&guest).take_frame().unwrap();
    let image = new_cursor.unwrap();
    assert_eq!(
        (&image.pixels[..8], image.order, place),
        (&numbered([0, 1])[..], BGRA, Some([5, -3]))
    );

    cursor.call_gpu(&guest, 0x301, &[0, 7, 8, 0, 2, 0, 0, 0]);
    let moved = screen(&guest).take_frame().unwrap();
    assert!(moved.areas.is_empty() && moved.new_cursor.is_none() && moved.cursor == Some([7, 8]));
    screen(&guest).resend();
    let again = screen(&guest).take_frame().unwrap();
    assert_eq!((again.areas, again.cursor), (vec![again.size.whole()], Some([7, 8])));
    assert!(again.new_cursor.unwrap().pixels == image.pixels);
    cursor.call_gpu(&guest, 0x300, &[0; 8]);
    assert_eq!(screen(&guest).take_frame().unwrap().cursor, None);
}

#[test]
fn a_resize_interrupts_and_is_in_the_display_information_and_the_edid() {
    let (guest, [mut gpu, _]) = showing();
    guest.load::<1>(gpu.isr);
    let resize = |width| {
        let monitor = DisplayMode { size: Size { width, height: 777 }, dots_per_inch: 192 };
        guest.board.seat().unwrap().resize(monitor);
    };
    resize(1234);
    assert!(asserted(&guest, 18));
    assert_eq!((guest.load(gpu.isr), guest.load(gpu.config)), ([2], [1]));

    // One that comes between the driver's read and its clearing must not be lost.
    resize(1301);
    guest.store(gpu.config + 4, &[1, 0, 0, 0]);
    assert_eq!(guest.load(gpu.config), [1]);
    guest.store(gpu.config + 4, &[1, 0, 0, 0]);
    assert_eq!(guest.load(gpu.config), [0]);

    let information: [u32; 11] = gpu.command(&guest, &[0x100, 1, 77, 0, 0, 0]).unwrap();
    assert_eq!(information, [0x1101, 1, 77, 0, 0, 0, 0, 0, 1301, 777, 1]);
    let reply: [u32; 40] = gpu.command(&guest, &[0x10a, 0, 0, 0, 0, 0, 0, 0]).unwrap();
    let edid: Vec<_> = reply[8..].iter().flat_map(|word| word.to_le_bytes()).collect();
    let twelve_bits =
        |low: usize, high: usize| u32::from(edid[low]) | u32::from(edid[high] >> 4) << 8;
    assert_eq!([twelve_bits(56, 58), twelve_bits(59, 61), twelve_bits(66, 68)], [1301, 777, 172]);
    assert_eq!(edid.iter().map(|&byte| u32::from(byte)).sum::<u32>() % 256, 0);
}

#[test]
fn what_cannot_work_is_refused() {
    let (guest, [mut gpu, _]) = showing();
    for (command, body, refusal) in [
        (0x101, &[1, 2, 8, 8][..], BAD_RESOURCE),
        (0x101, &[2, 2, 5121, 8], BAD_PARAMETER),
        (0x101, &[2, 99, 8, 8], BAD_PARAMETER),
        (0x103, &[u32::MAX, 0, 2, 2, 0, 1], BAD_PARAMETER),
        (0x103, &[0, 0, 0, 0, 0, 1], BAD_PARAMETER),
        (0x104, &[0, 0, 1, 1, 9, 0], BAD_RESOURCE),
        (0x105, &[0, 0, 1, 1, 400, 0, 1, 0], BAD_PARAMETER),
        (0x106, &[1, 1, u32::try_from(RAM).unwrap() - 4, 0, 8, 0], BAD_PARAMETER),
        (0x106, &[1, u32::MAX], OUT_OF_MEMORY),
    ] {
        assert_eq!(gpu.call_gpu(&guest, command, body), refusal, "{command:#x} {body:?}");
    }
    let made = (2..).take_while(|&id| gpu.call_gpu(&guest, 0x101, &[id, 2, 5120, 5120]) == OK);
    assert_eq!(made.count(), 16383);
}

#[test]
fn a_saved_board_shows_its_picture_when_restored() {
    let (guest, _) = showing();
    guest.board.pause();
    let copy = restored_copy(&guest);
    assert_eq!(screen(&copy).take_frame().unwrap().areas, [rect(0, 0, 10, 10)]);
    assert_eq!(pixels(&copy, rect(9, 9, 1, 1)), numbered([99]));
}
