//! virtio-fs and the file server. Nothing that is hidden or outside the share may come back.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::fs::File;
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use lacuna_devices::layout::FILES_SLOT;
use lacuna_devices::virtio::VirtioFs;
use lacuna_files::{FileServer, FileSystem, SharedTree};
use lacuna_fuzz::virtio::{Step, Word, abuse};
use lacuna_fuzz::{Payload, folder_with};
use lacuna_protocol::{Descriptor, ShareConfig};
use lacuna_test_driver::Guest;

const SECRET: &str = "for no guest";

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    folder_with(&format!(
        "mkdir -p share/d share/k o; cd share; seq 9999 >d/n; mkfifo p; ln -s ../o u; ln -s ../o/n l
        for file in ../o/n k/n h; do echo {SECRET} >$file; done; ln h t"
    ))
});

struct Watched(FileServer);

impl FileSystem for Watched {
    fn answer(&mut self, request: &[u8]) -> &[u8] {
        let answer = self.0.answer(request);
        assert!(memchr::memmem::find(answer, SECRET.as_bytes()).is_none());
        answer
    }
}

#[derive(Arbitrary, Debug)]
enum Body {
    Name(u8),
    Words([Word; 8]),
    Any(Payload),
}

impl Body {
    fn bytes(self) -> Vec<u8> {
        const NAMES: [&str; 10] = ["d", "k", "n", "p", "u", "l", "h", "t", "..", "../o/n"];
        match self {
            Self::Name(index) => format!("{}\0", NAMES[usize::from(index) % NAMES.len()]).into(),
            Self::Words(words) => words.map(|word| word.value().to_le_bytes()).concat(),
            Self::Any(payload) => payload.0,
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Input {
    /// Each has a node, and an operation unless it is a lookup.
    Requests(Vec<(u8, Option<u8>, Body)>),
    Rings(Vec<Step<()>>),
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let root = Descriptor::new(File::open(FOLDER.path().join("share")).unwrap());
    let folders = vec![("".into(), root)];
    let share = ShareConfig {
        folders,
        hidden: vec!["k".into(), "h".into()],
        shown: Vec::new(),
        is_for_root: false,
        is_system: false,
    };
    let mut server = Watched(FileServer::new(SharedTree::new(share).unwrap()));
    match input {
        Input::Requests(requests) => {
            for (node, operation, body) in requests {
                let (node, operation) = (node % 8, operation.map_or(1, |it| it % 64));
                let header = [0, operation, 0, 0, node, 0, 0, 0, 0, 0].map(|it| [it, 0, 0, 0]);
                server.answer(&[header.as_flattened(), &body.bytes()].concat());
            }
        }
        Input::Rings(steps) => {
            abuse(
                Guest::with_virtio(FILES_SLOT, VirtioFs::new(Box::new(server))),
                FILES_SLOT,
                steps,
            );
        }
    }
});
