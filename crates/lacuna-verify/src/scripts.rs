//! Pieces of shell scripts, for the host and for guests.

/// `fill MARKER COUNT` prints that many lines of 4 KiB.
pub const FILL: &str = "fill() { l=$1; for i in 1 2 3 4 5 6 7 8; do l=$l$l; done; yes ${l%?} | dd bs=4k count=$2 iflag=fullblock 2>/dev/null; }";

/// The processes of a [`Trial`](crate::trial::Trial) whose keys have been found.
pub const WARDEN: &str = "$(cat /tmp/warden)";
pub const MONITOR: &str = "$(cat /tmp/monitor)";

/// The core module is in use, by more than the other modules, until its last session is erased.
pub const UNTIL_ERASED: &str = "core=/sys/module/lacuna_core
    while [ -d $core ] && [ $(cat $core/refcnt) != $(ls $core/holders | wc -l) ]; do sleep 0.1; done";

/// Makes a new cgroup with a limit, and moves the shell that runs it there.
pub fn in_cgroup(name: &str, limit_mib: u32) -> String {
    format!(
        "echo +memory >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/{name}
        echo {limit_mib}M >/sys/fs/cgroup/{name}/memory.max; echo $$ >/sys/fs/cgroup/{name}/cgroup.procs"
    )
}

/// Kills all that runs in a cgroup at once.
pub fn kill_cgroup(name: &str) -> String {
    format!(
        "cd /sys/fs/cgroup/{name}; echo 1 >cgroup.kill
        until grep -q 'populated 0' cgroup.events; do sleep 0.1; done; {UNTIL_ERASED}"
    )
}

/// Freezes both processes first, so that neither sees the other die. The kernel takes a moment to free
/// their memory, and nobody is left to wait for that.
pub fn kill_both() -> String {
    format!(
        "mkdir -p /sys/fs/cgroup/doomed; cd /sys/fs/cgroup/doomed
        for process in {WARDEN} {MONITOR}; do echo $process >cgroup.procs; done
        echo 1 >cgroup.freeze; until grep -q 'frozen 1' cgroup.events; do sleep 0.1; done
        echo 1 >cgroup.kill; while [ -e /proc/{MONITOR} ] || [ -e /proc/{WARDEN} ]; do sleep 0.1; done
        echo 0 >cgroup.freeze; {UNTIL_ERASED}"
    )
}

/// For the host or a guest: waits for its driver to have the USB keyboard or mouse.
pub fn until_it_has(device: &str) -> String {
    format!("until grep -q 'USB {device}' /proc/bus/input/devices; do sleep 0.05; done")
}

/// Starts the sound server that `$server` names. It lists the commands that it adds.
pub const SOUND_SERVER: &str = include_str!("channels/sound-server.sh");

/// What a card plays when [`SOUND_SERVER`]'s `host-hum` is mixed with samples that are ASCII text.
pub fn with_hum(text: &[u8]) -> Vec<u8> {
    text.iter().map(|byte| byte + 1).collect()
}
