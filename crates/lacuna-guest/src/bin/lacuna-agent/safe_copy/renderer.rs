//! Turns a document into pixels, page by page.

use std::io::{self, Write};
use std::path::Path;

use lacuna_base::frame;
use lacuna_guest::safe_copy::{MAX_SIDE, Opening, PageHeader};

use super::{succeed, tool, work_folder};

/// guest-image/desktop/bin/lacuna-to-pdf, which writes [`PDF`], and its statuses.
const CONVERTER: &str = "lacuna-to-pdf";
const UNSUPPORTED: i32 = 65;
const NEEDS_PASSWORD: i32 = 77;
const PDF: &str = "document.pdf";

const MAX_PASSWORD: usize = 4096;
const POINTS_PER_INCH: u32 = 72;
/// A spreadsheet is laid out on pages wider than this, so that its rows stay whole.
const SHEET_WIDTH: u16 = 9000;
/// An A4 page's, in pixels.
const NARROWEST_SHEET: u16 = 1240;
const SHEET_MARGIN: usize = 60;

pub fn run(document: &Path, dpi: u16) -> io::Result<()> {
    let (document, folder) = (std::path::absolute(document)?, work_folder()?);
    let (mut stream, mut password) = (io::stdout().lock(), String::new());
    let count = loop {
        let converted =
            tool(CONVERTER, &folder).arg(&document).env("PASSWORD", &password).output()?;
        let opening = match converted.status.code() {
            Some(0) => count_pages(&folder).map_or(Opening::Unreadable, Opening::Pages),
            Some(NEEDS_PASSWORD) => Opening::NeedsPassword,
            Some(UNSUPPORTED) => Opening::Unsupported,
            _ => Opening::Unreadable,
        };
        frame::send(&mut stream, &opening)?;
        stream.flush()?;
        match opening {
            Opening::Pages(count) => break count,
            Opening::NeedsPassword => password = frame::receive(io::stdin(), MAX_PASSWORD)?,
            _ => return Ok(()),
        }
    };
    for number in 1..=count {
        let (header, pixels) = render(&folder, number, dpi).unzip();
        frame::send(&mut stream, &header)?;
        stream.write_all(&pixels.unwrap_or_default())?;
        stream.flush()?;
    }
    Ok(())
}

fn count_pages(folder: &Path) -> Option<u32> {
    let said =
        succeed(tool("qpdf", folder).args(["--warning-exit-0", "--show-npages", PDF])).ok()?;
    str::from_utf8(&said.stdout).ok()?.trim().parse().ok()
}

/// The longer side, from the last line like "Page    1 size: 595.3 x 841.9 pts". A title can imitate an earlier one.
fn points(information: &str) -> Option<u32> {
    let line = information.lines().rfind(|it| it.starts_with("Page ") && it.contains(" size:"))?;
    let sides = line.split_once(':')?.1.split_whitespace().step_by(2).take(2);
    sides.filter_map(|side| side.split('.').next()?.parse::<u32>().ok()?.checked_add(1)).max()
}

fn render(folder: &Path, number: u32, dpi: u16) -> Option<(PageHeader, Vec<u8>)> {
    let number = number.to_string();
    let page = ["-f", &number, "-l", &number, PDF];
    let information = succeed(tool("pdfinfo", folder).args(page)).ok()?.stdout;
    let fitting =
        u32::from(MAX_SIDE) * POINTS_PER_INCH / points(&String::from_utf8_lossy(&information))?;
    let dpi = u16::try_from(fitting).map_or(dpi, |it| it.min(dpi));
    // What lies outside the crop box is hidden from the document's readers, and stays so.
    let options = ["-cropbox", "-r", &dpi.to_string()];
    let drawn = succeed(tool("pdftoppm", folder).args(options).args(page)).ok()?;
    let (width, height, pixels) = parse_ppm(&drawn.stdout)?;
    let is_damaged = String::from_utf8_lossy(&drawn.stderr).contains("Syntax Error");
    let header = PageHeader { width, height, dpi, is_damaged };
    Some(if width > SHEET_WIDTH {
        without_blank_right(header, pixels)
    } else {
        (header, pixels.into())
    })
}

/// Only as pdftoppm writes it: "P6", the size and "255" on a line each.
fn parse_ppm(file: &[u8]) -> Option<(u16, u16, &[u8])> {
    let mut parts = file.splitn(4, |byte| *byte == b'\n');
    let (width, height) = str::from_utf8(parts.nth(1)?).ok()?.split_once(' ')?;
    let (width, height): (u16, u16) = (width.parse().ok()?, height.parse().ok()?);
    let pixels = parts.nth(1)?;
    (pixels.len() == 3 * usize::from(width) * usize::from(height))
        .then_some((width, height, pixels))
}

fn without_blank_right(header: PageHeader, pixels: &[u8]) -> (PageHeader, Vec<u8>) {
    let rows = || pixels.chunks(3 * usize::from(header.width));
    let last = rows().filter_map(|row| row.iter().rposition(|byte| *byte != 0xff)).max();
    let width = u16::try_from(last.unwrap_or(0) / 3 + SHEET_MARGIN).unwrap_or(u16::MAX);
    let width = width.max(NARROWEST_SHEET).min(header.width);
    let kept: Vec<_> = rows().map(|row| &row[..3 * usize::from(width)]).collect();
    (PageHeader { width, ..header }, kept.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_does_not_pass_for_the_pages_size() {
        let said = "Title: x\nPage    1 size: 1 x 1 pts\nPages: 2\nPage    1 size:  595.276 x 841.89 pts (A4)\nPage    1 rot:   0\n";
        assert_eq!(points(said), Some(842));
    }

    #[test]
    fn a_sheet_keeps_its_last_column_and_loses_the_blank_beyond() {
        let header = PageHeader { width: 9500, height: 2, dpi: 150, is_damaged: false };
        for (column, width) in [(0, NARROWEST_SHEET), (5000, 5060), (9499, 9500)] {
            let mut pixels = vec![0xff; 3 * 9500 * 2];
            pixels[3 * (9500 + column)] = 7;
            let (cropped, pixels) = without_blank_right(header, &pixels);
            assert_eq!((cropped.width, pixels.len() as u64), (width, cropped.bytes()));
            assert_eq!(pixels[3 * (usize::from(width) + column)], 7);
        }
    }
}
