//! Draws docs/density.svg.

pub const COUNTS: [usize; 4] = [1, 2, 4, 8];
const COLUMNS: usize = 4;
const WIDTH: usize = 220;
const HEIGHT: usize = 220;
const TALLEST_BAR: f64 = 140.0;
const SERIES: [(&str, &str); 2] =
    [("Lacuna, with the module", "#1b6ca8"), ("QEMU with KSM", "#d98a2b")];

/// MiB for each of [`COUNTS`].
pub struct Panel {
    pub title: String,
    pub ours: [f64; COUNTS.len()],
    pub peer: [f64; COUNTS.len()],
}

fn bars(panel: &Panel, scale: f64) -> String {
    let mut shapes = vec![format!(
        r#"<text x="110" y="20" font-size="12" font-weight="bold">{}</text>"#,
        panel.title
    )];
    for (index, count) in COUNTS.into_iter().enumerate() {
        let middle = 35 + 50 * index;
        shapes.push(format!(r#"<text x="{middle}" y="200" font-size="12">{count}</text>"#));
        for (side, mib) in [panel.ours[index], panel.peer[index]].into_iter().enumerate() {
            let (left, height, colour) = (middle - 22 + 22 * side, mib * scale, SERIES[side].1);
            shapes.push(format!(
                r#"<rect x="{left}" y="{:.1}" width="21" height="{height:.1}" fill="{colour}"/><text x="{}" y="{:.1}">{mib:.0}</text>"#,
                185.0 - height,
                left + 10,
                182.0 - height
            ));
        }
    }
    shapes.join("\n")
}

pub fn draw(panels: &[Panel]) -> String {
    let highest =
        panels.iter().flat_map(|it| it.ours.into_iter().chain(it.peer)).fold(0.0, f64::max);
    let (width, height) = (COLUMNS * WIDTH, 40 + panels.len().div_ceil(COLUMNS) * HEIGHT);
    let mut shapes = vec![format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="10" text-anchor="middle">
<rect width="{width}" height="{height}" fill="white"/>
<text x="14" y="24" font-size="14" text-anchor="start">Host memory in MiB for 1, 2, 4 and 8 guests, in emulation</text>"#
    )];
    for (left, (name, colour)) in [520, 730].into_iter().zip(SERIES) {
        shapes.push(format!(r#"<text x="{left}" y="24" font-size="14" text-anchor="start"><tspan fill="{colour}">■</tspan> {name}</text>"#));
    }
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = (index % COLUMNS * WIDTH, 40 + index / COLUMNS * HEIGHT);
        shapes.push(format!(
            "<g transform=\"translate({x} {y})\">\n{}\n</g>",
            bars(panel, TALLEST_BAR / highest)
        ));
    }
    shapes.join("\n") + "\n</svg>\n"
}
