//! The connection to one shard, which outlives its sockets.
//!
//! Whoever has something to say writes it to the socket on the spot. A driver
//! task reads, finishes blocked writes, and reconnects while anybody waits.

mod call;
mod dial;
mod driver;
mod greet;
mod lobby;
mod map;
mod search;
mod session;
mod socket;
mod state;
mod trust;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result, ShardId};
use strandlog_wire::call::Request;
use strandlog_wire::message::{Cancel, Credit};
use strandlog_wire::{Frame, Message, encode};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

pub(crate) use dial::Dialer;
pub(crate) use greet::Connection;
pub use lobby::Lobby;
use state::{Purpose, State, Unsent};

use crate::hub::Hub;

/// The reads and consumers that a server allows on one connection.
const STREAMS: usize = 16_384;
/// The calls that it allows, less one for the driver's ping.
const CALLS: usize = 63;

/// Takes the frames that answer one request. It runs under its link's lock.
pub(crate) trait Listener: Send {
    /// Takes a frame other than `Failed`. An error ends the connection.
    fn frame(&mut self, frame: &Frame<'_>) -> Result<Flow>;

    /// Learns that no more frames will come.
    fn end(self: Box<Self>, end: End);
}

/// Whether a request expects more frames.
pub(crate) enum Flow {
    More,
    Done,
}

/// Why a request ended early.
#[derive(Clone, Debug)]
pub(crate) enum End {
    /// It was refused, or the server stayed out of reach. Asking again is no use.
    Failed(Error),
    /// Its connection was lost after it was sent.
    Lost(Error),
}

impl End {
    /// Whether a node that was giving its shard up has said that the request took no effect.
    pub fn is_orderly(&self) -> bool {
        let (Self::Failed(error) | Self::Lost(error)) = self;
        error.redirect().is_some_and(|redirect| redirect.is_orderly)
    }
}

pub(crate) struct Link {
    state: Mutex<State>,
    wake: Notify,
    calls: Arc<Semaphore>,
    started: AtomicBool,
    /// Its driver is gone, along with the runtime.
    stopped: AtomicBool,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            wake: Notify::new(),
            calls: Arc::new(Semaphore::new(CALLS)),
            started: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        }
    }
}

impl Link {
    pub fn wake(&self) {
        self.wake.notify_one();
    }
}

/// A link, with the hub that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct LinkRef<'a> {
    pub hub: &'a Arc<Hub>,
    pub shard: ShardId,
    pub link: &'a Link,
}

impl LinkRef<'_> {
    /// Starts the driver, unless it runs already.
    pub fn start(self, connection: Option<Connection>) {
        if !self.link.started.swap(true, Ordering::AcqRel) {
            driver::spawn(self.hub, self.shard, connection);
        }
    }

    /// Has the driver look for work.
    pub fn kick(self) {
        self.start(None);
        if self.link.stopped.load(Ordering::SeqCst) {
            self.give_up(&runtime_gone());
        }
        self.link.wake();
    }

    /// Writes what the pipeline has for this shard now, which saves a hop to the driver.
    pub fn write_appends(self) {
        self.write(|_| ());
    }

    /// Sends `request` as soon as there is a connection, and gives its id.
    ///
    /// It fails if none could be made by `deadline`.
    pub fn open(
        self,
        request: Request,
        deadline: Option<Instant>,
        listener: Box<dyn Listener>,
    ) -> u64 {
        self.write(|state| {
            let id = state.new_id();
            let purpose = call::purpose(&request);
            if purpose == Purpose::Stream && state.streams() >= STREAMS {
                let message = format!("a client may have {STREAMS} reads and consumers open");
                listener.end(End::Failed(Error::passing_limit(message)));
            } else {
                state.submit(id, Unsent { request, purpose, deadline, listener });
            }
            id
        })
    }

    /// Has `listener` hear a stream that the server has opened. Only the driver may call this.
    pub fn listen(self, id: u64, listener: Box<dyn Listener>) {
        lock(&self.link.state).listen(id, listener);
    }

    /// Keeps those of `ids` that have not ended.
    pub fn retain_open(self, ids: &mut Vec<u64>) {
        let state = lock(&self.link.state);
        ids.retain(|&id| state.knows(id));
    }

    /// Lets the read `stream` send more.
    pub fn grant(self, stream: u64, bytes: u32) {
        self.write(|state| {
            if state.is_open(stream) {
                encode(&mut state.out, stream, &Credit { bytes });
            }
        });
    }

    /// Sends a consumer's frames in order. Those with a listener are answered.
    pub fn settle(self, consumer: u64, frames: Vec<(impl Message, Option<Box<dyn Listener>>)>) {
        if frames.is_empty() {
            return;
        }
        self.write(|state| {
            for (settle, listener) in frames {
                match (state.is_open(consumer), listener) {
                    (true, listener) => {
                        let id = listener.map_or(0, |listener| state.expect_answer(listener));
                        encode(&mut state.out, id, &settle);
                    }
                    (false, Some(listener)) => listener
                        .end(End::Failed(Error::new(ErrorKind::Fenced, "the consumer has ended"))),
                    (false, None) => {}
                }
            }
        });
    }

    /// Ends a read, a consumer or a wait. Its listener hears nothing more.
    pub fn cancel(self, stream: u64) {
        self.write(|state| {
            if state.forget(stream) {
                encode(&mut state.out, stream, &Cancel {});
            }
        });
    }

    fn write<T>(self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.link.state);
        let result = change(&mut state);
        // The driver meets a socket's error again, and deals with it.
        let written = state.pump(self).unwrap_or(false);
        drop(state);
        if !written {
            self.kick();
        }
        result
    }

    /// Fails all that waits for a connection.
    fn give_up(self, error: &Error) {
        lock(&self.link.state).fail_unsent(error, |_| true);
        self.hub.change_pipeline(|pipeline| pipeline.give_up(self.shard, error));
    }
}

pub(crate) fn runtime_gone() -> Error {
    Error::new(ErrorKind::Failed, "the runtime that this client was connected in has shut down")
}
