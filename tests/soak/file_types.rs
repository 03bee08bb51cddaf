//! Holds the table in docs/documents.md. `opening` and `safe_copy` have whole sessions.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs;
use std::path::Path;

use lacuna_lab::desk::output;
use lacuna_lab::{Finished, eventually, native_sh, native_spawn, workspace};

use crate::guest_root::GuestRoot;
use crate::safe_copy::pdf;

const WORD: &str = "BT /F 20 Tf 10 30 Td (Harbour) Tj ET";

struct Row {
    extension: String,
    viewer: String,
    has_safe_copy: bool,
}

fn table() -> Vec<Row> {
    let page = fs::read_to_string(workspace().join("docs/documents.md")).unwrap();
    let lines = page.lines().skip_while(|it| !it.starts_with("| type |")).skip(2);
    let mut rows = Vec::new();
    for line in lines.take_while(|it| !it.is_empty()) {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        rows.extend(cells[2].split(", ").map(|extension| Row {
            extension: extension.into(),
            viewer: cells[3].split(',').next().unwrap().to_lowercase(),
            has_safe_copy: cells[4].starts_with("yes"),
        }));
    }
    assert!(rows.len() > 40);
    rows
}

impl GuestRoot {
    fn with_samples() -> Self {
        let this = Self::unpack();
        native_sh(&this.home(), r#"cp "$TESTS/soak/samples.sh" ."#);
        // Without a screen, LibreOffice forgets that its windows are to be maximized.
        this.sh("sh samples.sh; rm -r .config; cp -r /etc/skel/.config .");
        native_sh(
            &this.home().join("parts"),
            "tiffcp page.tiff page.tiff ../samples/a.tiff; cd outlook; gsf createole ../../samples/a.msg *",
        );
        this
    }

    /// Gives the sample a name that says the wrong thing. Only a table is known by its name.
    fn import(&self, extension: &str) -> &'static str {
        let name = match extension {
            "csv" => "Imported/-é (2).CSV",
            "pdf" => "Imported/-é (2).doc",
            _ => "Imported/-é (2)",
        };
        native_sh(
            &self.home(),
            &format!("rm -rf Imported; mkdir Imported; cp -r samples/a.{extension} '{name}'"),
        );
        name
    }

    /// Waits until the program's window shows the word. The screenshots stay in `target/file-types`.
    fn shows(&self, name: &str, files: &str, program: &str, word: &str) {
        let start =
            "openbox --startup 'touch .runtime/desktop-is-up' & pcmanfm --desktop & lacuna-open";
        let _desktop = native_spawn(&mut self.command(&format!(
            "rm -rf .runtime/* .mozilla .config/libreoffice/4/.lock /tmp/OSL_PIPE* /tmp/.pcmanfm*; {start} {files}"
        )));
        let pictures = workspace().join("target/file-types");
        fs::create_dir_all(&pictures).unwrap();
        eventually(&format!("{program} shows {name}"), || {
            let windows = output(&mut self.desk.sh("wmctrl -lx 2>/dev/null || :")).to_lowercase();
            if !windows.lines().any(|it| it.contains(program) && !it.contains(" -1 ")) {
                return false;
            }
            // xwd fails if a window closes meanwhile.
            self.desk.run(
                "until xwd -silent -root >screen; do :; done
                xwdtopnm -quiet screen | pamdepth 255 | pamscale 2 | pnmtopng >home/screen.png",
            );
            fs::copy(self.home().join("screen.png"), pictures.join(format!("{name}.png"))).unwrap();
            word.is_empty()
                || self.sh("OMP_THREAD_LIMIT=1 tesseract screen.png - --psm 11 -c thresholding_method=2").contains(word)
        });
    }

    /// The two halves, with pipes in the place of the monitors. `renderer` is the first half's command.
    fn copy_with(&self, renderer: &str) -> Finished {
        native_spawn(&mut self.command(&format!(
            "rm -rf copy.pdf there back /tmp/safe-copy-*; mkfifo there back; unset DISPLAY
            ({renderer}) >there <back & lacuna-agent write-safe-copy copy.pdf <there >back"
        )))
        .finish()
    }

    fn copy(&self, name: &str) -> Finished {
        self.copy_with(&format!("lacuna-agent render-pages '{name}'"))
    }

    fn text_of_copy(&self) -> String {
        native_sh(&self.home(), "pdftotext -layout copy.pdf -")
    }

    fn put(&self, name: impl AsRef<Path>, content: String) {
        fs::write(self.home().join(name), content).unwrap();
    }
}

