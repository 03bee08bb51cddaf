//! The list as the user sees it: grouped by folder, and folded where it is too long to read.

use std::ops::Range;
use std::path::Path;

use lacuna_protocol::guest::counted;

use super::Review;
use super::names::shown_path;

/// The folder that an item is listed under. All of a repository's own files are one group.
pub(super) fn group_of(path: &Path) -> &Path {
    let folder = path.parent().unwrap_or(path);
    folder.ancestors().filter(|it| it.ends_with(".git")).last().unwrap_or(folder)
}

pub struct ItemGroup<'a> {
    pub folder: &'a Path,
    /// Indices into the review's items, some of which may be saved already.
    pub items: Range<usize>,
}

impl ItemGroup<'_> {
    pub fn title(&self) -> String {
        format!("{}/", shown_path(self.folder).trim_end_matches('/'))
    }

    pub fn is_repository(&self) -> bool {
        self.folder.ends_with(".git")
    }
}

impl Review {
    /// The groups that have something unsaved. Folders below `depth` count with the one above them.
    pub fn groups(&self, depth: usize) -> Vec<ItemGroup<'_>> {
        let mut groups: Vec<ItemGroup> = Vec::new();
        for index in self.unsaved() {
            let own = group_of(self.items[index].path());
            let folder =
                own.ancestors().nth(own.iter().count().saturating_sub(depth)).unwrap_or(own);
            match groups.last_mut().filter(|it| it.folder == folder) {
                Some(group) => group.items.end = index + 1,
                None => groups.push(ItemGroup { folder, items: index..index + 1 }),
            }
        }
        groups
    }

    fn line(&self, index: usize, folder: &Path) -> String {
        let item = &self.items[index];
        let details = Some(item.details()).filter(|it| !it.is_empty()).map(|it| format!(" ({it})"));
        let warning = item.warning(self.replaces).map(|it| format!("  ! {it}"));
        let notes = details.into_iter().chain(warning).collect::<String>();
        format!("{:>7}  {:<8} {}{notes}", index + 1, item.action(), item.name(folder))
    }

    /// As in "2 new, 1 deleted".
    fn tally(&self, indices: &[usize]) -> String {
        let count =
            |action| indices.iter().filter(|it| self.items[**it].action() == action).count();
        let counts =
            ["new", "changed", "renamed", "deleted", "mode"].map(|action| (count(action), action));
        let parts =
            counts.iter().filter(|it| it.0 > 0).map(|(count, action)| format!("{count} {action}"));
        parts.collect::<Vec<_>>().join(", ")
    }

    /// For a terminal: about `most` lines, or all. Items are numbered from 1. One with a warning is folded last.
    pub fn lines(&self, most: Option<usize>) -> Vec<String> {
        let mut groups = self.groups(usize::MAX);
        let mut depth = groups.iter().map(|it| it.folder.iter().count()).max().unwrap_or(1);
        while most.is_some_and(|most| groups.len() > most / 2) && depth > 1 {
            depth -= 1;
            groups = self.groups(depth);
        }
        let mut room = most.map_or(usize::MAX, |most| most.saturating_sub(groups.len()));
        let (mut lines, mut room_for_warnings) = (Vec::new(), most.unwrap_or(usize::MAX));
        for group in groups {
            let mut indices: Vec<_> =
                group.items.clone().filter(|it| self.items[*it].is_unsaved()).collect();
            if most.is_none() || indices.len() <= room && !group.is_repository() {
                room -= indices.len();
                lines.push(format!("  {}", group.title()));
                lines.extend(indices.iter().map(|index| self.line(*index, group.folder)));
                continue;
            }
            let Range { start, end } = group.items;
            let (title, tally) = (group.title(), self.tally(&indices));
            lines.push(format!("  {title}  {}-{end}: {tally}", start + 1));
            indices.retain(|it| self.items[*it].warning(self.replaces).is_some());
            indices.sort_by_key(|it| !self.items[*it].runs_later);
            let left_out = indices.split_off(indices.len().min(room_for_warnings));
            room_for_warnings -= indices.len();
            lines.extend(indices.iter().map(|index| self.line(*index, group.folder)));
            if !left_out.is_empty() {
                let later = left_out.iter().filter(|it| self.items[**it].runs_later).count();
                lines.push(format!(
                    "         ! {} with a warning, of which {later} can run later",
                    counted(left_out.len(), "other")
                ));
            }
        }
        lines
    }
}
