//! One client's connection to one shard.
//!
//! A task reads its frames and another writes its answers. Whatever may have to
//! wait gets a task of its own, so that no request holds up the socket.

mod appends;
mod calls;
mod consumers;
mod credit;
mod extensions;
mod hello;
mod outbox;
mod parting;
mod reads;
mod snapshots;
mod socket;
mod tenants;
mod unfinished;
mod waits;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_engine::signal::{Gate, Signal};
use strandlog_engine::{Consumer, Leaving, Shard};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::message::{
    Acks, Append, AppendAndWait, Call, Cancel, Credit, Relayed, Settle, Snapshot, Upload, Want,
};
use strandlog_wire::{Frame, Inbox, Kind};

use self::hello::Standing;
pub(crate) use self::hello::{check_first, check_quota, no_hello, not_hello, second_hello};
pub(crate) use self::socket::Socket;
pub(crate) use self::unfinished::Unfinished;
use self::{appends::Queue, credit::Window, outbox::Outbox, reads::Flow, waits::Watch};
use crate::accept::{Admitted, Permit};
use crate::seat::Seat;
use crate::tasks;
use crate::tenant::Share;

/// How long a new connection has to say hello.
pub(crate) const GREETING: Duration = Duration::from_secs(10);
/// How long a closing connection has to take its last answers.
pub(crate) const LINGER: Duration = Duration::from_millis(500);
/// Connections to one shard.
const CONNECTIONS: usize = 8192;
/// Reads and consumers on one connection.
const STREAMS: usize = 16_384;
/// Those among them that may be making a frame at once.
const PRODUCING: usize = 8;
/// The receive buffer starts small, and doubles up to this while reads fill it.
const RECEIVE_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=1 << 20;
/// With more connections to a shard, only those that hold credit from its pool keep a larger one.
const CROWD: usize = 128;

enum Stream {
    Read(Rc<Flow>),
    Consumer(Rc<Consumer>),
}

pub(crate) struct Connection {
    seat: Rc<Seat>,
    number: u64,
    socket: Socket,
    _permit: Permit,
    /// There once it has said hello.
    standing: OnceCell<Standing>,
    /// It has asked for its own token to be revoked, and takes no more requests.
    is_resigning: Cell<bool>,
    closed: Cell<bool>,
    /// It sends nothing more but its farewell.
    is_cut: Cell<bool>,
    outbox: Outbox,
    window: Window,
    appends: Queue,
    streams: RefCell<HashMap<u64, Stream>>,
    /// The appends that wait for groups. The shard limits them.
    waits: RefCell<HashMap<u64, Rc<Watch>>>,
    producing: Gate,
    /// Calls and commits that have a task of their own.
    calls: Cell<usize>,
    /// Fires when it closes, when its outbox shrinks, and when a call ends.
    changed: Signal,
}

pub(crate) fn start(seat: Rc<Seat>, Admitted(socket, tunnel, permit): Admitted) {
    let number = seat.accepted.replace(seat.accepted.get() + 1);
    let connection = Rc::new(Connection {
        number,
        socket: Socket::new(socket, tunnel),
        _permit: permit,
        standing: OnceCell::new(),
        is_resigning: Cell::default(),
        closed: Cell::default(),
        is_cut: Cell::default(),
        outbox: Outbox::default(),
        window: Window::default(),
        appends: Queue::default(),
        streams: RefCell::default(),
        waits: RefCell::default(),
        producing: Gate::new(PRODUCING),
        calls: Cell::default(),
        changed: Signal::default(),
        seat: seat.clone(),
    });
    seat.connections.borrow_mut().insert(number, Rc::downgrade(&connection));
    connection.arrive();
    let farewell = seat.farewell.borrow().clone();
    if farewell.is_some() {
        connection.close(farewell);
    } else if seat.connections.borrow().len() > CONNECTIONS {
        let message = format!("this shard has {CONNECTIONS} connections, its limit; close some");
        connection.close(Some(Error::passing_limit(message)));
    }
    let write = connection.in_turn(async |connection| connection.write_answers().await);
    tasks::spawn(seat.tether.as_ref().map(|tether| &tether.answers), write);
    connection.spawn(async |connection| {
        let broken = connection.read_frames().await.err();
        connection.close(broken);
    });
}

