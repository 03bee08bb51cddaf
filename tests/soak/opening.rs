//! "Open privately", from the launcher's entry to the saved file.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use lacuna_lab::desk::{CTRL, Desk, ENTER, ESCAPE, PANIC_KEY, PAPER, output};
use lacuna_lab::desktop_guest::{CYAN, CYAN_PDF};
use lacuna_lab::x11::X11;
use lacuna_lab::{Process, eventually, native_sh, native_spawn};

use crate::exec_shell::ONLY_LOCAL_SERVERS;
use crate::web;

const NAME: &str = "-é 100% $x #1";

/// It is the only file in the folder `papers`. The result ends when Lacuna does.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn open_privately(desk: &X11) -> Process<'static> {
    output(desk.lacuna().args(["image", "build", "desktop"]));
    output(desk.lacuna().args(["launcher", "install", "--emulate"]));
    // gio returns at once, and its pipe stays open for as long as Lacuna has its copy of the journal.
    let mut launch =
        Desk::sh(desk, "exec gio launch .local/share/applications/zz-lacuna-open.desktop papers/*");
    let cache = lacuna_images::recipe::cache_folder().unwrap().with_file_name("");
    native_spawn(launch.env("XDG_CACHE_HOME", cache))
}

#[test]
fn a_pdf_shows_with_no_network_and_closing_its_viewer_ends_the_session_unasked() {
    let folder = tempfile::tempdir().unwrap();
    native_sh(folder.path(), &format!("mkdir papers; printf %b '{CYAN_PDF}' >'papers/{NAME}.pdf'"));
    let mut desk = X11::start(folder.path());
    let lacuna = open_privately(&desk);
    eventually("the PDF shows", || desk.screenshot().count(CYAN) > 40_000);
    assert_eq!(desk.inside("ls /sys/class/net"), "lo\n");
    desk.chord(&[CTRL, 17]);
    assert_eq!(lacuna.finish().errors, "");
}

#[test]
fn the_checkpoint_comes_by_itself_and_serves_any_size_a_share_and_the_hosts_printers() {
    let folder = tempfile::tempdir().unwrap();
    native_sh(folder.path(), &format!("mkdir papers; printf %b '{CYAN_PDF}' >papers/a.pdf"));
    let mut desk = X11::start(folder.path());
    let lacuna_in_berlin = |desk: &X11, arguments: &str| {
        let mut command = desk.lacuna();
        command
            .args(arguments.split(' '))
            .envs([("LC_ALL", "de_DE.UTF-8"), ("TZ", "Europe/Berlin")]);
        command.env("PATH", format!("{}:{}", folder.path().display(), env!("PATH")));
        command
    };
    output(&mut lacuna_in_berlin(&desk, "image build desktop"));
    output(&mut lacuna_in_berlin(&desk, "image upkeep --emulate --in-background"));
    assert!(output(desk.lacuna().args(["checkpoint", "list"])).contains("auto-desktop"));

    let command = "open --emulate --memory 1500M papers/a.pdf";
    let lacuna = native_spawn(&mut lacuna_in_berlin(&desk, command));
    eventually("the PDF shows", || desk.screenshot().count(CYAN) > 40_000);
    desk.screenshot().keep("opened");
    assert_eq!(desk.inside("cat /etc/locale.conf; date -d @0 +%Z"), "LANG=de_DE.UTF-8\nCET\n");
    eventually("it has all of its memory", || {
        desk.inside("awk '/MemTotal/ { print int($2 / 102400) }' /proc/meminfo") == "14\n"
    });
    // It keeps the card that it had, which has no cable now.
    assert_eq!(desk.inside("ip route; sudo dmesg | grep -c 'machine fork'"), "1\n");
    // The journal's folder has the ID that the guest booted with.
    let ids = "cmp /etc/machine-id /var/lib/dbus/machine-id && sudo journalctl -qn 1 | wc -l
        ls /run/log/journal | grep -vc $(cat /etc/machine-id)";
    assert_eq!(desk.inside(ids), "1\n1\n");
    let sizes = "DISPLAY=:0 xrandr | grep -F '*'";
    eventually("it has the window's size", || desk.inside(sizes).contains("*+"));

    prints_only_after_a_yes(&mut desk, folder.path());
    desk.chord(&[CTRL, 17]);
    let ended = lacuna.finish();
    assert!(ended.status == 0 && !ended.errors.contains("boots"), "{ended:?}");

    let command = "run --desktop --emulate --net none --share papers";
    let lacuna = native_spawn(&mut lacuna_in_berlin(&desk, command));
    eventually("it lists itself", || output(desk.lacuna().arg("list")).contains("desktop"));
    assert_eq!(
        desk.inside("until ls /share/*.pdf 2>/dev/null; do sleep 1; done"),
        "/share/a.pdf\n"
    );
    desk.chord(&PANIC_KEY);
    assert!(!lacuna.finish().errors.contains("boots"));
}

