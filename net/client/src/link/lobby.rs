//! A connection to a node itself, which needs none of its shards. It is never made again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;
use std::{fmt, io};

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use strandlog_model::cluster::ClusterStatus;
use strandlog_model::{Error, Result};
use strandlog_wire::call::{PEER_FILE_BYTES, Request, parse_reply, put_call};
use strandlog_wire::message::{Failed, Reply};
use strandlog_wire::{Frame, Kind, MAX_CONTROL_BODY};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval};

use super::socket::Output;
use super::{Connection, runtime_gone};
use crate::hub::broken;

/// The calls that a server allows, less one for the ping.
const CALLS: usize = 255;
const PING: u64 = u64::MAX;
/// More than a frame needs beside its request and its file.
const FRAME_SLACK: usize = 64;
const READ_BYTES: usize = 16 << 10;

/// A connection to one node, for the calls that concern no shard. Clones share it.
///
/// Any number of calls may be made at once. None is ever sent twice: once the connection is
/// lost, all fail with `Unavailable`.
#[derive(Clone)]
pub struct Lobby {
    orders: mpsc::UnboundedSender<Order>,
    shared: Arc<Shared>,
}

struct Shared {
    address: String,
    /// They bound the orders.
    places: Arc<Semaphore>,
    last_id: AtomicU64,
    end: OnceLock<Error>,
}

struct Order {
    id: u64,
    frame: Vec<u8>,
    caller: Caller,
}

struct Caller {
    reply: oneshot::Sender<Result<Vec<u8>>>,
    /// Held until the answer comes: the server still counts a call that its caller gave up.
    _place: OwnedSemaphorePermit,
}

impl Lobby {
    pub(crate) fn start(connection: Connection, silence_timeout: Duration) -> Self {
        let (orders, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            address: connection.address.clone(),
            places: Arc::new(Semaphore::new(CALLS)),
            last_id: AtomicU64::new(1),
            end: OnceLock::new(),
        });
        let (own, mut clerk) = (shared.clone(), Clerk { queue, callers: HashMap::default() });
        tokio::spawn(async move {
            // The callers look for this once the clerk has gone.
            if let Err(error) = clerk.serve(connection, silence_timeout).await {
                _ = own.end.set(error);
            }
        });
        Self { orders, shared }
    }

    /// Makes one call, and gives its reply.
    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let place = self.shared.places.clone().acquire_owned().await;
        let place = place.map_err(|_| runtime_gone())?;
        let id = self.shared.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (frame, (reply, answer)) = (encode(id, &request)?, oneshot::channel());
        _ = self.orders.send(Order { id, frame, caller: Caller { reply, _place: place } });
        let ended = |_| self.shared.end.get().cloned().unwrap_or_else(runtime_gone);
        parse_reply(&answer.await.map_err(ended)??)
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.shared.end.get().is_some() || self.orders.is_closed()
    }

    /// The nodes and their shards, as this node knows them. A lone server describes itself.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        self.call(Request::ClusterStatus {}).await
    }

    /// Returns once other nodes have all shards of `node`, which takes none until it is resumed.
    pub async fn drain(&self, node: &str) -> Result<()> {
        self.call(Request::DrainNode { node: node.to_owned(), drain: true }).await
    }

    /// Lets a drained `node` take shards again.
    pub async fn resume(&self, node: &str) -> Result<()> {
        self.call(Request::DrainNode { node: node.to_owned(), drain: false }).await
    }
}

impl fmt::Debug for Lobby {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lobby").field("address", &self.shared.address).finish_non_exhaustive()
    }
}

/// Checks the sizes here, since a frame that is too large would end everybody's calls.
fn encode(id: u64, request: &Request) -> Result<Vec<u8>> {
    let (file, mut frame) = (request.file().map_or(0, |file| file.len()), Vec::new());
    if file <= PEER_FILE_BYTES {
        put_call(&mut frame, id, request);
        if frame.len() - file <= MAX_CONTROL_BODY - FRAME_SLACK {
            return Ok(frame);
        }
    }
    Err(Error::bad_input(format!(
        "a request may have {MAX_CONTROL_BODY} bytes, and a file of {PEER_FILE_BYTES}"
    )))
}

/// The task that writes the calls and hands out the answers.
struct Clerk {
    queue: mpsc::UnboundedReceiver<Order>,
    callers: HashMap<u64, Caller>,
}

impl Clerk {
    /// Serves until the last handle is gone, or until it has been silent for `limit`.
    async fn serve(&mut self, connection: Connection, limit: Duration) -> Result<()> {
        let Connection { address, mut input, output, mut inbox, .. } = connection;
        let lost = |cause: &dyn fmt::Display| {
            Error::unavailable(format!("lost the connection to {address}: {cause}"))
        };
        let mut ticks = interval(limit / 3);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut out, mut written, mut silent_ticks, mut pinged) = (Vec::new(), 0, 0, false);
        loop {
            let is_written = write(&output, &out, &mut written).map_err(|error| lost(&error))?;
            if is_written {
                (out, written) = (Vec::new(), 0);
            }
            tokio::select! {
                biased;
                read = input.read(inbox.space(READ_BYTES)) => {
                    match read.map_err(|error| lost(&error))? {
                        0 => return Err(lost(&"the server closed it")),
                        len => inbox.filled(len),
                    }
                    silent_ticks = 0;
                    while let Some(frame) = inbox.next_frame().map_err(|it| it.at(&address))? {
                        pinged &= frame.id != PING;
                        self.hand_out(&frame).map_err(|error| error.at(&address))?;
                    }
                }
                ready = output.writable(), if !is_written => {
                    ready.map_err(|error| lost(&error))?;
                    silent_ticks = 0;
                }
                _ = ticks.tick() => {
                    if silent_ticks >= 3 {
                        return Err(lost(&format_args!("it was silent for {limit:?}")));
                    }
                    if silent_ticks > 0 && !std::mem::replace(&mut pinged, true) {
                        put_call(&mut out, PING, &Request::Ping {});
                    }
                    inbox.shrink(2 * READ_BYTES);
                    silent_ticks += 1;
                }
                order = self.queue.recv(), if is_written => {
                    let Some(Order { id, frame, caller }) = order else { return Ok(()) };
                    if !caller.reply.is_closed() {
                        self.callers.insert(id, caller);
                        out = frame;
                    }
                }
            }
        }
    }

    fn hand_out(&mut self, frame: &Frame<'_>) -> Result<()> {
        let answer = match frame.kind {
            Kind::Reply => Ok(frame.open::<Reply>()?.json.to_vec()),
            Kind::Failed if frame.id == 0 => return Err(frame.open::<Failed>()?.error()),
            Kind::Failed => Err(frame.open::<Failed>()?.error()),
            kind => return Err(broken(format!("the server answered a call with {kind:?}"))),
        };
        if let Some(caller) = self.callers.remove(&frame.id) {
            _ = caller.reply.send(answer);
        }
        Ok(())
    }
}

/// Writes as much of `out` as the socket takes, and tells whether that was everything.
fn write(output: &Output, out: &[u8], written: &mut usize) -> io::Result<bool> {
    while *written < out.len() {
        match output.try_write(&out[*written..])? {
            Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
            Poll::Ready(len) => *written += len,
            Poll::Pending => return Ok(false),
        }
    }
    Ok(output.try_flush()?.is_ready())
}
