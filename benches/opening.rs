//! From the click on "Open privately" to a PDF's first page, and from the close of its window to the prompt.

use std::path::Path;

use lacuna_lab::desktop_guest::{self, LINK_INTO_CACHE};
use lacuna_lab::{Plan, native_sh};

use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};
use crate::site::{self, Site};

const HOST: Plan = Plan {
    memory_mib: 3072,
    with_lacuna_modules: true,
    make_images,
    ..Plan::named("bench-opening")
};
/// About that long, with its table of colours.
const XWD_HEADER: usize = 3232;
/// Meanwhile the viewer finishes its start, and Lacuna asks whether to close.
const PAUSE_SECONDS: u32 = 20;
const LACUNA: &str = "env XDG_DATA_HOME=$data lacuna";

fn make_images(folder: &Path) {
    desktop_guest::copy_into(folder);
    native_sh(folder, &format!("printf %b '{}' >cyan.pdf", desktop_guest::CYAN_PDF));
}

/// The page has shown once the middle of the screen has its colour. Ctrl+Alt+Q closes the window.
fn open_and_close(site: &Site, data: &str, options: &str) -> [f64; 2] {
    let mut session = site.spawn(&format!(
        "{data}; folder=$(mktemp -d -p /dev/shm); mkfifo $folder/display
        Xvfb -displayfd 1 -nolisten tcp -noreset -extension GLX -fbdir $folder -screen 0 1024x664x24 >$folder/display &
        server=$!; read -r display <$folder/display; export DISPLAY=:$display; echo clicked
        {LACUNA} open cyan.pdf --audio none --input window --cpus 1 {options} </dev/null &
        until od -An -tx4 -j {} -N4 $folder/Xvfb_screen0 | grep -q 00ffff; do sleep 0.2; done; echo shown
        xdotool search --onlyvisible --name Lacuna windowfocus --sync
        xdotool key ctrl+alt+q sleep {PAUSE_SECONDS} key Return; echo closed
        wait $!; echo prompt; kill $server; wait; rm -r $folder",
        XWD_HEADER + 4 * (1024 * 332 + 600)
    ));
    session.expect("clicked");
    let to_page = seconds(|| drop(session.expect("shown")));
    session.expect("closed");
    let to_prompt = seconds(|| drop(session.expect("prompt")));
    let ended = session.finish();
    assert!(!ended.errors.contains("this session boots"), "{ended:?}");
    [to_page, to_prompt]
}

pub fn run() -> Vec<Row> {
    site::with(HOST, |site| {
        let data = match site {
            // On the image's own disk, the checkpoint links to it and needs no copy.
            Site::Lab(lab) => lab.sh(&format!("{LINK_INTO_CACHE}; echo data=/images/data")),
            Site::Host(_) => "data=$PWD/data".into(),
        };
        site.sh(&format!("{data}; {LACUNA} checkpoint create desk --desktop --net none --cpus 1"));
        let rows = [
            work("from the command to a PDF's first page, beside a boot", "s").aim(AtMost(0.2)),
            work("from the close of its window to the prompt", "s"),
        ];
        let [ours, peer] = ["", "--no-checkpoint"].map(|options| {
            let data = &data;
            move || open_and_close(site, data, options)
        });
        // In the lab, a boot takes about ten minutes.
        let runs = if matches!(site, Site::Lab(_)) { 1 } else { 5 };
        compare(runs, rows, ours, peer)
    })
}