pub(crate) fn broken(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message)
}

fn misdirected(kind: Kind) -> Error {
    broken(format!("only a server sends a frame of the kind {kind:?}"))
}

impl Connection {
    fn shard(&self) -> &Rc<Shard> {
        &self.seat.shard
    }

    fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(Rc<Self>) + 'static) {
        self.seat.spawn(self.in_turn(task));
    }

    /// `task`, with its steps out of its tenant's share.
    fn in_turn<F: AsyncFnOnce(Rc<Self>)>(
        self: &Rc<Self>,
        task: F,
    ) -> impl Future<Output = ()> + use<F> {
        let connection = self.clone();
        async move {
            let next_round = async || connection.seat.runtime.next_round().await;
            Share::run(|| connection.share(), next_round, Box::pin(task(connection.clone()))).await
        }
    }

    /// The share of the core that its work comes out of, if it has to keep to one.
    #[inline]
    fn share(&self) -> Option<&Share> {
        let is_contested = match self.is_greeted() {
            true => self.seat.accounts.borrow().len() > 1,
            false => self.seat.post.settings.auth,
        };
        is_contested.then(|| &self.account().share)
    }

    /// Stops taking requests. The client is told `why` after the answers that are due.
    pub fn close(&self, why: Option<Error>) {
        if self.closed.replace(true) {
            return;
        }
        self.depart();
        let kind = why.as_ref().map(Error::kind);
        let is_ours = matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::Denied));
        for (_, stream) in self.streams.take() {
            stream.end(if is_ours { Leaving::Cleanly } else { Leaving::Lost });
        }
        self.waits.take().values().for_each(|watch| watch.cancel());
        self.outbox.end_with(why);
        self.changed.notify();
    }

    async fn pause(&self) {
        self.shard().runtime().pause().await;
    }

    async fn until_closed(&self) {
        self.changed.until(|| self.closed.get()).await;
    }

    async fn read_frames(self: &Rc<Self>) -> Result<()> {
        let (mut inbox, mut hint) = (Inbox::new(), *RECEIVE_BYTES.start());
        let mut charge = None;
        let mut greeting = self.shard().runtime().sleep(GREETING);
        loop {
            let announced = inbox.announced()?;
            match announced {
                Some((kind, _)) if kind as u32 >= Kind::Reply as u32 => {
                    return Err(misdirected(kind));
                }
                Some((kind, size)) if !self.is_greeted() => check_first(kind, size)?,
                Some((kind, size)) if kind.costs_credit() => self.window.check(size)?,
                _ => {}
            }
            if let Some((kind, size)) = announced
                && size > *RECEIVE_BYTES.start()
                && (!kind.costs_credit() || size <= credit::FIRST_CREDIT)
            {
                charge.get_or_insert_with(|| self.charge(size));
            }
            let space = inbox.space(announced.map_or(hint, |(_, size)| size.min(hint)));
            let (offered, received) =
                (space.len(), async { self.socket.read(space).await.map(Some) });
            let interrupted = async {
                if self.is_greeted() {
                    self.until_closed().await
                } else {
                    or(self.until_closed(), &mut greeting).await
                }
                Ok(None)
            };
            let len = match or(interrupted, received).await {
                Ok(None) if !self.closed.get() => return Err(no_hello()),
                Ok(None | Some(0)) | Err(_) => return Ok(()),
                Ok(Some(len)) => len,
            };
            inbox.filled(len);
            self.cut_if_stale();
            while let Some(frame) = inbox.next_frame()? {
                charge = None;
                // A client that does not read its answers is not listened to either.
                if !self.takes_requests() {
                    self.changed.until(|| self.takes_requests() || self.closed.get()).await;
                }
                if self.closed.get() {
                    return Ok(());
                }
                self.dispatch(frame).await?;
                if !inbox.is_empty() {
                    self.pause().await;
                }
            }
            // Only credit that it holds can justify a large buffer.
            let (credit, is_crowded) =
                (self.window.size(), self.seat.connections.borrow().len() > CROWD);
            let most = if is_crowded && credit <= credit::FIRST_CREDIT { 0 } else { credit };
            let most = most.clamp(*RECEIVE_BYTES.start(), *RECEIVE_BYTES.end());
            hint = if len == offered { 2 * hint } else { hint }.min(most);
            if inbox.announced()?.is_none_or(|(_, size)| size <= *RECEIVE_BYTES.start()) {
                inbox.shrink(2 * most);
            }
            // So that the log's writer can start on what this read brought.
            futures_lite::future::yield_now().await;
            if len == offered {
                self.pause().await;
            }
        }
    }

    fn takes_requests(&self) -> bool {
        self.calls.get() < calls::CALLS && !self.is_flooded() && !self.is_resigning.get()
    }

    async fn dispatch(self: &Rc<Self>, frame: Frame<'_>) -> Result<()> {
        match frame.kind {
            Kind::Call => self.call(frame.id, &frame.open::<Call>()?.json, None)?,
            _ if !self.is_greeted() => return Err(not_hello()),
            Kind::Upload => {
                let upload = frame.open::<Upload>()?;
                self.call(frame.id, &upload.json, Some(&upload.file))?;
            }
            Kind::Append => {
                self.append(frame.id, frame.size, frame.open::<Append>()?, None, None)?
            }
            Kind::AppendAndWait => {
                let body = frame.open::<AppendAndWait>()?;
                let asked = Some(waits::Asked::of(body)?);
                self.append(frame.id, frame.size, &body.append, asked, None)?;
            }
            Kind::Relayed => self.relayed(frame.id, frame.size, frame.open::<Relayed>()?)?,
            Kind::Snapshot => self.snapshot(frame.id, frame.size, frame.open::<Snapshot>()?)?,
            Kind::Want => {
                let want = frame.open::<Want>()?;
                self.want(
                    frame.id,
                    want.need.to_native() as usize,
                    want.spare.to_native() as usize,
                )?;
            }
            Kind::Credit => {
                let bytes = frame.open::<Credit>()?.bytes.to_native();
                if let Some(Stream::Read(flow)) = self.streams.borrow().get(&frame.id) {
                    flow.grant(bytes);
                }
            }
            Kind::Settle => self.settle(frame.id, frame.open::<Settle>()?).await,
            Kind::Acks => self.take_acks(frame.id, frame.open::<Acks>()?).await,
            Kind::Cancel => {
                frame.open::<Cancel>()?;
                let stream = self.streams.borrow_mut().remove(&frame.id);
                stream.into_iter().for_each(|stream| stream.end(Leaving::Cleanly));
                self.waits.borrow_mut().remove(&frame.id).inspect(|watch| watch.cancel());
            }
            kind => return Err(misdirected(kind)),
        }
        Ok(())
    }

    fn open_stream(&self, id: u64, stream: impl FnOnce() -> Result<Stream>) -> Result<()> {
        let mut streams = self.streams.borrow_mut();
        if id == 0 || streams.contains_key(&id) {
            return Err(broken(format!("the id {id} is in use")));
        }
        if streams.len() == STREAMS {
            let message =
                format!("this connection has {STREAMS} reads and consumers, its limit; close some");
            return Err(Error::passing_limit(message));
        }
        streams.insert(id, stream()?);
        Ok(())
    }
}

impl Stream {
    fn end(&self, leaving: Leaving) {
        match self {
            Self::Read(flow) => flow.cancel(),
            Self::Consumer(consumer) => consumer.leave(leaving),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.resize_window(0);
        self.seat.outgoing.set(self.seat.outgoing.get() - self.outbox.bytes());
        self.seat.connections.borrow_mut().remove(&self.number);
        self.unlist();
        self.seat.changed.notify();
    }
}
