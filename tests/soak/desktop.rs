//! The desktop guest, as a person gets it.

use std::fs;

use lacuna_lab::desk::{ALT, CTRL, Desk, ENTER, output};
use lacuna_lab::desktop_guest::{CYAN, CYAN_PDF};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_spawn, pulse};

use crate::exec_shell::ONLY_LOCAL_SERVERS;
use crate::web;

const WALLPAPER: [u8; 3] = [0x24, 0x40, 0x4f];
const MAGENTA: [u8; 3] = [0xff, 0, 0xff];

fn shows(desk: &X11, what: &str, colour: [u8; 3]) {
    let is_near = |pixel: &&[u8; 3]| (0..3).all(|index| pixel[index].abs_diff(colour[index]) < 8);
    eventually(what, || desk.screenshot().pixels.iter().filter(is_near).count() > 40_000);
}

fn open(guest: &mut Process, command: &str) {
    guest.ask(&format!("setsid {command} </dev/null >/dev/null 2>&1 &"));
}

#[test]
fn it_logs_in_with_the_hosts_layout_and_shows_a_pdf_a_video_and_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let (mut desk, _server) = (X11::start(folder.path()), pulse::start(folder.path()));
    let image = output(desk.lacuna().args(["image", "build", "desktop"]));
    let options = [
        "run",
        image.trim(),
        "--emulate",
        "--console",
        "--memory=2G",
        "--share=.",
        "--import=sent.txt",
    ];
    fs::write(folder.path().join("sent.txt"), "sent").unwrap();
    let mut guest = native_spawn(
        desk.lacuna().args(options).args(ONLY_LOCAL_SERVERS).env("XKB_DEFAULT_LAYOUT", "de"),
    );
    guest.expect_on_screen("GRUB");
    guest.expect(":~$ ");
    guest.send("PS1='\\w# ' PS1=:$PS1; export DISPLAY=:0\n");
    guest.enter_guest();
    shows(&desk, "the desktop is up", WALLPAPER);

    guest.ask(
        "until [ -e Imported/sent.txt ]; do sleep 1; done; cmp Imported/sent.txt /share/sent.txt",
    );
    assert_eq!(desk.inside("whoami"), "user\n");
    // A font cache in the home folder would mean that the image's own is outdated.
    assert_eq!(desk.inside("fc-list >/dev/null && find ~ -name '*-le64.cache-*'"), "");
    desk.run("xclip -selection clipboard sent.txt >/dev/null 2>&1");
    desk.chord(&[CTRL, ALT, 47]);
    guest.ask("until [ \"$(xclip -selection clipboard -out)\" = sent ]; do sleep 3; done");

    desk.resize([800, 600]);
    let below_bar = format!("current 800 x {},", 600 - desk.bar_height());
    eventually("it has the window's size", || guest.ask("xrandr").contains(&below_bar));

    open(&mut guest, "lxterminal -e sh -c 'touch ready; head -n 1 >typed'");
    guest.ask("until [ -e ready ]; do sleep 1; done");
    eventually("the key beside T is a Z", || {
        [21, ENTER].iter().for_each(|&code| desk.chord(&[code]));
        guest.ask("sleep 5; cat typed") == "z"
    });

    guest.ask(&format!("printf %b '{CYAN_PDF}' >cyan.pdf"));
    open(&mut guest, "evince cyan.pdf");
    shows(&desk, "the PDF shows", CYAN);
    guest.ask("kill $(pidof evince)");

    let _recorder = native_spawn(pulse::client(folder.path(), "parec").args(["--raw", "heard"]));
    open(&mut guest, "mpv 'av://lavfi:color=yellow:r=2[out0];sine[out1]'");
    shows(&desk, "the video shows", [0xff, 0xff, 0]);
    eventually("its sound is heard", || {
        let heard = fs::read(folder.path().join("heard")).unwrap_or_default();
        heard.iter().filter(|&&byte| byte != 0).count() > 100_000
    });
    guest.ask("kill $(pidof mpv)");

    guest.ask("resolvectl query _gateway && grep -q 127.0.0.53 /etc/resolv.conf");
    let (address, visits) = web::serve_colour(MAGENTA);
    open(&mut guest, &format!("firefox-esr {address}"));
    guest.ask(web::UNTIL_FIREFOX_RUNS);
    eventually("it asks for the page", || visits.try_recv().is_ok());
    eventually("its window is open", || desk.screenshot().count(WALLPAPER) < 40_000);
    shows(&desk, "the page shows", MAGENTA);
    guest.send("sudo poweroff -f\n");
    assert_eq!(guest.wait(), 0);
}