#[test]
fn a_stored_profile_opens_its_address() {
    let (folder, (address, visits)) = (tempfile::tempdir().unwrap(), web::serve_colour(CYAN));
    let profiles = folder.path().join(".config/lacuna/profiles");
    fs::create_dir_all(&profiles).unwrap();
    fs::write(profiles.join("news.toml"), format!("desktop = true\naddress = '{address}'"))
        .unwrap();
    let mut desk = X11::start(folder.path());
    output(desk.lacuna().args(["image", "build", "desktop"]));
    let lacuna =
        native_spawn(desk.lacuna().args(["run", "news", "--emulate"]).args(ONLY_LOCAL_SERVERS));
    eventually("it lists itself", || output(desk.lacuna().arg("list")).contains("desktop"));
    desk.inside(web::UNTIL_FIREFOX_RUNS);
    eventually("it asks for the page", || visits.try_recv().is_ok());
    eventually("the page shows", || desk.screenshot().count(CYAN) > 40_000);
    desk.screenshot().keep("address");
    desk.chord(&PANIC_KEY);
    lacuna.finish();
}

/// Scripts in `folder` stand in for CUPS's commands, and note each use.
fn prints_only_after_a_yes(desk: &mut X11, folder: &Path) {
    const TAB: u16 = 15;
    native_sh(
        folder,
        r#"echo '#!/bin/sh
            echo lpstat >>used; case $1 in -e) printf "%s\n" Attic Office ;; -d) echo "system default destination: Office" ;; esac' >lpstat
        echo '#!/bin/sh
            cat >printed.pdf; echo "$*" >>used' >lp; chmod +x lp lpstat; : >used"#,
    );
    let answer = |desk: &mut X11, name: &str, key: u16| {
        // The viewer's own window has the colour of a dialog.
        eventually("it asks", || desk.screenshot().count(CYAN) == 0);
        assert_eq!(desk.title(), "Lacuna asks whether to print");
        sleep(Duration::from_secs(2));
        let before = desk.screenshot();
        before.keep(name);
        desk.press_until(key, |desk| desk.screenshot().count(PAPER) != before.count(PAPER));
    };
    desk.inside("lp Imported/a.pdf");
    answer(desk, "wants-to-print", ESCAPE);
    eventually("the job is gone", || desk.inside("lpstat").is_empty());
    assert_eq!(native_sh(folder, "cat used"), "");

    desk.inside("lp -n 2 Imported/a.pdf");
    for (name, key) in
        [("wants-to-print", ENTER), ("first-printer", TAB), ("second-printer", ENTER)]
    {
        answer(desk, name, key);
    }
    eventually("it is printed", || {
        native_sh(folder, "cat used").ends_with("-d Attic -t Private session\n")
    });
    let middles = "pdfimages -list printed.pdf | awk 'NR > 2 { print $13 }'
        pdftoppm -r 9 printed.pdf page; for page in page-*; do pamcut 30 40 1 1 $page | pamdepth 15 | tail -c 3 | od -An -tx1; done";
    assert_eq!(native_sh(folder, middles), "300\n300\n 00 0f 0f\n 00 0f 0f\n");
}

#[test]
fn an_edited_text_is_offered_on_closing_and_is_saved_beside_the_original() {
    let folder = tempfile::tempdir().unwrap();
    let original = folder.path().join(format!("papers/{NAME}.txt"));
    native_sh(folder.path(), &format!("mkdir papers; printf 'text\n' >'papers/{NAME}.txt'"));
    let mut desk = X11::start(folder.path());
    let lacuna = open_privately(&desk);
    eventually("the editor fills the screen", || desk.screenshot().count([0xff; 3]) > 300_000);
    for chord in [&[30][..], &[CTRL, 31]] {
        desk.chord(chord);
    }
    eventually("it is saved in the guest", || desk.inside("cat Imported/*").starts_with("atext"));
    assert_eq!(fs::read_to_string(&original).unwrap(), "text\n");
    eventually("no later window is maximized", || desk.inside("ls .config/openbox").is_empty());

    desk.ask_to_close();
    eventually("it asks", || desk.screenshot().count(PAPER) > 60_000);
    desk.chord(&[ENTER]);
    desk.answer_offer(ENTER);
    assert_eq!(lacuna.finish().errors, "");
    let saved = [original.clone(), original.with_file_name(format!("{NAME} (2).txt"))];
    assert_eq!(
        saved.map(|it| fs::read_to_string(it).unwrap().trim_end().to_owned()),
        ["text", "atext"]
    );
}
