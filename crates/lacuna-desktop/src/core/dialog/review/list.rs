//! The review's first page: the changes by folder, each with a box to tick.

use std::ops::Range;

use lacuna_files::review::broker::BrokeredReview;
use lacuna_protocol::desktop::Rect;
use lacuna_protocol::guest::{ReviewReason, counted};

use super::{BODY, button};
use crate::core::dialog::Choice;
use crate::core::dialog::panel::{BLUE, FAINT, GREY, INK, PALE_BLUE, Panel, RED, WHITE};
use crate::core::dialog::scroll::Scroll;

/// The top of the row of smaller buttons.
const TOOLS_Y: u32 = BODY.y + BODY.height + 12;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Folder,
    Change,
    /// About the change above it.
    Warning,
}

struct Row {
    kind: Kind,
    items: Range<usize>,
    /// In [`ListPage::folders`].
    folder: usize,
}

pub struct ListPage {
    /// The titles of the folders that have unsaved changes.
    folders: Vec<String>,
    rows: Vec<Row>,
    is_ticked: Vec<bool>,
    cursor: usize,
    pub scroll: Scroll,
}

impl ListPage {
    pub fn new(review: &BrokeredReview) -> Self {
        let is_ticked = review.items().iter().map(|item| !item.is_trace).collect();
        let scroll = Scroll::new(BODY, 0);
        let mut list = Self { folders: Vec::new(), rows: Vec::new(), is_ticked, cursor: 0, scroll };
        list.renew(review);
        list
    }

    /// Shows what is still unsaved. A repository's own files come last.
    pub fn renew(&mut self, review: &BrokeredReview) {
        let mut groups = Vec::from_iter(review.groups());
        groups.sort_by_key(|group| group.is_repository);
        self.folders = groups.iter().map(|group| group.title.clone()).collect();
        self.rows.clear();
        for (folder, group) in groups.into_iter().enumerate() {
            self.rows.push(Row { kind: Kind::Folder, items: group.items.clone(), folder });
            for index in group.items.clone().filter(|index| review.items()[*index].is_unsaved) {
                let warning = review.items()[index].warning(review.replaces).map(|_| Kind::Warning);
                let kinds = [Kind::Change].into_iter().chain(warning);
                self.rows.extend(kinds.map(|kind| Row { kind, items: index..index + 1, folder }));
            }
        }
        (self.cursor, self.scroll) = (1, Scroll::new(BODY, self.rows.len()));
    }

    pub fn chosen(&self, review: &BrokeredReview) -> Vec<usize> {
        review.unsaved().into_iter().filter(|index| self.is_ticked[*index]).collect()
    }

    /// The item at the cursor.
    pub fn current(&self) -> Option<usize> {
        self.rows.get(self.cursor).filter(|row| row.kind != Kind::Folder).map(|row| row.items.start)
    }

    fn move_to(&mut self, row: usize) {
        self.cursor = row.min(self.rows.len().saturating_sub(1));
        self.scroll.reveal(self.cursor);
    }

    pub fn key(&mut self, code: u16, text: &str) -> Option<Choice> {
        if let Some(step) = self.scroll.step(code) {
            self.move_to(self.cursor.saturating_add_signed(step));
        }
        Some(match &*text.to_lowercase() {
            " " => Choice::Tick(self.cursor),
            "a" => Choice::TickAll,
            "c" => Choice::Copy,
            "d" => Choice::Diff,
            "n" => Choice::DontSave,
            "r" => Choice::Replace,
            "w" => Choice::NextWarning,
            _ => return None,
        })
    }

    fn are_ticked(&self, items: Range<usize>, review: &BrokeredReview) -> bool {
        items.into_iter().all(|index| self.is_ticked[index] || !review.items()[index].is_unsaved)
    }

    fn toggle(&mut self, items: Range<usize>, review: &BrokeredReview) {
        let are_ticked = self.are_ticked(items.clone(), review);
        self.is_ticked[items].fill(!are_ticked);
    }

    pub fn choose(&mut self, choice: Choice, review: &BrokeredReview) {
        match choice {
            Choice::TickAll => self.toggle(0..review.items().len(), review),
            Choice::Tick(row) => {
                self.toggle(self.rows.get(row).map_or(0..0, |row| row.items.clone()), review);
                self.move_to(row);
            }
            Choice::Row(row) => self.move_to(row),
            Choice::NextWarning => {
                let mut rows = (self.cursor + 1..self.rows.len()).chain(0..self.cursor);
                if let Some(row) = rows.find(|row| self.rows[*row].kind == Kind::Warning) {
                    self.scroll.reveal(row - 1);
                    self.move_to(row);
                }
            }
            _ => {}
        }
    }

