//! The modules of a crate form no cycle. A module may use its parent's own items and its children, but siblings must
//! not use each other both ways, whether directly, through their children, or through what their parent exports.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The names on the way from a crate's root.
type ItemPath = Vec<String>;

const ONLY_FOR_TESTS: [&str; 3] = ["lacuna-lab", "lacuna-test-driver", "lacuna-testkit"];
const LAYERS: [&str; 8] = ["config", "ui", "host", "plan", "process", "session", "runner", "cli"];

/// The length of the comment, string or character that `text` begins with, if it does.
fn ignored_len(text: &str) -> Option<usize> {
    let until = |start: usize, end: &str| text[start..].find(end).map(|at| start + at + end.len());
    let raw = text.trim_start_matches(['b', 'c']).strip_prefix('r').unwrap_or_default();
    let hashes = raw.len() - raw.trim_start_matches('#').len();
    let mut characters = text.char_indices().skip(1);
    match text.as_bytes() {
        [b'/', b'/', ..] => until(2, "\n"),
        [b'/', b'*', ..] => until(2, "*/"),
        _ if raw[hashes..].starts_with('"') => {
            until(text.len() - raw.len() + hashes + 1, &format!("\"{}", &raw[..hashes]))
        }
        [b'"', ..] => loop {
            match characters.next()? {
                (at, '"') => break Some(at + 1),
                (_, '\\') => _ = characters.next(),
                _ => {}
            }
        },
        [b'\'', b'\\', ..] => until(3, "'"),
        // Otherwise it is a lifetime.
        [b'\'', ..] => characters.nth(1).filter(|(_, it)| *it == '\'').map(|(at, _)| at + 1),
        _ => None,
    }
}

/// Words, `::`, and single signs.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len());
        let ignored = ignored_len(text);
        let len = if text.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
        if ignored.is_none() && !first.is_whitespace() {
            tokens.push(&text[..len]);
        }
        text = &text[ignored.unwrap_or(len)..];
    }
    tokens
}

/// Takes a path, or a tree of them as `use` has it. Returns each with the name that it would be imported by.
fn take_paths(tokens: &mut &[&str], mut path: ItemPath) -> Vec<(String, ItemPath)> {
    loop {
        match tokens.split_off_first().copied().unwrap_or_default() {
            "{" => {
                let mut paths = Vec::new();
                while tokens[0] != "}" {
                    paths.extend(take_paths(tokens, path.clone()));
                    *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
                }
                *tokens = &tokens[1..];
                return paths;
            }
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            name => path.push(name.into()),
        }
        match **tokens {
            ["::", ..] => *tokens = &tokens[1..],
            ["as", name, ..] => {
                *tokens = &tokens[2..];
                return vec![(name.into(), path)];
            }
            _ => return vec![(path.last().cloned().unwrap_or_default(), path)],
        }
    }
}

/// Drops all up to the end of an item, or of the block that holds it.
fn skip_item(tokens: &mut &[&str]) {
    let mut depth = 0;
    while let [token, rest @ ..] = *tokens
        && (depth > 0 || *token != "}")
    {
        depth += i32::from(*token == "{") - i32::from(*token == "}");
        *tokens = rest;
        if depth == 0 && [";", "}"].contains(token) {
            return;
        }
    }
}

#[derive(Default)]
struct Module {
    defines: BTreeSet<String>,
    /// By the names that they have here. A glob has the name `*`.
    imports: Vec<(String, ItemPath)>,
    /// The paths that its code spells out.
    mentions: Vec<ItemPath>,
}

