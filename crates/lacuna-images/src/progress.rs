//! Shows what a recipe prints. Its `progress` lines become a bar, with the time that the step still needs.

use std::io::{self, BufRead, Write};
use std::time::{Duration, Instant};

/// A rate that is measured over less than this is mostly chance.
const SHORTEST_MEASURE: Duration = Duration::from_secs(3);
const BAR_CELLS: u64 = 16;
const FOR_WINDOW: &str = "progress ";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ProgressStyle {
    /// A line for each tenth of a step.
    #[default]
    Log,
    /// One line that is drawn again.
    Terminal,
    /// Lines for [`Progress::from_line`].
    Window,
}

/// How far a step is.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub permille: u16,
    pub text: String,
}

impl Progress {
    pub fn from_line(line: &str) -> Option<Self> {
        let (permille, text) = line.strip_prefix(FOR_WINDOW)?.split_once(' ')?;
        Some(Self { permille: permille.parse().ok()?, text: text.into() })
    }
}

fn time_left(seconds: u64) -> String {
    match seconds {
        0..=50 => format!("about {} seconds left", seconds.div_ceil(10).max(1) * 10),
        51..=89 => "about a minute left".into(),
        _ => format!("about {} minutes left", seconds.saturating_add(30) / 60),
    }
}

/// A download that resumes has a head start, which says nothing of its rate.
#[derive(Default)]
struct Meter {
    first: Option<(Instant, u64)>,
}

impl Meter {
    /// Any other line ends the step.
    fn read(&mut self, line: &str, now: Instant) -> Option<Progress> {
        let first = self.first.take();
        let ["progress", step, done, total] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let total = total.parse::<u64>().ok()?.max(1);
        let done = done.parse::<u64>().ok()?.min(total);
        let mut text = match step {
            "download" => format!("{} of {} MB downloaded", done / 1_000_000, total / 1_000_000),
            _ => format!("{done} of {total} packages installed"),
        };
        let (start, head_start) = *self.first.insert(first.unwrap_or((now, done)));
        if now - start >= SHORTEST_MEASURE && head_start < done && done < total {
            let seconds =
                (now - start).as_secs().saturating_mul(total - done) / (done - head_start);
            text += &format!(", {}", time_left(seconds));
        }
        Some(Progress { permille: u16::try_from(done.saturating_mul(1000) / total).ok()?, text })
    }
}

/// Returns once the recipe has ended. A reader that has gone does not stop it.
pub fn relay(recipe: impl BufRead, mut output: impl Write, style: ProgressStyle) -> io::Result<()> {
    let (mut meter, mut shown) = (Meter::default(), None::<Progress>);
    for line in recipe.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let now = meter.read(&line, Instant::now());
        let tenth = |it: &Option<Progress>| it.as_ref().map_or(0, |it| it.permille / 100);
        let text = match (&now, style) {
            (None, ProgressStyle::Terminal) if shown.is_some() => format!("\r\x1b[K{line}\n"),
            (None, _) => line + "\n",
            _ if now == shown => String::new(),
            (Some(Progress { permille, text }), ProgressStyle::Window) => {
                format!("{FOR_WINDOW}{permille} {text}\n")
            }
            (Some(Progress { permille, text }), ProgressStyle::Terminal) => {
                let is_full = |cell| cell < u64::from(*permille) * BAR_CELLS / 1000;
                let bar = (0..BAR_CELLS).map(|cell| if is_full(cell) { '#' } else { '.' });
                format!("\r\x1b[K[{}] {text}", String::from_iter(bar))
            }
            _ if tenth(&now) == tenth(&shown) => String::new(),
            (Some(Progress { text, .. }), ProgressStyle::Log) => format!("lacuna:     {text}\n"),
        };
        let _gone = output.write_all(text.as_bytes());
        shown = now;
    }
    if style == ProgressStyle::Terminal && shown.is_some() {
        let _gone = output.write_all(b"\r\x1b[K");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_comes_from_this_steps_own_rate() {
        let (start, mut meter) = (Instant::now(), Meter::default());
        let mut read = |second, line| {
            let progress = meter.read(line, start + Duration::from_secs(second));
            progress.map(|it| format!("{} {}", it.permille, it.text)).unwrap_or_default()
        };
        assert_eq!(
            read(0, "progress download 400000000 800000000"),
            "500 400 of 800 MB downloaded"
        );
        assert_eq!(
            read(20, "progress download 440000000 800000000"),
            "550 440 of 800 MB downloaded, about 3 minutes left"
        );
        assert_eq!(read(30, "lacuna:   installing"), "");
        assert_eq!(read(90, "progress install 0 40"), "0 0 of 40 packages installed");
        assert_eq!(
            read(95, "progress install 10 40"),
            "250 10 of 40 packages installed, about 20 seconds left"
        );
        assert_eq!(read(99, "progress install 41 40"), "1000 40 of 40 packages installed");
    }

    #[test]
    fn a_log_gets_ten_lines_a_step_and_a_window_gets_each_change() {
        let steps: String =
            (0..=200).map(|it| format!("progress install {} 100\n", it / 2)).collect();
        let shown = |style| {
            let mut output = Vec::new();
            relay(format!("a\n{steps}b\n").as_bytes(), &mut output, style).unwrap();
            String::from_utf8(output).unwrap()
        };
        assert_eq!(shown(ProgressStyle::Log).lines().count(), 12);
        let for_window = shown(ProgressStyle::Window);
        let permilles = for_window.lines().filter_map(Progress::from_line).map(|it| it.permille);
        assert!(permilles.eq((0..=1000).step_by(10)));
        assert!(shown(ProgressStyle::Terminal).ends_with("packages installed\r\x1b[Kb\n"));
    }
}
