//! A link's requests and the bytes that it has yet to write.

use std::collections::BTreeMap;
use std::{io, sync::Arc, task::Poll};

use foldhash::HashMap;
use strandlog_model::sync::lock;
use strandlog_model::{Error, Result};
use strandlog_wire::Frame;
use strandlog_wire::call::{Request, put_call};
use tokio::time::Instant;

use super::socket::Output;
use super::{End, Flow, LinkRef, Listener};

/// What a request is, as far as the end of its connection is concerned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A read or a consumer.
    Stream,
    /// The verdicts of groups.
    Wait,
    /// A call that can be made again.
    Call,
    /// Acks, or a call that cannot: without its answer, its outcome is unknown.
    Stake,
}

/// A request that waits for a connection.
pub(super) struct Unsent {
    pub request: Request,
    pub purpose: Purpose,
    pub deadline: Option<Instant>,
    pub listener: Box<dyn Listener>,
}

struct Open {
    purpose: Purpose,
    listener: Box<dyn Listener>,
}

/// Ids are never used again, so one from a lost connection names nothing on the next.
#[derive(Default)]
pub(super) struct State {
    socket: Option<Arc<Output>>,
    /// Whole frames, of which `written` bytes have gone.
    pub out: Vec<u8>,
    written: usize,
    last_id: u64,
    unsent: BTreeMap<u64, Unsent>,
    open: HashMap<u64, Open>,
    streams: usize,
}

impl State {
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn streams(&self) -> usize {
        self.streams
    }

    pub fn is_open(&self, id: u64) -> bool {
        self.open.contains_key(&id)
    }

    pub fn purpose(&self, id: u64) -> Option<Purpose> {
        self.open.get(&id).map(|open| open.purpose)
    }

    pub fn has_stakes(&self) -> bool {
        self.open.values().any(|open| open.purpose == Purpose::Stake)
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn submit(&mut self, id: u64, unsent: Unsent) {
        self.streams += usize::from(unsent.purpose == Purpose::Stream);
        if self.socket.is_some() {
            self.send(id, unsent);
        } else {
            self.unsent.insert(id, unsent);
        }
    }

    fn send(&mut self, id: u64, Unsent { request, purpose, listener, .. }: Unsent) {
        put_call(&mut self.out, id, &request);
        self.open.insert(id, Open { purpose, listener });
    }

    /// Gives the id for a frame whose answer goes to `listener`.
    pub fn expect_answer(&mut self, listener: Box<dyn Listener>) -> u64 {
        let id = self.new_id();
        self.open.insert(id, Open { purpose: Purpose::Stake, listener });
        id
    }

    /// Has the verdicts with `id` go to `listener`.
    pub fn listen(&mut self, id: u64, listener: Box<dyn Listener>) {
        self.open.insert(id, Open { purpose: Purpose::Wait, listener });
    }

    /// Whether the request is open, or waits for a connection.
    pub fn knows(&self, id: u64) -> bool {
        self.is_open(id) || self.unsent.contains_key(&id)
    }

    /// Drops a request, and tells whether the server knows of it.
    pub fn forget(&mut self, id: u64) -> bool {
        if let Some(unsent) = self.unsent.remove(&id) {
            self.streams -= usize::from(unsent.purpose == Purpose::Stream);
        }
        self.take(id).is_some()
    }

    fn take(&mut self, id: u64) -> Option<Box<dyn Listener>> {
        let open = self.open.remove(&id)?;
        self.streams -= usize::from(open.purpose == Purpose::Stream);
        Some(open.listener)
    }

    /// Hands `frame` to its listener. There is none if the request was cancelled.
    pub fn deliver(&mut self, frame: &Frame<'_>) -> Result<()> {
        if let Some(open) = self.open.get_mut(&frame.id)
            && let Flow::Done = open.listener.frame(frame)?
        {
            self.take(frame.id);
        }
        Ok(())
    }

    pub fn fail(&mut self, id: u64, error: Error) {
        if let Some(listener) = self.take(id) {
            listener.end(End::Failed(error));
        }
    }

    pub fn fail_unsent(&mut self, error: &Error, due: impl Fn(Option<Instant>) -> bool) {
        for (_, unsent) in self.unsent.extract_if(.., |_, unsent| due(unsent.deadline)) {
            self.streams -= usize::from(unsent.purpose == Purpose::Stream);
            unsent.listener.end(End::Failed(error.clone()));
        }
    }

    pub fn connect(&mut self, socket: Arc<Output>) {
        self.socket = Some(socket);
        for (id, unsent) in std::mem::take(&mut self.unsent) {
            self.send(id, unsent);
        }
    }

    pub fn disconnect(&mut self, error: &Error) {
        (self.socket, self.out, self.written) = (None, Vec::new(), 0);
        for (_, open) in self.open.drain() {
            self.streams -= usize::from(open.purpose == Purpose::Stream);
            open.listener.end(End::Lost(error.clone()));
        }
    }

    /// Writes as much as the socket takes, and tells whether that was everything.
    pub fn pump(&mut self, link: LinkRef<'_>) -> io::Result<bool> {
        let Some(socket) = &self.socket else { return Ok(false) };
        loop {
            if self.written == self.out.len() {
                // Batches are taken late: they grow meanwhile, and an ack waits behind few.
                self.out.clear();
                self.written = 0;
                lock(&link.hub.pipeline).write(link.shard, &mut self.out);
                if self.out.is_empty() {
                    return Ok(socket.try_flush()?.is_ready());
                }
            }
            match socket.try_write(&self.out[self.written..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(len) => self.written += len,
                Poll::Pending => return Ok(false),
            }
        }
    }
}
