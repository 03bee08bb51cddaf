//! A full frame on its way through the monitor, through each renderer, and into a real window.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use lacuna_channel::{CipherContext, FRAMES_IN_FLIGHT, MAX_FRAME_BYTES};
use lacuna_desktop::canvas::{BAR_HEIGHT, EncryptedFrame, FrameAssembler};
use lacuna_desktop::cpu::Compositor;
use lacuna_desktop::gpu::{Gpu, Picture, Software};
use lacuna_desktop::{PixelFormat, Pixels};
use lacuna_devices::layout::GPU_SLOT;
use lacuna_lab::{apart, native_sh};
use lacuna_protocol::desktop::{BGRA, MAX_PATCH, Patch, Plane, Size};
use lacuna_protocol::{
    Descriptor, DesktopStream, InputSource, Renderer, SessionLevels, WindowConfig, WindowPurpose,
};
use lacuna_test_driver::{FREE, Virtio};
use rustix::time::{ClockId, clock_gettime};

use crate::desktop_process::DesktopProcess;
use crate::measure::Aim::Under;
use crate::measure::{Row, compare, seconds, work};
use crate::rig::{self, Showing};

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
    let mut showing = Showing::start(SIZE, rig::new_ring().as_ref());
    showing.guest.put(FREE, &picture);
    let ours = || {
        cost_of_sending(
            &mut showing,
            |it| it.flush(SIZE.whole()),
            |it| assert_eq!(it.take_frame(EncryptedFrame::size), SIZE),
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
    let row = work("the monitor's CPU time for a 1920×1080 frame", "ms").aim(Under(4.0));
    compare(7, [row], ours, in_clear)
}

/// The time does not depend on the key or the bytes.
fn full_frame(size: Size) -> EncryptedFrame {
    let mut frames = FrameAssembler::new(None).unwrap();
    for (counter, area) in (0..).zip(size.whole().bands()) {
        let patch = Patch { plane: Plane::Screen, area, order: BGRA, counter };
        frames.add(patch, &mut std::io::repeat(0x5a)).unwrap();
    }
    frames.finish(size, None).unwrap()
}

/// The first run of `work` only warms it up.
fn milliseconds(mut work: impl FnMut()) -> f64 {
    work();
    1e3 * seconds(work)
}

fn on_processor(picture: Size, format: PixelFormat) -> f64 {
    let (mut compositor, frame) = (Compositor::default(), full_frame(picture));
    let (mut bytes, stride) = (vec![0; SIZE.whole().bytes()], SIZE.whole().row_bytes());
    compositor.set_key(&[7; 32].into()).unwrap();
    milliseconds(|| {
        compositor.update(&frame).unwrap();
        let target = Pixels { bytes: &mut bytes, size: SIZE, stride, format, age: 1 };
        assert_eq!(compositor.paint(target), [SIZE.whole()]);
    })
}

/// The shader's time includes the upload.
pub fn decrypt() -> Vec<Row> {
    let gpu = Gpu::without_window(Software::Allowed).unwrap();
    let (mut picture, frame) = (Picture::new(&gpu), full_frame(SIZE));
    picture.set_key(&[7; 32]).unwrap();
    let ours = || {
        [
            on_processor(SIZE, PixelFormat::Xrgb8888),
            on_processor(SIZE, PixelFormat::Xrgb2101010),
            on_processor(Size { width: 1280, height: 720 }, PixelFormat::Xrgb8888),
            milliseconds(|| picture.update(&frame).and_then(|()| gpu.wait()).unwrap()),
        ]
    };
    let (mut context, mut pixels) =
        (CipherContext::generate().unwrap(), vec![0x5a; SIZE.whole().bytes()]);
    let cipher_alone = || [milliseconds(|| assert!(context.seal(&mut pixels).is_ok())); 4];
    let Renderer::Gpu { name, is_software } = gpu.renderer() else { unreachable!() };
    let shader = work(format!("the shader: decrypting it on {name}"), "ms");
    let rows = [
        work("the processor: decrypting and drawing it", "ms"),
        work("the same in 10-bit colour", "ms"),
        work("the same, scaled up from 1280×720", "ms"),
        if is_software { shader } else { shader.aim(Under(1.0)) },
    ];
    compare(7, rows, ours, cipher_alone)
}

fn cpu_milliseconds_of(process: u32) -> f64 {
    let time_of = |thread: fs::DirEntry| {
        let times = fs::read_to_string(thread.path().join("schedstat")).unwrap();
        times.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
    };
    fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten().map(time_of).sum()
}

/// Has the guest change its whole screen for that long, and counts the frames. Each gives its slot a new start.
fn count_frames(ring: &File, time: Duration, mut flush: impl FnMut()) -> f64 {
    let starts = || {
        std::array::from_fn::<_, FRAMES_IN_FLIGHT, _>(|slot| {
            let mut start = [0; 8];
            ring.read_exact_at(&mut start, (slot * MAX_FRAME_BYTES) as u64).unwrap();
            start
        })
    };
    let (end, mut last, mut count) = (Instant::now() + time, starts(), 0);
    while Instant::now() < end {
        flush();
        std::thread::sleep(Duration::from_millis(4));
        let now = starts();
        count += now.iter().zip(last).filter(|(now, last)| *now != last).count();
        last = now;
    }
    count as f64
}

/// For each frame: the time, the desktop process's CPU time, and the X server's.
fn in_window(folder: &Path, display: &str, server: u32, renderer: &str) -> [f64; 3] {
    const TIME: Duration = Duration::from_secs(3);
    let Size { width, height } = SIZE;
    let ((near, far), ring) = (UnixStream::pair().unwrap(), rig::new_ring().unwrap());
    let (unused, _peer) = UnixStream::pair().unwrap();
    let unused = || Descriptor::copy_of(&unused).unwrap();
    let window = WindowConfig {
        direct: None,
        typing: InputSource::InWindow,
        private_input: None,
        purpose: WindowPurpose::System,
        allows_clipboard: false,
        levels: SessionLevels { is_private: false, exposed: Vec::new(), scrubbed: Vec::new() },
        network: "none".into(),
        start: None,
        review_broker: unused(),
        agent_socket: unused(),
        agent_events: unused(),
    };
    let stream =
        DesktopStream { socket: Descriptor::new(far), ring: Descriptor::copy_of(&ring).ok() };
    let settings = [("DISPLAY", display), ("LACUNA_RENDERER", renderer)];
    let desktop = DesktopProcess::start(folder, &settings, stream, Some(window), None);
    native_sh(
        folder,
        &format!(
            "DISPLAY={display} xdotool search --sync --onlyvisible --name Lacuna windowmove 0 0 windowsize --sync {width} {}",
            height + BAR_HEIGHT
        ),
    );
    let (guest, _connection) =
        rig::connect(near, Some(&ring), |board, desktop| board.plug_seat(desktop.screen()));
    let mut gpu = Virtio::start(&guest, GPU_SLOT, 0);
    gpu.show_picture(&guest, width, height);
    guest.put(FREE, &vec![0x5a; SIZE.whole().bytes()]);
    let mut flush = || rig::flush(&guest, &mut gpu, SIZE, SIZE.whole());
    count_frames(&ring, TIME / 2, &mut flush);
    let used = || [desktop.id(), server].map(cpu_milliseconds_of);
    let (before, frames, after) = (used(), count_frames(&ring, TIME, flush), used());
    desktop.finish();
    [1e3 * TIME.as_secs_f64(), after[0] - before[0], after[1] - before[1]].map(|it| it / frames)
}

/// The real desktop process under Xvfb, with the processor's renderer beside the shaders.
pub fn window() -> Vec<Row> {
    let folder = tempfile::tempdir().unwrap();
    let screen = format!("{}x{}x24", SIZE.width, SIZE.height + BAR_HEIGHT);
    let mut server = apart(folder.path(), "Xvfb");
    server.args(["-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", &screen]);
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    let number = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let with = |renderer| in_window(folder.path(), &format!(":{number}"), server.id(), renderer);
    let works = [
        work("from one full frame to the next", "ms").aim(Under(16.67)),
        work("the desktop process's CPU time for each", "ms"),
        work("the X server's", "ms"),
    ];
    let rows = compare(3, works, || with("cpu"), || with("gpu"));
    native_sh(folder.path(), &format!("kill {}", server.id()));
    server.wait().unwrap();
    rows
}
