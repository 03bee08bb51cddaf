//! `lacuna open --safe-copy`, through both of its sessions. `file_types` has each type.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs;
use std::path::Path;

use lacuna_lab::desk::{Desk, ENTER, output};
use lacuna_lab::experiment::{UNTIL_ERASED, kill_cgroup};
use lacuna_lab::residue::{Copies, marker, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::x11::X11;
use lacuna_lab::{Plan, SharedLab, desktop_guest, eventually, keys, native_sh, native_spawn};

/// Each page has these drawing commands, on 2 by 1 inches. `more` goes into the catalogue.
pub fn pdf(pages: usize, drawing: &str, more: &str) -> String {
    let kids = Vec::from_iter((0..pages).map(|page| format!("{} 0 R", 4 + page))).join(" ");
    let mut objects = vec![
        format!("<</Type/Catalog/Pages 2 0 R{more}>>"),
        format!("<</Type/Pages/Kids[{kids}]/Count {pages}>>"),
        format!("<</Length {}>>stream\n{drawing}\nendstream", drawing.len()),
    ];
    let font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>";
    let page =
        format!("<</Type/Page/Parent 2 0 R/MediaBox[0 0 144 72]/Contents 3 0 R/Resources{font}>>");
    objects.extend(vec![page; pages]);
    let body = (1..).zip(objects).map(|(number, it)| format!("{number} 0 obj\n{it}\nendobj\n"));
    format!("%PDF-1.4\n{}trailer<</Root 1 0 R>>\n%%EOF\n", String::from_iter(body))
}

#[test]
fn a_pdf_with_a_script_becomes_a_searchable_copy_that_is_saved_through_the_review() {
    let folder = tempfile::tempdir().unwrap();
    let script = "/OpenAction<</S/JavaScript/JS(app.alert(1))>>";
    let original = pdf(2, "BT /F 20 Tf 10 30 Td (Harbour) Tj ET", script);
    fs::write(folder.path().join("-é 1.PDF"), &original).unwrap();
    let mut desk = X11::start(folder.path());
    let arguments =
        ["open", "--safe-copy", "--emulate", "--memory=768", "--cpus=1", "--", "-é 1.PDF"];
    output(desk.lacuna().args(["image", "build", "desktop"]));
    let lacuna = native_spawn(desk.lacuna().args(arguments));
    eventually("both sessions run", || output(desk.lacuna().arg("list")).lines().count() == 3);
    desk.answer_offer(ENTER);
    assert_eq!(lacuna.finish().status, 0);
    assert_eq!(fs::read_to_string(folder.path().join("-é 1.PDF")).unwrap(), original);
    let read = "pdftotext ./*-safe.pdf - | xargs; pdfinfo ./*-safe.pdf | grep -e Producer -e Date -e JavaScript | xargs";
    assert_eq!(
        native_sh(folder.path(), read).replace('\x0c', "").split_whitespace().collect::<Vec<_>>(),
        ["Harbour", "Harbour", "JavaScript:", "no"]
    );
}

/// The file has one marker as it is. The other is in hexadecimal there, and comes into being only as pixels.
fn make_images(folder: &Path) {
    desktop_guest::copy_into(folder);
    let row = lacuna_base::text::hex(&marker("pixels").repeat(57)[..3 * 300]);
    let drawing = format!("144 0 0 72 0 0 cm BI /W 300 /H 1 /BPC 8 /CS /RGB /F /AHx ID {row}> EI");
    let comment = format!("%{}\n", str::from_utf8(&marker("original")).unwrap().repeat(1000));
    fs::write(folder.join("marked.pdf"), pdf(50, &drawing, "") + &comment + "%%EOF\n").unwrap();
}

#[test]
fn a_kill_of_both_sessions_leaves_neither_the_original_nor_its_pixels() {
    let plan = Plan {
        memory_mib: 2048,
        with_lacuna_modules: true,
        make_images,
        ..Plan::named("safe-copy")
    };
    SharedLab::new(plan).with(|lab| {
        lab.sh(&format!("load-modules; {}", desktop_guest::LINK_INTO_CACHE));
        let markers = [marker("original"), marker("pixels")];
        let left = || search(lab, markers.each_ref().map(Vec::as_slice));
        let earlier = keys::EarlierRam::copy(lab);
        let mut session = lab.spawn(&format!(
            "{}; exec lacuna open --safe-copy --memory 512 --cpus 1 --save /tmp /images/marked.pdf 2>&1",
            in_cgroup("copying", 1500)
        ));
        // By then a page has crossed from one monitor to the other.
        session.expect("page 2 of 50");
        assert!(left().iter().all(|copies| copies.ram > 0), "the control: {:?}", left());
        let new_keys = earlier.newer_keys(lab);
        assert!(new_keys.len() >= 4, "the search misses the keys of the disks or of the stream");
        lab.sh(&format!("{}; {UNTIL_ERASED}", kill_cgroup("copying")));
        session.wait();
        assert_eq!(left(), [Copies::NONE; 2]);
        keys::assert_gone(lab, new_keys);
    });
}
