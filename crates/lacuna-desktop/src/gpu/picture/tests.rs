//! These run on whichever Vulkan device the host has.

use std::os::unix::net::UnixStream;

use lacuna_channel::{DesktopKeys, MonitorKeys};
use lacuna_protocol::desktop::Rect;

use super::*;
use crate::canvas::FrameAssembler;
use crate::gpu::Software;

const RGBA: [u8; 4] = [0, 1, 2, 3];

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

fn read_back(picture: &Picture) -> Vec<u8> {
    let (gpu, source) = (&picture.gpu, picture.pixels());
    let copy = gpu.buffer(source.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    gpu.submit(|commands| commands.copy_buffer_to_buffer(source, 0, &copy, 0, None));
    copy.map_async(MapMode::Read, .., Result::unwrap);
    gpu.wait().unwrap();
    copy.get_mapped_range(..).unwrap().to_vec()
}

fn frame_of(patch: Patch, mut ciphertext: &[u8]) -> EncryptedFrame {
    let mut frames = FrameAssembler::new(None).unwrap();
    frames.add(patch, &mut ciphertext).unwrap();
    frames.finish(Size::default(), None).unwrap()
}

fn decrypt(key: &str, first_counter: &str, ciphertext: &str) -> Vec<u8> {
    let picture = Picture::new(&Gpu::without_window(Software::Allowed).unwrap());
    picture.set_key(&unhex(key).try_into().unwrap()).unwrap();
    let ciphertext = &unhex(ciphertext);
    let width = u32::try_from(ciphertext.len() / PIXEL).unwrap();
    let patch = Patch {
        plane: Plane::Cursor,
        area: Size { width, height: 1 }.whole(),
        order: RGBA,
        counter: 0,
    };
    let first_counter = unhex(first_counter).try_into().unwrap();
    let frame = frame_of(patch, ciphertext);
    let job = |(patch, ciphertext)| Job { first_counter, patch, ciphertext };
    picture.run(frame.patches().map(job)).unwrap();
    read_back(&picture)[..ciphertext.len()].into()
}

#[test]
fn the_cipher_gives_the_block_of_fips_197_appendix_c_3() {
    let key = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
    let keystream = decrypt(key, "00112233445566778899aabbccddeeff", &"0".repeat(32));
    assert_eq!(keystream, unhex("8ea2b7ca516745bfeafc49904b496089"));
}

#[test]
fn counter_mode_gives_the_blocks_of_sp_800_38a_f_5_6() {
    let plain = decrypt(
        "603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4",
        "f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff",
        "601ec313775789a5b7a7f504bbf3d228f443e3ca4d62b59aca84e990cacaf5c5\
         2b0930daa23de94ce87017ba2d84988ddfc9c58db67aada613c2dd08457941a6",
    );
    let expected = "6bc1bee22e409f96e93d7e117393172aae2d8a571e03ac9c9eb76fac45af8e51\
                    30c81c46a35ce411e5fbc1191a0a52eff69f2445df4f9b17ad2b417be66c3710";
    assert_eq!(plain, unhex(expected));
}

/// A picture, and the monitor's context for it.
fn keyed() -> (Picture, lacuna_channel::PixelContext) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let monitor = std::thread::spawn(move || MonitorKeys::<u8, u8>::agree(&mut near).unwrap());
    let picture = Picture::new(&Gpu::without_window(Software::Allowed).unwrap());
    picture.set_key(&DesktopKeys::<u8, u8>::agree(&mut far).unwrap().pixels).unwrap();
    (picture, monitor.join().unwrap().pixels)
}

#[test]
fn random_rectangles_that_the_cpu_encrypted_arrive_and_nothing_else_changes() {
    const SIZE: Size = Size { width: 2051, height: 1201 };
    let (mut picture, mut context) = keyed();
    let mut random = fastrand::Rng::with_seed(2012);
    let mut frames = FrameAssembler::new(None).unwrap();
    let screen = Size::CURSOR.whole().bytes();
    let mut expected = vec![0; screen + SIZE.whole().bytes()];
    for round in 0..60 {
        let (plane, start, size) = if round % 10 == 9 {
            (Plane::Cursor, 0, Size::CURSOR)
        } else {
            (Plane::Screen, screen, SIZE)
        };
        let (x, y) = (random.u32(..size.width), random.u32(..size.height));
        let (width, height) = (random.u32(1..=size.width - x), random.u32(1..=size.height - y));
        let mut order = RGBA;
        random.shuffle(&mut order);
        // The first takes more than one batch.
        for area in if round == 0 { size.whole() } else { Rect { x, y, width, height } }.bands() {
            let mut pixels = vec![0; area.bytes()];
            random.fill(&mut pixels);
            for (index, pixel) in (0..).zip(pixels.chunks(PIXEL)) {
                let place =
                    (area.y + index / area.width) * size.width + area.x + index % area.width;
                expected[start + PIXEL * place as usize..][..PIXEL]
                    .copy_from_slice(&order.map(|place| pixel[usize::from(place)]));
            }
            let counter = context.encrypt(&mut pixels).unwrap();
            frames.add(Patch { plane, area, order, counter }, &mut &pixels[..]).unwrap();
        }
        let frame = frames.finish(SIZE, None).unwrap();
        picture.update(&frame).unwrap();
        assert!(read_back(&picture) == expected, "round {round}");
    }
}

#[test]
fn erasing_blackens_the_picture_and_loses_the_key() {
    let (mut picture, mut context) = keyed();
    let area = Size::CURSOR.whole();
    let mut pixels = vec![0x77; area.bytes()];
    let counter = context.encrypt(&mut pixels).unwrap();
    let frame = frame_of(Patch { plane: Plane::Cursor, area, order: RGBA, counter }, &pixels);
    picture.update(&frame).unwrap();
    assert_eq!(read_back(&picture), vec![0x77; area.bytes()]);
    picture.erase().unwrap();
    assert_eq!(read_back(&picture), vec![0; area.bytes()]);
    picture.update(&frame).unwrap();
    assert_ne!(read_back(&picture), vec![0x77; area.bytes()]);
}
