//! The window in which the user chooses a file to send. Its process gets nothing from the guest, so the warden can
//! believe its answer. The warden lists each folder for it.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use lacuna_protocol::desktop::{PointerButton, PointerEvent};
use lacuna_protocol::folders::FolderListing;
use lacuna_protocol::{DesktopCommand, ProcessEvent};
use lacuna_sandbox::desktop::PendingSandbox;

use super::dialog::{ChooserDialog, ChooserStep};
use super::mouse::Mouse;
use super::renderer;
use crate::canvas::Canvas;
use crate::display::{
    self, DisplayEvent, DisplayHandler, DisplayWindow, Flow, HostScreen, KeyInput,
};
use crate::warden::WardenConnection;

pub fn show(
    listing: FolderListing,
    sandbox: PendingSandbox,
    warden: &Arc<WardenConnection>,
) -> Result<()> {
    let display = display::connect()?;
    sandbox.complete()?;
    let (send, listener) = (display.sender(), warden.clone());
    std::thread::spawn(move || {
        listener.wait(|command| {
            if let DesktopCommand::ShowFolder(listing) = command {
                send(listing.unpack().ok());
            }
        });
        send(None);
    });
    let dialog = ChooserDialog::new(listing);
    display.run(&mut ChooserWindow { warden, dialog, mouse: Mouse::default(), view: None })
}

struct ChooserWindow<'a> {
    warden: &'a WardenConnection,
    dialog: ChooserDialog,
    mouse: Mouse,
    view: Option<(Box<dyn Canvas>, Rc<dyn DisplayWindow>)>,
}

impl ChooserWindow<'_> {
    fn take_step(&self, step: Option<ChooserStep>) -> Result<Flow> {
        let (event, flow) = match step {
            None => return Ok(Flow::Continue),
            Some(ChooserStep::Cancel) => return Ok(Flow::End),
            Some(ChooserStep::List(folder)) => {
                (ProcessEvent::ListFolder(folder.into()), Flow::Continue)
            }
            Some(ChooserStep::Send(path)) => (ProcessEvent::FileChosen(path.into()), Flow::End),
        };
        self.warden.link.send(&event)?;
        Ok(flow)
    }
}

/// A message is the next folder, and `None` closes the window.
impl DisplayHandler<Option<FolderListing>> for ChooserWindow<'_> {
    fn start(&mut self, screen: &dyn HostScreen) -> Result<Flow> {
        let window = screen.open(ChooserDialog::TITLE, ChooserDialog::SIZE, None)?;
        self.view = Some((renderer::open(window.clone())?, window));
        self.dialog.restart_delay();
        Ok(Flow::Continue)
    }

    fn message(&mut self, _: &dyn HostScreen, listing: Option<FolderListing>) -> Result<Flow> {
        let Some(listing) = listing else { return Ok(Flow::End) };
        self.dialog.show(listing);
        self.view.iter().for_each(|(_, window)| window.request_redraw());
        Ok(Flow::Continue)
    }

    fn event(&mut self, event: DisplayEvent) -> Result<Flow> {
        let (Some((canvas, window)), mut step) = (&mut self.view, None) else {
            return Ok(Flow::Continue);
        };
        match event {
            DisplayEvent::CloseRequested | DisplayEvent::Destroyed => return Ok(Flow::End),
            DisplayEvent::Redraw => {
                canvas.resize(window.size());
                canvas.set_overlay(Some(self.dialog.paint(window.scale(), window.size())?));
                canvas.draw().map(drop).or_else(|cause| canvas.recover(cause))?;
                return Ok(Flow::Continue);
            }
            DisplayEvent::PointerMoved(position) => {
                self.mouse.position = position;
                return Ok(Flow::Continue);
            }
            DisplayEvent::Focus(true) => self.dialog.restart_delay(),
            DisplayEvent::Scroll(notches) => {
                if let Some(PointerEvent::Scroll { up, .. }) = self.mouse.scroll(notches) {
                    self.dialog.scroll(up);
                }
            }
            DisplayEvent::Key(KeyInput { code, pressed: true, is_synthetic: false, text }) => {
                step = self.dialog.key(code, text)
            }
            DisplayEvent::Button { button: PointerButton::Left, pressed: true } => {
                step = self.dialog.click(self.mouse.position, canvas.size())
            }
            _ => {}
        }
        window.request_redraw();
        self.take_step(step)
    }

    fn stop(&mut self, _: Option<&Result<()>>) {
        self.view = None;
    }
}
