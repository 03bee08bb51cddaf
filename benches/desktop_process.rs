//! The real desktop process, with a benchmark in the warden's place.

use std::path::Path;
use std::process::Child;

use lacuna_erase::PrivateMemory;
use lacuna_lab::release_folder;
use lacuna_protocol::{
    Descriptor, DesktopCommand, DesktopNeeds, DesktopStream, DisplayServer, Link, MemoryProvider,
    ProcessEvent, SessionMemory, SoundStreams, WindowConfig,
};
use lacuna_sandbox::desktop::connector;

pub struct DesktopProcess {
    child: Child,
    link: Link<DesktopCommand, ProcessEvent>,
}

impl DesktopProcess {
    /// It may connect to the sound server of `folder`. A window is X11's.
    pub fn start(
        folder: &Path,
        environment: &[(&str, &str)],
        stream: DesktopStream,
        window: Option<WindowConfig>,
        sound: Option<SoundStreams>,
    ) -> Self {
        let (link, socket) = Link::pair().unwrap();
        let mut command = lacuna_lab::apart(folder, release_folder().join("lacuna-desktop"));
        command.envs(environment.iter().copied()).env("MESA_SHADER_CACHE_DISABLE", "true");
        let child = command.arg(lacuna_protocol::VERSION).stdin(socket).spawn().unwrap();
        let (connector, serve) = connector::create(vec![folder.join("server")]).unwrap();
        std::thread::spawn(serve);
        let display = window.as_ref().map(|_| DisplayServer::X11);
        let needs = DesktopNeeds { display, sound: sound.is_some() };
        link.send(&DesktopCommand::Confine(needs, connector)).unwrap();
        let memory = SessionMemory {
            file: Descriptor::copy_of(PrivateMemory::create().unwrap()).unwrap(),
            provider: MemoryProvider::Memfd { pinning: None, secret_memory: false },
        };
        link.send(&DesktopCommand::Serve { memory, stream, window, sound }).unwrap();
        Self { child, link }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn finish(mut self) {
        self.link.close();
        assert!(self.child.wait().unwrap().success());
    }
}
