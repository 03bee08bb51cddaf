//! A full frame on its way through the monitor, and through the shader.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use lacuna_channel::CipherContext;
use lacuna_desktop::canvas::EncryptedFrame;
use lacuna_desktop::gpu::{Gpu, Picture, Software};
use lacuna_protocol::Renderer;
use lacuna_protocol::desktop::{BGRA, MAX_PATCH, Patch, Plane, Size};
use lacuna_test_driver::FREE;
use rustix::time::{ClockId, clock_gettime};

use crate::measure::Aim::Under;
use crate::measure::{Row, compare, seconds, work};
use crate::rig::Showing;

const SIZE: Size = Size { width: 1920, height: 1080 };
const FRAMES: u32 = 60;

fn cpu_milliseconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// The CPU time of a frame on all threads, less that of `receive`, which stands for the window.
fn cost_of_sending<T>(state: &mut T, send: impl Fn(&mut T), receive: impl Fn(&mut T)) -> [f64; 1] {
    let mut total = -cpu_milliseconds(ClockId::ProcessCPUTime);
    for _ in 0..FRAMES {
        send(state);
        total += cpu_milliseconds(ClockId::ThreadCPUTime);
        receive(state);
        total -= cpu_milliseconds(ClockId::ThreadCPUTime);
    }
    [(total + cpu_milliseconds(ClockId::ProcessCPUTime)) / f64::from(FRAMES)]
}

pub fn frame() -> Vec<Row> {
    let picture = vec![0x5a; SIZE.whole().bytes()];
    let mut showing = Showing::start(SIZE);
    showing.guest.put(FREE, &picture);
    let ours = || {
        cost_of_sending(
            &mut showing,
            |it| it.flush(SIZE.whole()),
            |it| assert_eq!(it.take_frame(|_, _| {}), SIZE),
        )
    };
    let in_clear = || {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (0..FRAMES).for_each(|_| near.write_all(&picture).unwrap()));
            cost_of_sending(
                &mut far,
                |_| {},
                |far| {
                    let mut piece = vec![0; MAX_PATCH];
                    picture
                        .chunks(MAX_PATCH)
                        .for_each(|part| far.read_exact(&mut piece[..part.len()]).unwrap());
                },
            )
        })
    };
    let row = work("the monitor's CPU time for a 1920×1080 frame", "ms").aim(Under(2.0));
    compare(7, [row], ours, in_clear)
}

/// It includes the upload. The time does not depend on the key or the bytes.
pub fn decrypt() -> Vec<Row> {
    let gpu = Gpu::without_window(Software::Allowed).unwrap();
    let (mut picture, mut frame) = (Picture::new(&gpu), EncryptedFrame::default());
    picture.set_key(&[7; 32]).unwrap();
    for (counter, area) in (0..).zip(SIZE.whole().bands()) {
        frame.add(Patch { plane: Plane::Screen, area, order: BGRA, counter }).unwrap().fill(0x5a);
    }
    frame.finish(SIZE, None).unwrap();
    let mut shader = || {
        [1e3 * seconds(|| {
            picture.update(&frame);
            gpu.wait().unwrap();
        })]
    };
    shader();
    let (mut context, mut pixels) =
        (CipherContext::generate().unwrap(), vec![0x5a; SIZE.whole().bytes()]);
    let processor = || [1e3 * seconds(|| assert!(context.seal(&mut pixels).is_ok()))];
    let Renderer::Gpu { name, is_software } = gpu.renderer() else { unreachable!() };
    let row = work(format!("decrypting it on {name}"), "ms");
    let row = if is_software { row } else { row.aim(Under(1.0)) };
    compare(7, [row], shader, processor)
}
