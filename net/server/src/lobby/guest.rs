//! One connection to the lobby: its frames in, and its answers out.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::rc::Rc;

use futures_lite::future::{or, zip};
use glommio::timer::sleep;
use serde::Serialize;
use strandlog_engine::host::Runtime;
use strandlog_engine::signal::Signal;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::message::{Call, Upload};
use strandlog_wire::{FRAME_HEADER, Frame, Inbox, Kind, MAX_BODY, call};

use super::calls::Standing;
use crate::accept::{Admitted, Permit};
use crate::connection::{GREETING, Socket, broken, check_first, no_hello};
use crate::core::Core;

/// The calls that a client may have under way, and the answers that may wait for its socket.
/// Its next frames wait there too. A peer's calls are bounded by their services.
const CALLS: usize = 16;
const ANSWER_BYTES: usize = 16 << 10;
const PEER_ANSWER_BYTES: usize = 4 << 20;
/// The least room for one read of the socket, and the most.
const RECEIVE_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=256 << 10;

pub(super) struct Guest {
    pub core: Rc<Core>,
    pub number: u64,
    pub socket: Socket,
    _permit: Permit,
    /// There once it has said hello.
    pub standing: OnceCell<Standing>,
    pub calls: Cell<usize>,
    frames: RefCell<Vec<u8>>,
    is_closed: Cell<bool>,
    changed: Signal,
}

impl Guest {
    pub fn new(core: Rc<Core>, number: u64, Admitted(socket, origin, _permit): Admitted) -> Self {
        let (socket, (standing, calls, frames, is_closed, changed)) =
            (Socket::new(socket, origin), Default::default());
        Self { core, number, socket, _permit, standing, calls, frames, is_closed, changed }
    }

    pub async fn run(self: Rc<Self>) {
        let read = async {
            let broken = or(self.until_closed(), self.read_frames()).await.err();
            self.close(broken);
        };
        let write = async {
            let written = self.write_frames().await;
            self.close(None);
            written
        };
        let ((), written) = zip(read, write).await;
        self.socket.finish(written.is_ok(), &*self.core.runtime).await;
    }

    /// Answers nothing more. The client is told `why`.
    pub fn close(&self, why: Option<Error>) {
        why.inspect(|why| self.fail(0, why));
        self.is_closed.set(true);
        self.core.lobby.unlist(self.number);
        self.changed.notify();
    }

    pub async fn until_closed(&self) -> Result<()> {
        self.changed.until(|| self.is_closed.get()).await;
        Ok(())
    }

    pub fn is_peer(&self) -> bool {
        matches!(self.standing.get(), Some(Standing::Peer))
    }

    pub fn reply(&self, id: u64, reply: &impl Serialize) {
        self.send(|out| {
            let start = out.len();
            call::put_reply(out, id, reply);
            if out.len() - start > FRAME_HEADER + MAX_BODY {
                out.truncate(start);
                let message = format!("the reply has over {MAX_BODY} bytes, the limit");
                call::put_failed(out, id, 0, &Error::new(ErrorKind::Limit, message));
            }
        });
    }

    pub fn fail(&self, id: u64, error: &Error) {
        self.send(|out| call::put_failed(out, id, 0, error));
    }

    fn send(&self, put: impl FnOnce(&mut Vec<u8>)) {
        if !self.is_closed.get() {
            put(&mut self.frames.borrow_mut());
            self.changed.notify();
        }
    }

    fn takes_requests(&self) -> bool {
        let waiting = self.frames.borrow().len();
        match self.is_peer() {
            true => waiting < PEER_ANSWER_BYTES,
            false => waiting < ANSWER_BYTES && self.calls.get() < CALLS,
        }
    }

    async fn read_frames(self: &Rc<Self>) -> Result<()> {
        let (mut inbox, mut greeting) = (Inbox::new(), Box::pin(sleep(GREETING)));
        loop {
            let announced = inbox.announced()?;
            announced.map_or(Ok(()), |(kind, size)| self.check_frame(kind, size))?;
            if let Some(frame) = inbox.next_frame()? {
                self.changed.until(|| self.takes_requests()).await;
                self.dispatch(frame)?;
                if self.is_peer() {
                    inbox.allow_peer_uploads();
                }
                self.core.runtime.pause().await;
                continue;
            }
            let (least, most) = RECEIVE_BYTES.into_inner();
            if announced.is_none() {
                inbox.shrink(2 * least);
            }
            let room = announced.map_or(0, |(_, size)| size).clamp(least, most);
            let late = async {
                match self.standing.get() {
                    Some(_) => std::future::pending().await,
                    None => greeting.as_mut().await,
                }
                Err(no_hello())
            };
            match or(late, async { Ok(self.socket.read(inbox.space(room)).await) }).await? {
                Ok(0) | Err(_) => return Ok(()),
                Ok(len) => inbox.filled(len),
            }
        }
    }

    /// Checks a frame as soon as its header has come.
    fn check_frame(&self, kind: Kind, size: usize) -> Result<()> {
        match (self.standing.get(), kind) {
            (None, _) => check_first(kind, size),
            (Some(_), Kind::Call) | (Some(Standing::Peer), Kind::Upload) => Ok(()),
            _ => Err(broken(format!("a node's lobby takes no frame of the kind {kind:?}"))),
        }
    }

    fn dispatch(self: &Rc<Self>, frame: Frame<'_>) -> Result<()> {
        let request = match frame.kind {
            Kind::Upload => frame.open::<Upload>().map(|it| call::parse_upload(&it.json, &it.file)),
            _ => frame.open::<Call>().map(|it| call::parse_request(&it.json)),
        };
        self.call(frame.id, request?)
    }

    async fn write_frames(&self) -> io::Result<()> {
        loop {
            self.changed.until(|| !self.frames.borrow().is_empty() || self.is_closed.get()).await;
            let frames = self.frames.take();
            if frames.is_empty() {
                return Ok(());
            }
            self.socket.write_all(&frames).await?;
            self.changed.notify();
        }
    }
}
