//! The examples that each command's help begins with.

pub const TEMPLATE: &str =
    "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

pub const LACUNA: &str = "\
Examples:
  lacuna open letter.pdf           a document, on a desktop with no network
  lacuna run --desktop             a desktop with Firefox
  lacuna run live.iso              an ISO or a disk image, which is never changed
  lacuna run                       a shell in the starter guest
  lacuna exec -- firefox           a program of the host's; what it writes vanishes
  lacuna doctor                    what this host keeps of a session, and why";

pub const RUN: &str = "\
Examples:
  lacuna run                                   a shell in the starter guest
  lacuna run --desktop                         a desktop with Firefox
  lacuna run live.iso --disk-size 20G          a live system, with an empty disk
  lacuna run cloud.qcow2 --cloud-init login.yaml --display none
  lacuna run os.qcow2 --net wireguard:vpn.conf the host sees only ciphertext
  lacuna run banking.toml                      a profile: these options, in a file";

pub const OPEN: &str = "\
Examples:
  lacuna open letter.pdf
  lacuna open page.html --net nat    with a network, which it otherwise lacks";

pub const EXEC: &str = "\
Examples:
  lacuna exec -- firefox           with your profile, which stays as it is
  lacuna exec -- nano notes.txt    at the end, Lacuna asks whether to save the file
  lacuna exec --hide-home --net none --import odd.pdf -- evince ~/Imported/odd.pdf";

pub const EXEC_WARNING: &str = "The program can read your files and use the network, unless --hide-home and --net none take them away.";

pub const ESCAPE: &str =
    "Ctrl+Alt+Shift+Backspace in the window, or Ctrl-] twice on the console, ends a session.";
