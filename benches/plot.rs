//! Draws docs/density.svg and docs/aims.svg.

use crate::density::COUNTS;
use crate::measure::{Aim, Row};
use crate::record::{Figures, Place};

const COLUMNS: usize = 4;
const WIDTH: usize = 220;
const HEIGHT: usize = 220;
const TALLEST_BAR: f64 = 140.0;
const SERIES: [(&str, &str); 2] =
    [("Lacuna, with the module", "#1b6ca8"), ("QEMU with KSM", "#d98a2b")];

/// Its rows are named as "1 with ASLR".
fn bars(panel: &[Row], scale: f64) -> String {
    let mut shapes = vec![format!(
        r#"<text x="110" y="20" font-size="12" font-weight="bold">{}</text>"#,
        panel[0].work.work.trim_start_matches("1 with ")
    )];
    for (index, count) in COUNTS.into_iter().enumerate() {
        let middle = 35 + 50 * index;
        shapes.push(format!(r#"<text x="{middle}" y="200" font-size="12">{count}</text>"#));
        for (side, mib) in
            [panel[index].lacuna.median, panel[index].peers_median()].into_iter().enumerate()
        {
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

pub fn density(rows: &[Row]) -> String {
    let highest = rows.iter().map(|it| it.lacuna.median.max(it.peers_median())).fold(0.0, f64::max);
    let panels = rows.chunks(COUNTS.len());
    let (width, height) = (COLUMNS * WIDTH, 40 + panels.len().div_ceil(COLUMNS) * HEIGHT);
    let mut shapes = vec![format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="10" text-anchor="middle">
<rect width="{width}" height="{height}" fill="white"/>
<text x="14" y="24" font-size="14" text-anchor="start">Host memory in MiB for 1, 2, 4 and 8 guests, in emulation</text>"#
    )];
    for (left, (name, colour)) in [520, 730].into_iter().zip(SERIES) {
        shapes.push(format!(r#"<text x="{left}" y="24" font-size="14" text-anchor="start"><tspan fill="{colour}">■</tspan> {name}</text>"#));
    }
    for (index, panel) in panels.enumerate() {
        let (x, y) = (index % COLUMNS * WIDTH, 40 + index / COLUMNS * HEIGHT);
        shapes.push(format!(
            "<g transform=\"translate({x} {y})\">\n{}\n</g>",
            bars(panel, TALLEST_BAR / highest)
        ));
    }
    shapes.join("\n") + "\n</svg>\n"
}

/// How many times better than its aim a row is: at its worst, its median and its best.
fn margins(row: &Row) -> Option<[f64; 3]> {
    let (aim, ours) = (row.work.aim?, row.lacuna);
    Some([ours.low, ours.median, ours.high].map(|figure| match aim {
        Aim::AtMost(ratio) => ratio * row.peers_median() / figure,
        Aim::AtLeast(ratio) => figure / (ratio * row.peers_median()),
        Aim::Under(limit) => limit / figure,
    }))
}

/// A line for each row that has an aim, but for those that have a plot of their own.
pub fn aims(figures: &Figures) -> String {
    let across = |margin: f64| 690.0 + 40.0 * margin.log2().clamp(-4.2, 4.2);
    let figures = figures.iter().filter(|(name, _)| *name != "density");
    let rows = figures.flat_map(|(name, it)| it.rows.iter().map(move |row| (name, it.place, row)));
    let (mut lines, mut y) = (Vec::new(), 56);
    for (name, place, row) in rows {
        let Some([first, median, last]) = margins(row).map(|margins| margins.map(across)) else {
            continue;
        };
        let colour = SERIES[usize::from(row.misses_its_aim())].1;
        let fill = if place == Place::Emulated { "white" } else { colour };
        lines.push(format!(
            r#"<text x="505" y="{}" text-anchor="end">{name}: {}</text><path d="M{first:.0} {y}H{last:.0}" stroke="{colour}"/><circle cx="{median:.0}" cy="{y}" r="4" stroke="{colour}" fill="{fill}"/>"#,
            y + 4,
            row.work.work.replace('`', "")
        ));
        y += 16;
    }
    let scale = [(0.0625, "1/16"), (0.25, "1/4"), (1.0, "the aim"), (4.0, "4"), (16.0, "16")].map(|(margin, label)| {
        let (x, colour) = (across(margin), if margin == 1.0 { "black" } else { "#ddd" });
        format!(r#"<text x="{x}" y="42" text-anchor="middle">{label}</text><path d="M{x} 46V{y}" stroke="{colour}"/>"#)
    });
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {y}" font-family="sans-serif" font-size="11">
<rect width="880" height="{y}" fill="white"/>
<text x="14" y="22" font-size="14">How many times better than its aim each figure is. Hollow dots were measured in emulation.</text>
{}
{}
</svg>
"#,
        scale.join("\n"),
        lines.join("\n")
    )
}
