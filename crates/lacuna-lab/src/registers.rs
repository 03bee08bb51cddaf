//! Markers that a guest keeps only in its registers, of which KVM and the host's kernel make copies.

use std::fs;

use aws_lc_rs::digest::{SHA256, digest};

use crate::experiment::UNTIL_ERASED;
use crate::residue::{Copies, search};
use crate::{Host, Lab, Process, native_sh};

/// Its file holds the markers inverted. It writes them to an address with no RAM, for ever,
/// so that they also pass through KVM's emulator and the monitor.
const PROGRAM: &str = r"
    mov rax, cr4; or eax, 0x40200; mov cr4, rax
    xor ecx, ecx; xor edx, edx; mov eax, 7; xsetbv
    vbroadcastsd ymm0, [rip + vector]; vcmptrueps ymm1, ymm1, ymm1; vxorps ymm0, ymm0, ymm1
    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovaps ymm\n, ymm0
    .endr
    mov dx, 0x3f8; mov al, '@'; out dx, al
    mov rax, [rip + general]; not rax
    .irp name, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15
    mov \name, rax
    .endr
    again:
    .irp name, rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15
    mov [0x4000000], \name
    .endr
    movups [0x4000000], xmm0
    jmp again
";

/// Fills 190 MiB with the vector marker, and powers off once a byte comes.
const FILLER: &str = r"
    mov rax, [rip + vector]; not rax; mov edi, 0x300000; mov ecx, 0x17a0000; rep stosq
    mov eax, '@'; mov dx, 0x3f8; out dx, al
    mov dx, 0x3f9; mov al, 1; out dx, al; mov dx, 0x3fc; mov al, 9; out dx, al
    mov dx, 0x3fd; again: in al, dx; test al, 1; jz again
    mov dx, 0xb004; mov ax, 0x2000; out dx, ax
";

#[derive(Debug, PartialEq, Eq)]
pub struct Registers {
    pub general: Copies,
    pub vector: Copies,
}

impl Registers {
    pub const NONE: Self = Self { general: Copies::NONE, vector: Copies::NONE };
}

/// Kills the warden and the monitor of [`left_after`] at once.
pub const KILL_ALL: &str = "echo 1 >/sys/fs/cgroup/registers/cgroup.kill";

/// Eight bytes that come from a seed.
pub(crate) fn marker_from(seed: &str) -> u64 {
    u64::from_le_bytes(*digest(&SHA256, seed.as_bytes()).as_ref().first_chunk().unwrap())
}

/// Makes the kernel `$STATE/SEED`. It has each marker inverted, at the label of that name.
pub fn assemble(host: &impl Host, seed: &str, program: &str, markers: &[(&str, u64)]) {
    let data = markers.iter().map(|(name, marker)| format!("{name}: .quad {}\n", !marker));
    let folder = tempfile::tempdir().unwrap();
    // The loader first reads as much as a bzImage's header takes.
    let source =
        format!(".intel_syntax noprefix\n{program}\n{}.skip 512\n", data.collect::<String>());
    fs::write(folder.path().join("program.s"), source).unwrap();
    native_sh(folder.path(), "as program.s; ld -s -N -Ttext 0x200000 -e 0x200000 -o kernel a.out");
    host.put(seed, &fs::read(folder.path().join("kernel")).unwrap());
}

/// Returns the general and the vector marker.
fn assemble_with_both(host: &impl Host, seed: &str, program: &str) -> [[u8; 8]; 2] {
    let markers = ["general", "vector"].map(|name| (name, marker_from(&format!("{name}-{seed}"))));
    assemble(host, seed, program, &markers);
    markers.map(|(_, marker)| marker.to_le_bytes())
}

/// Starts a command in the cgroup that [`KILL_ALL`] kills.
pub fn start_session<'a>(host: &'a impl Host, command: &str) -> Process<'a> {
    host.spawn(&format!(
        "mkdir -p /sys/fs/cgroup/registers; echo $$ >/sys/fs/cgroup/registers/cgroup.procs
        {command}"
    ))
}

/// Has the host run `ending`, and waits until nothing of the session runs or waits to be erased.
pub fn end_session(host: &impl Host, mut session: Process, ending: &str) {
    host.sh(&format!(
        "{ending}; while grep -q 'populated 1' /sys/fs/cgroup/registers/cgroup.events; do sleep 0.1; done
        {UNTIL_ERASED}"
    ));
    session.wait();
}

/// Boots the kernel `$STATE/SEED`, which prints `@` once it has planted the markers. Returns the copies of each
/// in the running session, and after `ending`.
pub(crate) fn left_by<const N: usize>(
    host: &impl Host,
    seed: &str,
    markers: [[u8; 8]; N],
    ending: &str,
) -> ([Copies; N], [Copies; N]) {
    let look = || host.search(markers.each_ref().map(<[u8; 8]>::as_slice));
    let command = format!("lacuna run --net none --kernel $STATE/{seed} --memory 32 --cpus 1");
    let mut session = start_session(host, &command);
    session.expect("@");
    host.sh("sleep 1");
    let live = look();
    end_session(host, session, ending);
    (live, look())
}

/// Kills the monitor in the middle of its wipe after a power-off, as the warden does with one that takes
/// too long. Returns what is left of the guest's RAM once the warden has done the rest.
pub fn left_after_a_stalled_wipe(lab: &Lab, seed: &str) -> Copies {
    let [_, marker] = assemble_with_both(lab, seed, FILLER);
    let page = marker.repeat(512);
    let mut session =
        lab.spawn(&format!("lacuna run --net none --kernel $STATE/{seed} --memory 192 --cpus 1"));
    session.expect("@");
    let planted = search(lab, [&page])[0].ram;
    // The monitor frees each piece that it has wiped, and gets little processor time beside this script.
    let mut stopper = lab.spawn(
        "m=$(pidof lacuna-monitor); w=$(cut -d ' ' -f 4 /proc/$m/stat)
        kill -STOP $w; for it in $$ $m; do taskset -ap 2 $it; done; renice -n 15 -p $(ls /proc/$m/task)
        look() { read -r _ pages _ </proc/$m/statm; }
        look; first=$pages; echo watching
        while look; [ $pages -gt $((first - 4096)) ]; do :; done
        kill -STOP $m; echo stopped; read -r _; kill -KILL $m; kill -CONT $w",
    );
    stopper.expect("watching");
    session.send("\n");
    stopper.expect("stopped");
    let unwiped = search(lab, [&page])[0].ram;
    assert!(0 < unwiped && unwiped < planted, "it was not wiping: {unwiped} of {planted} pages");
    stopper.send("\n");
    assert_eq!((stopper.wait(), session.wait()), (0, 0));
    search(lab, [&marker])[0]
}

/// Runs [`PROGRAM`], has the host run `ending`, and searches.
pub fn left_after(host: &impl Host, seed: &str, ending: &str) -> Registers {
    let markers = assemble_with_both(host, seed, PROGRAM);
    let (live, [general, vector]) = left_by(host, seed, markers, ending);
    assert!(live.iter().all(|it| it.ram > 0), "the markers were not planted: {live:?}");
    Registers { general, vector }
}