#[test]
fn each_type_in_the_docs_shows_in_its_viewer() {
    let root = GuestRoot::with_samples();
    for Row { extension, viewer, .. } in table() {
        // A recording's viewer opens its window only once it has decoded some of it.
        let word = match &*extension {
            "avi" | "mp4" | "webm" => "Harbour",
            _ if viewer == "mpv" => "",
            "mbox" => "Port Office",
            _ => "Harbour",
        };
        root.shows(&extension, &format!("'{}'", root.import(&extension)), &viewer, word);
    }
    let make = "mkdir -p Imported/study/1; cp samples/a.dcm Imported/study/1/IM0; head -c 999 /dev/zero >Imported/Harbour";
    native_sh(&root.home(), make);
    root.shows("study", "Imported/study", "aeskulap", "Harbour");
    root.shows("unknown", "Imported/Harbour", "pcmanfm", "Harbour");
    root.shows("several", "Imported/study Imported/Harbour", "pcmanfm", "Harbour");
}

fn each_type_with_pages_has_a_safe_copy(root: &GuestRoot) {
    for Row { extension, has_safe_copy, .. } in table() {
        let finished = root.copy(root.import(&extension));
        assert_eq!(
            finished.status,
            if has_safe_copy { 0 } else { 65 },
            "{extension}: {finished:?}"
        );
        if has_safe_copy {
            let text = root.text_of_copy();
            assert!(text.contains("Harbour"), "{extension}: {text}");
            if ["csv", "xls", "xlsx", "ods"].contains(&&*extension) {
                let is_whole = |line: &str| line.contains("Harbour") && line.contains("Lighthouse");
                assert!(text.lines().any(is_whole), "{extension}: {text}");
            }
        }
    }
}

#[test]
fn a_copy_has_every_page_or_names_the_flawed_ones() {
    let root = GuestRoot::with_samples();
    root.put("long.pdf", pdf(500, WORD, ""));
    assert!(root.copy("long.pdf").errors.ends_with("lacuna: page 500 of 500\n"));
    assert_eq!(root.text_of_copy().matches("Harbour").count(), 500);

    root.put("damaged.pdf", pdf(2, &format!("{WORD} /Absent Do"), ""));
    let finished = root.copy("damaged.pdf");
    assert_eq!(finished.status, 64);
    assert!(finished.errors.contains("Pages 1, 2 had errors"), "{finished:?}");

    // One page, which has failed.
    let finished = root.copy_with(r"printf '\2\0\0\0\0\1\1\0\0\0\0'");
    assert!(finished.errors.contains("Page 1 could not be read"), "{finished:?}");
    assert!(root.text_of_copy().contains("Page 1 of the original could not be read"));

    // A page that is too wide, a page that ends early, and no message at all.
    for page in [r"\7\0\0\0\1\377\377\3\1\1\0", r"\5\0\0\0\1\2\2\1\0rgb", "junk"] {
        assert_eq!(root.copy_with(&format!(r"printf '\2\0\0\0\0\1{page}'")).status, 69, "{page}");
        assert!(!root.home().join("copy.pdf").exists());
    }
}

fn a_password_is_asked_for_until_it_is_right(root: &GuestRoot) {
    root.sh("qpdf --encrypt 'pässword $1' owner 256 -- samples/a.pdf locked.pdf");
    assert_eq!(root.copy("locked.pdf").status, 67, "there is no window to ask in");
    let copying = native_spawn(&mut root.command(
        "rm -rf /tmp/safe-copy-*; openbox --startup 'touch .runtime/desktop-is-up' &
        lacuna-agent render-pages locked.pdf >there <back & lacuna-agent write-safe-copy copy.pdf <there >back",
    ));
    for password in ["wrong", "pässword $1"] {
        // Only the question stays on top. No other window may be there to take its keys.
        root.desk.run(&format!(
            "until asking=$(xdotool getactivewindow) && xprop -id $asking _NET_WM_STATE | grep -q ABOVE; do sleep 0.2; done 2>/dev/null
            sleep 2; [ $(wmctrl -l | wc -l) = 1 ]; LC_ALL=C.UTF-8 xdotool type --delay 200 '{password}'; xdotool key Return
            while xwininfo -id $asking >/dev/null 2>&1; do sleep 0.1; done"
        ));
    }
    assert_eq!(copying.finish().status, 0);
    assert!(root.text_of_copy().contains("Harbour"));
}

#[test]
fn each_type_in_the_docs_has_a_safe_copy_if_they_say_so() {
    let root = GuestRoot::with_samples();
    a_password_is_asked_for_until_it_is_right(&root);
    each_type_with_pages_has_a_safe_copy(&root);
}
