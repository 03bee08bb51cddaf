//! Lists Lacuna among a type's handlers, and never first. Where a type has no chosen default, a desktop takes
//! the first handler, and the user's folder comes before the system's. So each line names the present handlers, and
//! then Lacuna's. Chosen defaults come before them all, and are not touched.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::entries::{HANDLERS, MimeHandler, is_handler};
use crate::host::read;

const ADDED: &str = "[Added Associations]";
const BEGIN: &str = "# From `lacuna launcher install`.";
const END: &str = "# End of Lacuna's lines.";

/// What the data folders say of types, in their order.
pub struct MimeDatabase {
    aliases: String,
    parents: String,
    handlers: String,
}

fn pairs(table: &str, separator: char) -> impl Iterator<Item = (&str, &str)> {
    table.lines().filter_map(move |line| line.split_once(separator))
}

fn added_in(list: &str) -> String {
    let groups = list.split(ADDED).skip(1);
    groups.flat_map(|group| [group.split("\n[").next().unwrap_or_default(), "\n"]).collect()
}

impl MimeDatabase {
    pub fn of(folders: &[PathBuf]) -> Self {
        let all = |name| folders.iter().map(|folder| read(folder.join(name)) + "\n").collect();
        let handlers = folders.iter().flat_map(|folder| {
            let file = |name| read(folder.join("applications").join(name));
            [added_in(&file("mimeapps.list")), file("mimeinfo.cache"), "\n".into()]
        });
        Self {
            aliases: all("mime/aliases"),
            parents: all("mime/subclasses"),
            handlers: handlers.collect(),
        }
    }

    fn canonical<'a>(&'a self, kind: &'a str) -> &'a str {
        pairs(&self.aliases, ' ').find(|(alias, _)| *alias == kind).map_or(kind, |(_, real)| real)
    }

    /// Its own, and then those that it inherits.
    fn handlers_of<'a>(&'a self, kind: &'a str) -> Vec<&'a str> {
        let (mut kinds, mut next, mut found) = (vec![self.canonical(kind)], 0, Vec::new());
        while let Some(&kind) = kinds.get(next) {
            let lines = pairs(&self.handlers, '=').filter(|(key, _)| self.canonical(key) == kind);
            for id in lines.flat_map(|(_, ids)| ids.split_terminator(';')) {
                if !is_handler(id) && !found.contains(&id) {
                    found.push(id);
                }
            }
            for (_, parent) in pairs(&self.parents, ' ').filter(|(child, _)| *child == kind) {
                if !kinds.contains(&self.canonical(parent)) {
                    kinds.push(self.canonical(parent));
                }
            }
            next += 1;
        }
        found
    }

    /// `list` is a mimeapps.list with nothing of Lacuna's.
    pub fn added_to(&self, list: &str) -> String {
        let mut text =
            format!("{list}{}", if list.is_empty() || list.ends_with('\n') { "" } else { "\n" });
        text += &format!("{BEGIN}\n{ADDED}\n");
        for kind in BTreeSet::from_iter(HANDLERS.iter().flat_map(MimeHandler::types)) {
            let ours = HANDLERS.iter().filter(|it| it.types().contains(&kind)).map(|it| it.id);
            let ids = Vec::from_iter(self.handlers_of(kind).into_iter().chain(ours));
            text += &format!("{kind}={};\n", ids.join(";"));
        }
        format!("{text}{END}\n")
    }
}

/// A mimeapps.list or a mimeinfo.cache without Lacuna's lines, and without its IDs where a desktop has added them.
/// The user's own lines within Lacuna's block or after it are in its group, so they keep its header.
pub fn without_ours(list: &str) -> String {
    let (mut kept, mut is_in_block) = (String::new(), false);
    // The last header that is kept, and one that is dropped unless a line needs it.
    let (mut group, mut spare_header) = ("", None);
    for line in list.split_inclusive('\n') {
        match line.trim() {
            BEGIN => is_in_block = true,
            END => is_in_block = false,
            ADDED if is_in_block => spare_header = Some(line).filter(|_| group != ADDED),
            header if header.starts_with('[') => {
                (group, spare_header, is_in_block) = (header, None, false);
                kept += line;
            }
            text if is_in_block && text.rsplit(['=', ';']).nth(1).is_some_and(is_handler) => {}
            text => {
                let Some(line) = without_our_ids(line) else { continue };
                if let Some(header) =
                    spare_header.take_if(|_| !text.is_empty() && !text.starts_with('#'))
                {
                    group = ADDED;
                    kept += header;
                }
                kept += &line;
            }
        }
    }
    kept
}

/// A file manager puts the handler that it used last at the head of the added ones. A chosen default stays.
pub fn without_last_use(list: &str) -> String {
    let mut is_added = false;
    let mend = |line: &str| {
        if line.starts_with('[') {
            is_added = line.starts_with(ADDED);
        }
        if is_added { without_our_ids(line) } else { Some(line.into()) }
    };
    list.split_inclusive('\n').filter_map(mend).collect()
}

fn without_our_ids(line: &str) -> Option<String> {
    match line.trim_end().split_once('=') {
        Some((kind, ids)) if ids.split(';').any(is_handler) => {
            let others: Vec<_> = ids.split_terminator(';').filter(|id| !is_handler(id)).collect();
            (!others.is_empty()).then(|| format!("{kind}={};\n", others.join(";")))
        }
        _ => Some(line.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_the_users_stays_in_its_group_wherever_they_put_it() {
        const MINE: &str = "text/x-mine=mine.desktop;\n";
        let (added, default) = (format!("{ADDED}\n"), "[Default Applications]\na/b=c.desktop;\n");
        for (before, header) in [("", &*added), (default, &added), (&added, "")] {
            let list = MimeDatabase::of(&[]).added_to(before);
            let expected = format!("{before}{header}{MINE}");
            assert_eq!(without_ours(&list), before);
            assert_eq!(without_ours(&format!("{list}{default}")), format!("{before}{default}"));
            for edited in [
                format!("{list}{MINE}"),
                list.replace(END, &format!("{MINE}{END}")),
                list.replace(&format!("{END}\n"), MINE),
            ] {
                assert_eq!(without_ours(&edited), expected);
                let crlf = |text: &str| text.replace('\n', "\r\n");
                assert_eq!(without_ours(&crlf(&edited)), crlf(&expected));
            }
        }
    }

    #[test]
    fn a_handler_that_the_user_added_to_a_line_of_lacunas_stays() {
        let list = MimeDatabase::of(&[]).added_to("").replacen(";\n", ";mine.desktop;\n", 1);
        let kind = HANDLERS[0].types()[0];
        assert_eq!(without_ours(&list), format!("{ADDED}\n{kind}=mine.desktop;\n"));
    }
}