#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    fn read(source: &Path) -> Self {
        let mut modules = Self::default();
        let root =
            ["lib.rs", "main.rs"].map(|name| source.join(name)).into_iter().find(|it| it.exists());
        modules.add_file(&root.unwrap(), source, Vec::new());
        modules
    }

    /// `folder` has the files of its children.
    fn add_file(&mut self, file: &Path, folder: &Path, path: ItemPath) {
        let text = fs::read_to_string(file).unwrap();
        self.add_module(&mut &tokens(&text)[..], folder, path);
    }

    fn add_module(&mut self, tokens: &mut &[&str], folder: &Path, path: ItemPath) {
        let (mut module, mut depth) = (Module::default(), 0);
        while depth >= 0 {
            match **tokens {
                [] => break,
                ["#", "[", "cfg", "(", "test", ")", "]", ..] => skip_item(tokens),
                ["mod", name, end @ (";" | "{"), ..] => {
                    *tokens = &tokens[3..];
                    let (folder, child) = (folder.join(name), [&path[..], &[name.into()]].concat());
                    let file = Some(folder.with_extension("rs")).filter(|it| it.exists());
                    match end {
                        "{" => self.add_module(tokens, &folder, child),
                        _ => self.add_file(&file.unwrap_or(folder.join("mod.rs")), &folder, child),
                    }
                }
                ["use", next, ..] if next != "<" => {
                    *tokens = &tokens[1..];
                    module.imports.extend(take_paths(tokens, path.clone()));
                }
                ["crate" | "super", "::", ..] => module
                    .mentions
                    .extend(take_paths(tokens, path.clone()).into_iter().map(|it| it.1)),
                ["struct" | "enum" | "trait" | "type" | "fn" | "const" | "static", name, ..]
                    if depth == 0 =>
                {
                    module.defines.insert(name.into());
                    *tokens = &tokens[1..];
                }
                [token, ..] => {
                    depth += i32::from(token == "{") - i32::from(token == "}");
                    *tokens = &tokens[1..];
                }
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines an item. For an item of another crate, it is the one that imports it.
    fn home_of(&self, item: &[String]) -> ItemPath {
        let known = (0..=item.len()).rfind(|len| self.0.contains_key(&item[..*len])).unwrap();
        let (module, rest) = item.split_at(known);
        let Some((name, rest)) = rest.split_first() else { return module.into() };
        let from_import = self.0[module].imports.iter().find_map(|(alias, path)| {
            let source = &path[..path.len().saturating_sub(1)];
            let is_in_glob =
                alias == "*" && self.0.get(source).is_some_and(|it| it.defines.contains(name));
            let is_renamed = alias == name && !path.starts_with(&item[..=known]);
            is_in_glob
                .then(|| source.into())
                .or_else(|| is_renamed.then(|| self.home_of(&[path, rest].concat())))
        });
        from_import.unwrap_or(module.into())
    }

    /// For each module, the siblings that it or its children use.
    fn uses(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, module) in &self.0 {
            for item in module.imports.iter().map(|it| &it.1).chain(&module.mentions) {
                let used = self.home_of(item);
                if let Some(fork) = user.iter().zip(&used).position(|(one, other)| one != other) {
                    uses.entry(user[..=fork].join("::"))
                        .or_default()
                        .insert(used[..=fork].join("::"));
                }
            }
        }
        uses
    }

    /// The shortest cycle through each module that is on one, unless an earlier cycle has named it.
    fn cycles(&self) -> Vec<String> {
        let (uses, mut cycles) = (self.uses(), Vec::<Vec<&str>>::new());
        for start in uses.keys() {
            let (mut ways, mut next) = (vec![vec![&**start]], 0);
            while next < ways.len() && !cycles.iter().flatten().any(|it| it == start) {
                for used in uses.get(*ways[next].last().unwrap()).into_iter().flatten() {
                    let way = [&ways[next][..], &[used]].concat();
                    if used == start {
                        cycles.push(way);
                    } else if ways.iter().all(|it| it.last() != Some(&&**used)) {
                        ways.push(way);
                    }
                }
                next += 1;
            }
        }
        cycles.iter().map(|cycle| cycle.join(" -> ")).collect()
    }
}

#[test]
fn no_crate_has_a_cycle_between_its_modules() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let mut found = Vec::new();
    for folder in crates.read_dir().unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        if !ONLY_FOR_TESTS.contains(&&*name) {
            let cycles = Crate::read(&folder.path().join("src")).cycles();
            found.extend(cycles.iter().map(|cycle| format!("{name}: {cycle}")));
        }
    }
    assert!(found.is_empty(), "these modules use each other:\n{}", found.join("\n"));
}

#[test]
fn each_layer_of_the_command_uses_only_those_before_it() {
    let uses = Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).uses();
    assert!(uses["cli"].contains("runner"));
    for (index, layer) in LAYERS.iter().enumerate() {
        for used in uses.get(*layer).into_iter().flatten() {
            assert!(LAYERS[..index].contains(&&**used), "{layer} uses {used}");
        }
    }
}

#[test]
fn the_control_a_cycle_is_found_however_it_is_written() {
    let cycles = |second: &str| {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("top")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod top;"),
            ("top/mod.rs", "mod a; mod b; mod c; pub use self::a::{A as Renamed, *}; struct Own;"),
            ("top/a.rs", "use super::b::B; pub struct A; pub fn globbed() {}"),
            ("top/b.rs", second),
            ("top/c.rs", "use super::a;"),
        ] {
            fs::write(source.path().join(file), text).unwrap();
        }
        Crate::read(source.path()).cycles()
    };
    for text in [
        "use super::a::A;",
        "use crate::{top::{Own, a::{self}}};",
        "fn f<'a>() { ('\"', r#\"\"\"#, \"\\\"\"); crate::top::a::globbed() }",
        "use super::Renamed;",
        "use super::globbed;",
        "mod inner { use super::super::a; }",
        "#[cfg(test)] mod tests { } use super::a;",
    ] {
        assert_eq!(cycles(text), ["top::a -> top::b -> top::a"], "{text}");
    }
    assert_eq!(cycles("use super::c;"), ["top::a -> top::b -> top::c -> top::a"]);
    for text in [
        "use super::Own;",
        "// super::a\nconst A: &str = \"super::a\";",
        "#[cfg(test)] mod tests { use crate::top::a; }",
    ] {
        assert_eq!(cycles(text), [""; 0], "{text}");
    }
}
