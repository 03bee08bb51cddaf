//! The server, as a guest's kernel asks it.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::process::Command;

use lacuna_files::{FileServer, FileSystem, SharedTree};
use lacuna_protocol::{Descriptor, ShareConfig};
use proptest::prelude::*;

const ROOT: u64 = 1;
const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const READLINK: u32 = 5;
const READ: u32 = 15;
const GETXATTR: u32 = 22;
const LISTXATTR: u32 = 23;
const READDIR: u32 = 28;
const READDIRPLUS: u32 = 44;
const LSEEK: u32 = 46;
const SECRET: &str = "SECRET";

struct Guest {
    server: FileServer,
    folder: tempfile::TempDir,
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

fn range(offset: u64, size: u32) -> Vec<u8> {
    [&[0; 8][..], &offset.to_le_bytes(), &size.to_le_bytes()].concat()
}

impl Guest {
    fn new() -> Self {
        Self::sharing(&[("", "share")], &["keys", "hidden"])
    }

    /// Each folder comes after its name in the guest.
    fn sharing(folders: &[(&str, &str)], hidden: &[&str]) -> Self {
        Self::excepting(folders, hidden, &[])
    }

    fn excepting(folders: &[(&str, &str)], hidden: &[&str], shown: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let script = format!(
            "mkdir -p share/sub share/keys outside; cd share; seq 100000 >sub/numbers; mkfifo pipe
            for file in ../outside/numbers keys/key hidden; do echo {SECRET} >$file; done
            ln hidden twin; ln -s ../outside out; ln -s ../outside/numbers link; touch -a -d 2001-01-01 sub sub/numbers"
        );
        assert!(
            Command::new("sh")
                .args(["-ec", &script])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        drop(UnixListener::bind(folder.path().join("share/socket")).unwrap());
        let open = |path| Descriptor::new(File::open(folder.path().join(path)).unwrap());
        let tree = SharedTree::new(ShareConfig {
            folders: folders.iter().map(|(name, path)| (name.into(), open(path))).collect(),
            hidden: hidden.iter().map(Into::into).collect(),
            shown: shown.iter().map(Into::into).collect(),
            is_for_root: false,
            is_system: false,
        });
        Self { server: FileServer::new(tree.unwrap()), folder }
    }

    fn send(&mut self, operation: u32, node: u64, body: &[u8]) -> Vec<u8> {
        let header =
            [&[0; 4][..], &operation.to_le_bytes(), &[7; 8], &node.to_le_bytes(), &[0; 16]];
        self.server.answer(&[&header.concat(), body].concat()).to_vec()
    }

    fn ask(&mut self, operation: u32, node: u64, body: &[u8]) -> Result<Vec<u8>, i32> {
        let reply = self.send(operation, node, body);
        assert_eq!(
            (long(&reply, 0) & 0xffff_ffff, &reply[8..16]),
            (reply.len() as u64, &[7; 8][..])
        );
        match i32::from_le_bytes(*reply[4..].first_chunk().unwrap()) {
            0 => Ok(reply[16..].into()),
            error => Err(-error),
        }
    }

    /// Node 0 means that there is none.
    fn look_up(&mut self, node: u64, name: &str) -> Result<u64, i32> {
        self.ask(LOOKUP, node, format!("{name}\0").as_bytes()).map(|entry| long(&entry, 0))
    }

    fn find(&mut self, path: &str) -> u64 {
        path.split('/').fold(ROOT, |node, name| self.look_up(node, name).unwrap())
    }

    /// A few at a time.
    fn list(&mut self, operation: u32, node: u64) -> Vec<String> {
        let (mut names, mut offset) = (Vec::new(), 0);
        while let page @ [_, ..] = &*self.ask(operation, node, &range(offset, 330)).unwrap() {
            let mut rest = page;
            while let Some(entry @ [_, ..]) =
                rest.get(if operation == READDIRPLUS { 128.. } else { 0.. })
            {
                let end = 24 + usize::from(entry[16]);
                names.push(String::from_utf8(entry[24..end].into()).unwrap());
                (offset, rest) = (long(entry, 8), &entry[end.next_multiple_of(8)..]);
            }
        }
        names
    }
}

#[test]
fn several_folders_appear_side_by_side_with_nothing_else_of_their_parent() {
    let mut guest = Guest::sharing(&[("z", "share"), ("a", "outside")], &["z/keys", "z/hidden"]);
    for operation in [READDIR, READDIRPLUS] {
        assert_eq!(guest.list(operation, ROOT), [".", "..", "a", "z"]);
    }
    let [first, second] = ["a", "z"].map(|name| guest.find(name));
    assert_eq!(guest.list(READDIR, first), [".", "..", "numbers"]);
    assert_eq!(guest.list(READDIR, second), [".", "..", "link", "out", "sub"]);
    for (path, start) in [("a/numbers", SECRET), ("z/sub/numbers", "1\n2\n3\n")] {
        let node = guest.find(path);
        assert_eq!(guest.ask(READ, node, &range(0, 6)).unwrap(), start.as_bytes());
    }
    for name in ["share", "sub", "z/sub", ".."] {
        assert!(!matches!(guest.look_up(ROOT, name), Ok(1..)), "{name}");
    }
    assert!(guest.ask(READ, ROOT, &range(0, 6)).is_err());
    // `find` takes a folder with its parent's inode for a loop.
    let inodes =
        [ROOT, first, second].map(|node| long(&guest.ask(GETATTR, node, &[]).unwrap(), 16));
    assert!(inodes[0] != inodes[1] && inodes[0] != inodes[2]);
}

#[test]
fn a_file_that_cannot_be_examined_is_listed_and_its_lookup_says_why() {
    let mut guest = Guest::new();
    let (sub, path) = (guest.find("sub"), guest.folder.path().join("share/sub"));
    let set_mode = |mode| fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o444);
    let seen = std::thread::scope(|scope| {
        let look = || {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            ([READDIR, READDIRPLUS].map(|it| guest.list(it, sub)), guest.look_up(sub, "numbers"))
        };
        scope.spawn(look).join().unwrap()
    });
    set_mode(0o755);
    assert_eq!(seen.0, [[".", "..", "numbers"]; 2]);
    assert_eq!(seen.1, Err(libc::EACCES));
}

#[test]
fn any_range_of_a_file_is_read_exactly_and_no_access_time_changes() {
    let mut guest = Guest::new();
    let node = guest.find("sub/numbers");
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    for (offset, size) in
        [(0, 4096), (1, 1), (4090, 262_144), (588_000, 9000), (588_895, 10), (1 << 40, 10), (5, 0)]
    {
        let expected: Vec<_> = numbers.bytes().skip(offset).take(size as usize).collect();
        assert_eq!(guest.ask(READ, node, &range(offset as u64, size)), Ok(expected));
    }
    assert_eq!(long(&guest.ask(GETATTR, node, &[]).unwrap(), 24), numbers.len() as u64);
    for path in ["share/sub", "share/sub/numbers"] {
        assert!(fs::metadata(guest.folder.path().join(path)).unwrap().atime() < 1_000_000_000);
    }
}

#[test]
fn sockets_pipes_and_what_is_hidden_are_neither_listed_nor_found() {
    let mut guest = Guest::new();
    for operation in [READDIR, READDIRPLUS] {
        assert_eq!(guest.list(operation, ROOT), [".", "..", "link", "out", "sub"]);
    }
    assert_eq!(
        ["socket", "pipe", "keys", "hidden", "twin", "none"].map(|name| guest.find(name)),
        [0; 6]
    );
}

#[test]
fn a_hidden_folder_with_an_exception_holds_nothing_else_even_what_comes_later() {
    let hidden = ["share", "share/sub/numbers"];
    let mut guest = Guest::excepting(&[("", "")], &hidden, &["share/sub"]);
    for new in ["share/later", "share/sub/later"] {
        fs::write(guest.folder.path().join(new), "").unwrap();
    }
    let [share, sub] = ["share", "share/sub"].map(|path| guest.find(path));
    assert_eq!(guest.list(READDIRPLUS, share), [".", "..", "sub"]);
    assert_eq!(guest.list(READDIR, sub), [".", "..", "later"]);
    assert_eq!(["share/later", "share/keys", "share/sub/numbers"].map(|it| guest.find(it)), [0; 3]);
}

#[test]
fn a_shown_file_deep_in_a_hidden_folder_brings_nothing_beside_it() {
    let shown = ["share/sub/numbers", "share/twin", "share/keys"];
    let mut guest = Guest::excepting(&[("", "")], &["share", "share/hidden", "share/keys"], &shown);
    fs::write(guest.folder.path().join("share/sub/beside"), "").unwrap();
    let [share, sub] = ["share", "share/sub"].map(|path| guest.find(path));
    assert_eq!(guest.list(READDIRPLUS, share), [".", "..", "sub"]);
    assert_eq!(guest.list(READDIRPLUS, sub), [".", "..", "numbers"]);
    assert_eq!(["share/sub/beside", "share/twin", "share/keys"].map(|it| guest.find(it)), [0; 3]);
}

#[test]
fn a_users_extended_attributes_are_read_and_a_files_holes_are_found() {
    let mut guest = Guest::new();
    let file = File::create(guest.folder.path().join("share/sparse")).unwrap();
    file.write_all_at(b"data", 1 << 20).unwrap();
    rustix::fs::fsetxattr(&file, "user.tag", b"red", rustix::fs::XattrFlags::empty()).unwrap();
    let node = guest.find("sparse");
    let mut ask = |operation, room: u8, name: &str| {
        guest.ask(operation, node, &[&[room, 0, 0, 0, 0, 0, 0, 0], name.as_bytes()].concat()).ok()
    };
    assert_eq!(ask(LISTXATTR, 99, "").unwrap(), b"user.tag\0");
    assert_eq!(ask(GETXATTR, 3, "user.tag\0").unwrap(), b"red");
    assert_eq!(long(&ask(GETXATTR, 0, "user.tag\0").unwrap(), 0), 3);
    assert_eq!([ask(GETXATTR, 2, "user.tag\0"), ask(GETXATTR, 9, "user.other\0")], [None, None]);
    let mut seek =
        |offset, whence| long(&guest.ask(LSEEK, node, &range(offset, whence)).unwrap(), 0);
    assert_eq!([seek(0, 3), seek(1 << 20, 4)], [1 << 20, (1 << 20) + 4]);
}

#[test]
fn a_listing_skips_nothing_when_the_host_removes_a_name_between_its_pages() {
    let mut guest = Guest::new();
    let first = guest.ask(READDIR, ROOT, &range(0, 3 * 32)).unwrap();
    assert!(first.ends_with(b"link\0\0\0\0"));
    fs::remove_file(guest.folder.path().join("share/link")).unwrap();
    let second = guest.ask(READDIR, ROOT, &range(long(&first, 2 * 32 + 8), 32)).unwrap();
    assert!(second.ends_with(b"out\0\0\0\0\0"));
    assert_eq!(guest.list(READDIR, ROOT), [".", "..", "out", "sub"]);
}

#[test]
fn no_name_and_no_link_leads_out() {
    let mut guest = Guest::new();
    assert_eq!(
        ["..", ".", "", "../outside", "/etc"].map(|name| guest.look_up(ROOT, name)),
        [Err(libc::EINVAL); 5]
    );
    let [to_folder, to_file] = ["out", "link"].map(|name| guest.find(name));
    assert_eq!(guest.ask(READLINK, to_folder, &[]), Ok(b"../outside".into()));
    assert_eq!(guest.look_up(to_folder, "numbers"), Err(libc::ENOTDIR));
    assert_eq!(guest.ask(READ, to_file, &range(0, 99)), Err(libc::ELOOP));
}

#[test]
fn a_folder_that_becomes_a_link_leads_nowhere() {
    let mut guest = Guest::new();
    let (node, share) = (guest.find("sub/numbers"), guest.folder.path().join("share"));
    fs::rename(share.join("sub"), share.join("moved")).unwrap();
    fs::rename(share.join("out"), share.join("sub")).unwrap();
    assert_eq!(guest.ask(READ, node, &range(0, 99)), Err(libc::ENOTDIR));
}

#[test]
fn a_new_file_shows_and_a_replaced_or_forgotten_one_is_stale() {
    let mut guest = Guest::new();
    let (old, sub) = (guest.find("sub/numbers"), guest.folder.path().join("share/sub"));
    fs::write(sub.join("new"), "new").unwrap();
    assert_ne!(guest.find("sub/new"), 0);
    fs::rename(sub.join("new"), sub.join("numbers")).unwrap();
    let new = guest.find("sub/numbers");
    assert_eq!(
        [old, new].map(|node| guest.ask(READ, node, &range(0, 99))),
        [Err(libc::ESTALE), Ok(b"new".into())]
    );
    assert_eq!(guest.send(FORGET, new, &1_u64.to_le_bytes()), []);
    assert_eq!(guest.ask(READ, new, &range(0, 99)), Err(libc::ESTALE));
}

#[test]
fn nothing_can_be_changed() {
    let mut guest = Guest::new();
    // Setting attributes, making a folder, removing, renaming, writing and creating.
    for operation in [4, 9, 10, 12, 16, 35] {
        assert_eq!(guest.ask(operation, ROOT, &[b'a'; 100]), Err(libc::EROFS));
    }
}

fn hostile_request() -> impl Strategy<Value = (u32, u64, Vec<u8>)> {
    let names =
        ["sub", "numbers", "out", "link", "..", "keys", "key", "twin", "../outside", "out/numbers"];
    let body = prop_oneof![
        prop::sample::select(names.to_vec()).prop_map(|name| format!("{name}\0").into_bytes()),
        (
            prop_oneof![0..3_u64, any::<u64>(), Just(u64::MAX / 2)],
            prop_oneof![0..9000_u32, any::<u32>()]
        )
            .prop_map(|(offset, size)| range(offset, size)),
        prop::collection::vec(prop_oneof![0..3_u8, any::<u8>()], 0..80),
    ];
    (prop_oneof![Just(LOOKUP), Just(READ), Just(READDIRPLUS), 0..54_u32], 0..9_u64, body)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn hostile_requests_get_nothing_from_outside_and_leave_it_working(requests in prop::collection::vec(hostile_request(), 1..400)) {
        let mut guest = Guest::new();
        for (operation, node, body) in requests {
            prop_assert!(guest.server.answer(&body[..body.len().min(39)]).is_empty());
            prop_assert!(!guest.send(operation, node, &body).windows(SECRET.len()).any(|it| it == SECRET.as_bytes()));
        }
        let node = guest.find("sub/numbers");
        prop_assert_eq!(guest.ask(READ, node, &range(0, 4)), Ok(b"1\n2\n".into()));
    }
}

#[test]
fn hard_links_share_a_number_that_lasts_and_that_outlives_the_first_link() {
    let mut guest = Guest::new();
    let share = guest.folder.path().join("share");
    fs::hard_link(share.join("sub/numbers"), share.join("other")).unwrap();
    let number = guest.find("other");
    guest.send(FORGET, number, &1_u64.to_le_bytes());
    assert_eq!([guest.find("other"), guest.find("sub/numbers")], [number; 2]);
    fs::rename(share.join("other"), share.join("moved")).unwrap();
    assert_eq!(guest.ask(READ, number, &range(0, 4)).unwrap(), b"1\n2\n");
}
