//! What the user has chosen in GNOME's or KDE's settings, as each desktop's own program prints it.

use std::process::{Command, Stdio};

use super::display::variable;

/// Runs a command line whose words need no quoting, and returns its output if it succeeds.
pub type RunTool<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn output_of(line: &str) -> Option<String> {
    let mut words = line.split(' ');
    let output = Command::new(words.next()?).args(words).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

pub struct DesktopSettings<'a> {
    /// The value of `XDG_CURRENT_DESKTOP`.
    pub name: String,
    pub run: RunTool<'a>,
}

impl DesktopSettings<'_> {
    pub fn of_host() -> Self {
        Self { name: variable("XDG_CURRENT_DESKTOP").unwrap_or_default(), run: &output_of }
    }

    fn is(&self, desktop: &str) -> bool {
        self.name.rsplit(':').next() == Some(desktop)
    }

    /// `None` on another desktop. `schema` is one of `org.gnome.desktop`.
    pub fn gnome(&self, schema: &str, key: &str) -> Option<String> {
        let line = format!("gsettings get org.gnome.desktop.{schema} {key}");
        self.is("GNOME").then(|| (self.run)(&line)).flatten()
    }

    /// `None` on another desktop. A key that is not set is empty.
    pub fn kde(&self, file: &str, group: &str, key: &str) -> Option<String> {
        let line = |major| format!("kreadconfig{major} --file {file} --group {group} --key {key}");
        [6, 5].iter().filter(|_| self.is("KDE")).find_map(|major| (self.run)(&line(major)))
    }

    /// Each of the `values` comes with its key.
    #[cfg(test)]
    pub fn with_values<T>(
        name: &str,
        values: &[(&str, &str)],
        test: impl Fn(&DesktopSettings) -> T,
    ) -> T {
        let run = |line: &str| {
            let found = values.iter().find(|(key, _)| line.rsplit(' ').next() == Some(key));
            found.map(|(_, value)| (*value).into())
        };
        test(&DesktopSettings { name: name.into(), run: &run })
    }
}
