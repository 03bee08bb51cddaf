//! The levels of the host's files and of the clipboard.

use super::{Channel, ChannelLevel, Level, finding};

pub fn files(keeps_access_times: bool) -> ChannelLevel {
    const CACHES: &str = "With `lacuna exec` or --share, the kernel's caches of folders and inodes can show \
        which of the host's files the guest looked at. Their contents are read past the page cache on ext4, XFS \
        and uncompressed btrfs; elsewhere Lacuna asks the kernel to drop the pages, which does not zero them. \
        What the guest writes counts as disk.";
    let (times, fix) = match keeps_access_times {
        true => ("No access time changes, on the disks that are mounted when it starts.", ""),
        false => (
            "The access times of links and of other users' files can change, such as those of the programs that ran.",
            " To keep all access times, allow user namespaces, or mount with noatime.",
        ),
    };
    let fixes =
        format!("Power the host off to lose the caches, or use an image and --import.{fix}");
    finding(Channel::Files, Level::Exposed, &[CACHES, times], &[&fixes])
}

pub fn clipboard() -> ChannelLevel {
    finding(
        Channel::Clipboard,
        Level::Exposed,
        &[
            "Text and pictures cross only when you use Copy or Paste in the window. The desktop, the kernel and \
            any clipboard manager can then keep them.",
        ],
        &["--require clipboard=sealed turns those off."],
    )
}
