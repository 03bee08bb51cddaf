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
  lacuna run --from os             at once, after `lacuna checkpoint create os os.qcow2`
  lacuna doctor                    what this host keeps of a session, and why
  lacuna verify                    search an emulated host for what sessions leave";

pub const RUN: &str = "\
Examples:
  lacuna run                                   a shell in the starter guest
  lacuna run --desktop                         a desktop with Firefox
  lacuna run live.iso --disk-size 20G          a live system, with an empty disk
  lacuna run cloud.qcow2 --cloud-init login.yaml --display none
  lacuna run os.qcow2 --net wireguard:vpn.conf the host sees only ciphertext
  lacuna run --from os                         at once, from `lacuna checkpoint create os`
  lacuna run banking.toml                      a profile: these options, in a file";

pub const OPEN: &str = "\
Examples:
  lacuna open letter.pdf
  lacuna open page.html --net nat    with a network, which it otherwise lacks";

pub const EXEC: &str = "\
Examples:
  lacuna exec -- firefox           with your profile, which stays as it is
  lacuna exec -- nano notes.txt    at the end, Lacuna lists the changes, and asks which to save
  lacuna exec --save out -- make   saves the changes under out, with no question
  lacuna exec --token ~/.ssh/id_ed25519 -- git push    it uses the key, and cannot read it
  lacuna exec --hide-home --net none --import odd.pdf -- evince ~/Imported/odd.pdf";

pub const EXEC_WARNING: &str = "The program can read your files and use the network, unless --hide-home and --net none take them away.";

pub const CREATE: &str = "\
Examples:
  lacuna checkpoint create desk --desktop    `lacuna open` and --desktop then start from it
  lacuna checkpoint create exec --exec       `lacuna exec` then starts from it
  lacuna checkpoint create os os.qcow2       for `lacuna run --from os`
  lacuna checkpoint create work --of         the running primary, as it is now";

pub const CREATE_WARNING: &str =
    "A checkpoint is public, like the image. A private session can never be checkpointed.";

pub const PRIMARY: &str = "\
Examples:
  lacuna primary os.qcow2        in it, `lacuna-agent private` opens a shell in a private child
  lacuna primary --from work     goes on where `lacuna checkpoint create work --of` saved it";

pub const PRIMARY_WARNING: &str =
    "The primary is not private. --require and --keep-in-ram hold for its children.";

pub const VERIFY: &str = "\
Examples:
  lacuna verify          memory and disk, after a power-off and after kills; some minutes
  lacuna verify --all    those after every ending, and each other channel; under an hour";

pub const VERIFY_SCOPE: &str = "It needs QEMU 10, gcc and make, and neither root nor hardware virtualization. \
    It checks this build on emulated hardware, and not your own drivers.";

pub const ESCAPE: &str =
    "Ctrl+Alt+Shift+Backspace in the window, or Ctrl-] twice on the console, ends a session.";
