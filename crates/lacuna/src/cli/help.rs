//! The examples that each command's help begins with, and the notes that it ends with. Each paragraph
//! also becomes a section of the man page, whose heading is the paragraph's first line if that ends in a colon.

pub const TEMPLATE: &str =
    "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

/// The notes of a command that starts a session, around that command's own sections.
macro_rules! session_notes {
    ($own_sections:literal) => {
        concat!(
            "\
Text and files:
  Ctrl+Alt+V in the window copies the host's clipboard text to the guest, and
  Ctrl+Alt+C copies the guest's selection to the host. To bring a file in, drop
  it on the window, run `lacuna send FILE`, or use --import. It arrives in
  ~/Imported.
  To take a file out, put it in the guest's ~/Host. When the session ends,
  Lacuna lists its changes and asks which to save. The window's bar has buttons
  for these, and Ctrl+Alt+H explains them. In an image of your own,
  all of this needs the agent: see lacuna-agent(1).

Ending at once:
  Ctrl+Alt+Shift+Backspace in the window, Ctrl-] twice on the console, and
  `lacuna stop` each end the session without saving anything.

",
            $own_sections,
            "

Files:
  ~/.cache/lacuna        the built-in guests; you can delete it
  ~/.config/lacuna       profiles, and your consent to them: lacuna-profile(5)
  ~/.local/share/lacuna  checkpoints, which are not private
  /usr/share/doc/lacuna  the guide and the threat model, if you have the package"
        )
    };
}

pub const LACUNA: &str = "\
Examples:
  lacuna open letter.pdf    show a document on a desktop that has no network
  lacuna run --desktop      start a desktop with Firefox
  lacuna run live.iso       boot an ISO or a disk image, and never change it
  lacuna run                open a shell in the small starter guest
  lacuna exec -- firefox    run the host's Firefox, and forget what it writes
  lacuna doctor             see what this host would keep of a session
  lacuna setup              prepare this host for sealed sessions";

pub const RUN: &str = "\
Examples:
  lacuna run                            open a shell in the small starter guest
  lacuna run --desktop                  start a desktop with Firefox
  lacuna run --desktop --display direct
                                        the same, on the whole screen
  lacuna run live.iso --disk-size 20G   boot a live system, with an empty disk
  lacuna run cloud.qcow2 --cloud-init login.yaml --display none
                                        boot a cloud image in this terminal
  lacuna run os.qcow2 --net wireguard:vpn.conf
                                        send the guest's traffic through a VPN
  lacuna run --from os                  start from the checkpoint named os
  lacuna run banking.toml               take the options from a profile";

pub const OPEN: &str = "\
Examples:
  lacuna open letter.pdf                  show it, with no network
  lacuna open photos/ report.docx         show several files, in one session
  lacuna open --safe-copy report.docx     make report-safe.pdf, of its pixels
  lacuna open page.html --net nat         show it, with a network
  lacuna open notes.txt --save notes.txt  save your edits over the original";

pub const NOTES: &str = session_notes!(
    "\
Exit status:
  0      success: the guest powered off, or you ended the session
  1      an error, including an import or a --save that failed
  2      a wrong command line
  128+N  signal N ended the session
  `exec` and `shell` exit with their program's status."
);

pub const EXEC: &str = "\
Examples:
  lacuna exec -- firefox          use your Firefox profile, and leave it as it was
  lacuna exec -- nano notes.txt   edit a file; at the end, choose what to save
  lacuna exec --save out -- make  save the changes under out, with no question
  lacuna exec --token ~/.ssh/id_ed25519 -- git push
                                  let git use this key without seeing it
  lacuna exec --untrusted -- ./install.sh
                                  try a stranger's code, and see what it leaves
  lacuna exec --root -- bash      try `apt install`, and forget it";

pub const EXEC_NOTES: &str = session_notes!(
    "\
What the program can reach:
  It can read all of your files, and it has a network. --untrusted takes both
  away. So do --hide-home, --hide and --net none, one at a time.

Exit status:
  The program's own, or 128+N if signal N killed it. Otherwise:
  1      an error of Lacuna's, including an import or a --save that failed
  2      a wrong command line
  126    the program could not be started
  127    the program was not found
  137    you ended the session at once"
);

pub const CREATE: &str = "\
Examples:
  lacuna checkpoint create desk --desktop  speed up `open` and `run --desktop`
  lacuna checkpoint create exec --exec     speed up `exec`
  lacuna checkpoint create os os.qcow2     save a system for `run --from os`
  lacuna checkpoint create work --of       save the running primary as it is now";

pub const CREATE_WARNING: &str = "\
A checkpoint is not private. It holds the guest's RAM and disk writes in
plaintext, in ~/.local/share/lacuna/checkpoints. A private session can never
be saved as one.";

pub const SETUP: &str = "\
Examples:
  lacuna setup                  list what is missing, ask once, and add it
  lacuna setup --usb 1050:0407  also let sessions have this USB device
  lacuna setup --undo           reverse it";

pub const SETUP_NOTES: &str = "\
What it changes:
  It installs missing packages with apt, builds the kernel modules with DKMS and
  loads them at each boot, and lets the user at the screen use the devices that
  sessions need. With Secure Boot, it leads you through approving the modules'
  key, which takes one restart. Run it again after you upgrade Lacuna.

Files:
  /var/lib/lacuna/setup.json  what it has done, which --undo reverses

Exit status:
  0  the changes are made, or none was needed
  1  you declined, or a change failed";

pub const PRIMARY: &str = "\
Examples:
  lacuna primary os.qcow2     boot it; there, `lacuna-agent private` opens a
                              shell in a private copy of the running system
  lacuna primary --from work  go on from `lacuna checkpoint create work --of`";

pub const PRIMARY_WARNING: &str = "\
The primary is not private. --require and --keep-in-ram apply to its children.
lacuna-agent(1) has the commands that start and control those.";

pub const VERIFY: &str = "\
Examples:
  lacuna verify --this-host        check this machine's memory and disk
  lacuna verify --this-host --all  check its screen, keyboard and sound too
  lacuna verify                    check memory and disk on an emulated host
  lacuna verify --all              check more endings and the other channels
                                   there; this can take 40 minutes";

pub const VERIFY_SCOPE: &str = "\
Without --this-host, this checks your build of Lacuna on emulated hardware, and
not your own kernel or drivers. That needs QEMU 10, gcc, make and procps, but
neither root nor hardware virtualization. It exits with 0 if every claim that it
checks holds, else with 1.";
