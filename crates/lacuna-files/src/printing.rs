//! Writes a guest's pages as a PDF of pictures. So the host's spooler parses nothing that the guest has made.

use std::io::{self, Read, Write};

use lacuna_protocol::guest::safe_copy::{Opening, PageHeader};

pub const MAX_PAGES: u32 = 1000;
/// It keeps a page within the 200 inches that PDF allows.
const LEAST_DPI: u16 = 50;
const QUICK: u8 = 2;
/// The catalogue is object 1, and the list of pages 2. Each page then has itself, its content and its picture.
const FIRST_PAGE: u32 = 3;

struct PdfWriter<W> {
    output: W,
    written: usize,
    /// Of each object.
    offsets: Vec<usize>,
}

impl<W: Write> PdfWriter<W> {
    fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.written += bytes.as_ref().len();
        self.output.write_all(bytes.as_ref())
    }

    fn add_object(&mut self, dictionary: &str, stream: Option<&[u8]>) -> io::Result<()> {
        self.offsets.push(self.written);
        self.write(format!("{} 0 obj\n<<{dictionary}", self.offsets.len()))?;
        let Some(stream) = stream else { return self.write(">>\nendobj\n") };
        self.write(format!("/Length {}>>\nstream\n", stream.len()))?;
        self.write(stream)?;
        self.write("\nendstream\nendobj\n")
    }

    fn add_page(&mut self, header: PageHeader, pixels: &[u8]) -> io::Result<()> {
        let PageHeader { width, height, dpi, .. } = header;
        let [across, down] = [width, height].map(|it| f64::from(it) * 72.0 / f64::from(dpi));
        let [content, picture] = [2, 3].map(|it| self.offsets.len() + it);
        let page = format!(
            "/Type/Page/Parent 2 0 R/MediaBox[0 0 {across:.2} {down:.2}]/Contents {content} 0 R/Resources<</XObject<</I {picture} 0 R>>>>"
        );
        self.add_object(&page, None)?;
        self.add_object("", Some(format!("{across:.2} 0 0 {down:.2} 0 0 cm /I Do").as_bytes()))?;
        let picture = format!(
            "/Type/XObject/Subtype/Image/Width {width}/Height {height}/ColorSpace/DeviceRGB/BitsPerComponent 8/Filter/FlateDecode"
        );
        self.add_object(&picture, Some(&miniz_oxide::deflate::compress_to_vec_zlib(pixels, QUICK)))
    }

    fn finish(mut self) -> io::Result<()> {
        let (start, count) = (self.written, self.offsets.len() + 1);
        let entries =
            String::from_iter(self.offsets.iter().map(|it| format!("{it:010} 00000 n \n")));
        self.write(format!(
            "xref\n0 {count}\n0000000000 65535 f \n{entries}trailer\n<</Size {count}/Root 1 0 R>>\nstartxref\n{start}\n%%EOF\n"
        ))
    }
}

/// `pages` is a hostile renderer's stream. Returns how many there were.
pub fn write_pdf(mut pages: impl Read, output: impl Write) -> io::Result<u32> {
    let count = match Opening::receive(&mut pages) {
        Ok(Opening::Pages(count @ 1..=MAX_PAGES)) => count,
        Ok(Opening::Pages(1..)) => {
            return Err(io::Error::other(format!("it has more than {MAX_PAGES} pages")));
        }
        _ => return Err(io::Error::other("the guest could not read it")),
    };
    let mut pdf = PdfWriter { output, written: 0, offsets: Vec::new() };
    pdf.write("%PDF-1.4\n")?;
    pdf.add_object("/Type/Catalog/Pages 2 0 R", None)?;
    let kids = String::from_iter((0..count).map(|page| format!("{} 0 R ", FIRST_PAGE + 3 * page)));
    pdf.add_object(&format!("/Type/Pages/Count {count}/Kids[{kids}]"), None)?;
    for number in 1..=count {
        let missing = || io::Error::other(format!("the guest did not send page {number}"));
        let header = PageHeader::receive(&mut pages).ok().flatten();
        let header = header.filter(|it| it.dpi >= LEAST_DPI).ok_or_else(missing)?;
        let mut pixels = Vec::new();
        if pages.by_ref().take(header.bytes()).read_to_end(&mut pixels)? as u64 != header.bytes() {
            return Err(missing());
        }
        pdf.add_page(header, &pixels)?;
    }
    pdf.finish().map(|()| count)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use lacuna_base::frame;

    use super::*;

    fn page(dpi: u16, pixels: &[u8]) -> Vec<u8> {
        let header = Some(PageHeader { width: 2, height: 1, dpi, is_damaged: false });
        [&frame::encode(&header).unwrap(), pixels].concat()
    }

    fn job(count: u32, pages: &[Vec<u8>]) -> Vec<u8> {
        [frame::encode(&Opening::Pages(count)).unwrap(), pages.concat()].concat()
    }

    #[test]
    fn poppler_reads_the_pixels_and_the_sizes_back_without_a_complaint() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let pages = [page(72, b"abcdef"), page(288, b"uvwxyz")];
        assert_eq!(write_pdf(&*job(2, &pages), &file).unwrap(), 2);
        let script = r#"cd "$(mktemp -d)"; pdfimages "$0" a; tail -qn 1 a-*; rm -r "$PWD"
            pdfinfo -l 2 "$0" | grep -o '[0-9.]* x .*'"#;
        let read = Command::new("sh").args(["-ec", script]).arg(file.path()).output().unwrap();
        let said = [read.stdout, read.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(said, ["abcdefuvwxyz2 x 1 pts\n0.5 x 0.25 pts\n", ""]);
    }

    #[test]
    fn a_job_that_is_not_whole_or_is_beyond_the_limits_names_its_fault() {
        let cases = [
            (job(0, &[]), "could not read"),
            (job(MAX_PAGES + 1, &[]), "more than 1000 pages"),
            (job(2, &[page(72, b"abcdef")]), "page 2"),
            (job(1, &[page(72, b"abc")]), "page 1"),
            (job(1, &[page(LEAST_DPI - 1, b"abcdef")]), "page 1"),
        ];
        for (stream, cause) in cases {
            assert!(write_pdf(&*stream, io::sink()).unwrap_err().to_string().contains(cause));
        }
    }
}
