//! QEMU stops the emulated host at a write that finds the real disk full. This has it try again until there
//! is space, through its control protocol, QMP.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub type OnFullDisk = Box<dyn Fn() + Send>;

/// The name of its socket.
pub const CONTROL: &str = "control";
const RETRY: Duration = Duration::from_secs(1);
/// A disk that has had space for this long is reported anew.
const RECOVERY: Duration = Duration::from_secs(10);

/// Returns once QEMU has ended. `heartbeat` is the emulated host's end, which cannot beat while it is stopped.
pub fn retry(
    mut control: &UnixStream,
    mut heartbeat: &UnixStream,
    tell: &OnFullDisk,
) -> io::Result<()> {
    let mut last_stop = None::<Instant>;
    for message in BufReader::new(control).lines() {
        let message = message?;
        if message.starts_with(r#"{"QMP""#) {
            writeln!(control, r#"{{"execute": "qmp_capabilities"}}"#)?;
        } else if message.contains(r#""event": "STOP""#) {
            if last_stop.replace(Instant::now()).is_none_or(|it| it.elapsed() > RECOVERY) {
                tell();
            }
            heartbeat.write_all(b".")?;
            std::thread::sleep(RETRY);
            writeln!(control, r#"{{"execute": "cont"}}"#)?;
        }
    }
    Ok(())
}