    fn paint_row(&self, panel: &mut Panel, review: &BrokeredReview, index: usize, area: Rect) {
        let Row { kind, items, folder } = &self.rows[index];
        let (title, item) = (&self.folders[*folder], &review.items()[items.start]);
        let x = area.x + if *kind == Kind::Folder { 6 } else { 26 };
        let (baseline, name_x) = (area.y + 19, x + 108);
        let background = if *kind == Kind::Folder { GREY } else { WHITE };
        panel.fill(area, if index == self.cursor { PALE_BLUE } else { background });
        if *kind != Kind::Warning {
            let frame = Rect { x, y: area.y + 5, width: 16, height: 16 };
            panel.fill(frame, INK);
            panel.fill(Rect { x: x + 1, y: frame.y + 1, width: 14, height: 14 }, WHITE);
            if self.are_ticked(items.clone(), review) {
                panel.fill(Rect { x: x + 3, y: frame.y + 3, width: 10, height: 10 }, BLUE);
            }
            panel.offer(Rect { width: x + 22 - area.x, ..area }, Choice::Tick(index));
        }
        panel.offer(area, Choice::Row(index));
        match kind {
            Kind::Folder => {
                panel.write(&panel.fitted(title, area.width - 30), [x + 24, baseline], INK)
            }
            Kind::Change => {
                let name = panel.fitted(&item.name, area.right() - name_x - 140);
                let details_x = name_x + panel.width_of(&name) + 16;
                let details = panel.start_of(&item.details, area.right().saturating_sub(details_x));
                panel.write(&item.action, [x + 24, baseline], INK);
                panel.write(&name, [name_x, baseline], INK);
                panel.write(&details, [details_x, baseline], FAINT);
            }
            Kind::Warning => {
                let warning = item.warning(review.replaces).unwrap_or_default();
                let warning = panel.start_of(warning, area.right() - name_x);
                panel.write(&warning, [name_x, baseline], RED);
            }
        }
    }

    /// Returns the heading.
    pub fn paint(&self, panel: &mut Panel, review: &BrokeredReview) -> String {
        self.scroll.paint(panel, |panel, index, area| self.paint_row(panel, review, index, area));
        let (unsaved, chosen) = (review.unsaved().len(), self.chosen(review));
        let warnings = self.rows.iter().filter(|row| row.kind == Kind::Warning).count();
        let run_later = chosen.iter().filter(|index| review.items()[**index].runs_later).count();
        let notice = match (run_later, warnings) {
            (0, 0..=1) => String::new(),
            (0, _) => format!("{warnings} of them have a note. W shows the next."),
            _ => format!(
                "{} can run later. W shows the next note.",
                counted(run_later, "ticked file")
            ),
        };
        panel.write_centred(&notice, BODY.y - 14, RED);
        panel.offer(Rect { y: BODY.y - 34, height: 30, ..BODY }, Choice::NextWarning);

        let replacing =
            if review.replaces { "Keep old files (R)" } else { "Replace old files (R)" };
        let tools = [
            Some(("All or none (A)", Choice::TickAll)),
            Some(("Show the diff (D)", Choice::Diff)),
            Some(("Copy elsewhere (C)", Choice::Copy)),
            review.has_originals().then_some((replacing, Choice::Replace)),
        ];
        for (column, (label, choice)) in (0..).zip(tools.into_iter().flatten()) {
            panel.button(Rect { y: TOOLS_Y, ..button(column) }, label, GREY, choice);
        }
        if review.reason == ReviewReason::Offer {
            panel.button(button(0), "No to all", GREY, Choice::NoToAll);
            panel.button(button(1), "Later (Esc)", GREY, Choice::No);
        }
        match review.reason {
            ReviewReason::Requested => panel.button(button(2), "Later (Esc)", GREY, Choice::No),
            _ => panel.button(button(2), "Don't save (N)", GREY, Choice::DontSave),
        }
        let count = if chosen.len() == unsaved { "".into() } else { format!("{} ", chosen.len()) };
        let label = format!("Save {count}(Enter)");
        panel.button(button(3), &label, if chosen.is_empty() { GREY } else { BLUE }, Choice::Yes);
        format!("Save {} on the host?", counted(unsaved, "change"))
    }
}
