//! Asks the compositor about its windows, and has it move them, in the JavaScript that each one runs.

use std::fs;

use super::{Desktop, Kind};
use crate::desk::{Desk, output};
use crate::eventually;

/// Both define `find(appId)`, which gives the newest such window, and the same functions of a window. `area` is that of
/// its contents, in the screen's pixels.
const GNOME: &str = "
    const find = id => global.display.list_all_windows().filter(it => it.get_wm_class() == id)
        .sort((a, b) => b.get_stable_sequence() - a.get_stable_sequence())[0];
    const title = it => it.get_title(), pid = it => it.get_pid();
    const area = it => { const r = it.get_buffer_rect(); return [r.x, r.y, r.width, r.height]; };
    const resize = (it, width, height) => {
        const frame = it.get_frame_rect(), [, , oldWidth, oldHeight] = area(it);
        it.move_resize_frame(true, 100, 100, frame.width - oldWidth + width, frame.height - oldHeight + height);
    };";
const KDE: &str = "
    const find = id => (workspace.windowList ? workspace.windowList() : workspace.clientList())
        .filter(it => it.resourceClass == id).pop();
    const title = it => it.caption, pid = it => it.pid;
    const area = it => { const r = it.bufferGeometry; return [r.x, r.y, r.width, r.height].map(n => n * scale); };
    const resize = (it, width, height) => {
        const frame = it.frameGeometry, inner = it.bufferGeometry;
        it.frameGeometry = { x: 50, y: 50, width: frame.width - inner.width + width / scale,
            height: frame.height - inner.height + height / scale };
    };";

impl Desktop {
    /// Returns the expression's value. It is empty if the expression fails, as it does for a window that is not there.
    pub(super) fn evaluate(&self, expression: &str) -> String {
        let helpers = if self.kind == Kind::Gnome { GNOME } else { KDE };
        let value = format!(
            "'<<' + (() => {{ const scale = {}; {helpers} try {{ return {expression}; }} catch (_) {{ return ''; }} }})() + '>>'",
            self.scale()
        );
        let answer = match self.kind {
            Kind::Gnome => {
                fs::write(self.folder.join("script.js"), value).unwrap();
                output(&mut self.sh(
                    r#"dbus-send --print-reply --dest=org.gnome.Shell /org/gnome/Shell org.gnome.Shell.Eval "string:$(cat script.js)""#,
                ))
            }
            Kind::Kde => self.run_in_kwin(&value),
        };
        let value = answer.split_once("<<").and_then(|(_, rest)| rest.split_once(">>"));
        value.unwrap_or_default().0.into()
    }

    /// A script of KWin's can answer only through the log.
    fn run_in_kwin(&self, value: &str) -> String {
        let log = || fs::read_to_string(self.folder.join("compositor.log")).unwrap();
        let start = log().len();
        fs::write(self.folder.join("script.js"), format!("console.warn({value});")).unwrap();
        let mut run = self.sh(
            r#"call() { dbus-send --print-reply --dest=org.kde.KWin /Scripting org.kde.kwin.Scripting."$@"; }
            call unloadScript string:test; call loadScript string:$PWD/script.js string:test; call start"#,
        );
        if run.output().unwrap().status.success() {
            eventually("KWin has answered", || log()[start..].contains(">>"));
        }
        log()[start..].into()
    }
}
