//! Serves one socket of a link: it reads, finishes blocked writes, and pings.
//!
//! In a cluster a silent node may be gone for good, and no reset says so. The others are then
//! asked for the shard. The socket stays until one of them serves it, since a node that is only
//! slow would count a lost connection against its consumers.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use strandlog_model::cluster::Membership;
use strandlog_model::sync::lock;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::call::{Request, parse_reply, put_call};
use strandlog_wire::message::{Appended, Failed, Grant, Pending, Reply};
use strandlog_wire::{Frame, Inbox, Kind};
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::socket::Input;
use super::state::Purpose;
use super::{Connection, LinkRef};
use crate::append::{batch_number, wait_id, watch};

/// How often idle credit, idle memory and silence are looked at.
const TICK: Duration = Duration::from_millis(500);
/// The room for one read of the socket, and for one after a read that filled its room.
const SMALL_READ: usize = 64 << 10;
const LARGE_READ: usize = 512 << 10;
/// Ids that no user's request has.
const PING: u64 = 1 << 62;
const NODES: u64 = PING + 1;
/// How often a client's first link asks for the nodes of its cluster.
const CENSUS: Duration = Duration::from_secs(2);
/// How long a node that is giving a shard up has to answer what cannot be sent again.
const PARTING: Duration = Duration::from_secs(10);

/// How a session has ended, if its socket was not lost.
pub(super) enum Ended {
    /// The client is finished.
    Finished,
    /// The node has fallen silent, and this connection is to the one that has taken its place.
    Moved(Error, Box<Connection>),
}

pub(super) struct Session<'a> {
    link: LinkRef<'a>,
    address: String,
    is_cluster: bool,
    pub has_answered: bool,
    is_pinged: bool,
    /// When to ask for the nodes next, unless that is under way or not this link's job.
    census: Option<Instant>,
    /// Why and when it ends, once the node has turned a stream or a batch away.
    parting: Option<(Error, Instant)>,
}

impl<'a> Session<'a> {
    pub fn new(link: LinkRef<'a>) -> Self {
        let (address, is_cluster, has_answered, is_pinged, census, parting) = Default::default();
        Self { link, address, is_cluster, has_answered, is_pinged, census, parting }
    }

    pub async fn serve(&mut self, connection: Connection) -> Result<Ended> {
        let Connection { address, mut input, output, mut inbox, welcome } = connection;
        let lost = |cause: &dyn Display| {
            Error::unavailable(format!("lost the connection to {address}: {cause}"))
        };
        let (link, hub, cluster) = (self.link, self.link.hub, welcome.cluster.as_ref());
        (self.address, self.is_cluster) = (address.clone(), cluster.is_some());
        self.census =
            (self.is_cluster && link.shard == hub.welcome.shard).then(|| Instant::now() + CENSUS);
        let output = Arc::new(output);
        lock(&hub.pipeline).connected(link.shard, &welcome);
        lock(&link.link.state).connect(output.clone());

        let limit = hub.config.silence_timeout;
        let period = TICK.min(limit / 6);
        // Early enough that the search is under way when the lease ends.
        let ping_after = cluster.map_or(limit, |it| it.lease / 4).max(period).min(limit / 3);
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in ticks, so that a stall of this process is not held against the server.
        let (mut silence, mut room) = (Duration::ZERO, SMALL_READ);
        let mut successor = Fuse::<BoxFuture<'_, Connection>>::terminated();
        loop {
            let pumped = lock(&link.link.state).pump(link);
            let written = match pumped {
                Ok(written) => written,
                Err(error) => {
                    self.hear_out(&mut input, &mut inbox).await.map_err(|it| it.at(&address))?;
                    return Err(lost(&error));
                }
            };
            if written && hub.is_finished() {
                lock(&link.link.state).disconnect(&lost(&"the client was dropped"));
                drop(output);
                drain(input.half).await;
                return Ok(Ended::Finished);
            }
            let space = inbox.space(room);
            let offered = space.len();
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    if silence >= limit {
                        return Err(lost(&format_args!("it was silent for {limit:?}")));
                    }
                    if let Some(Membership { node, .. }) = cluster
                        && silence >= ping_after + period
                        && successor.is_terminated()
                    {
                        let search = hub.dialer.search(link.shard, Some(&hub.welcome));
                        successor = search.away_from([node.as_str(), &address]).boxed().fuse();
                    }
                    if !silence.is_zero() {
                        room = SMALL_READ;
                        inbox.shrink(2 * SMALL_READ);
                    }
                    self.tick(!silence.is_zero(), silence >= ping_after);
                    self.check_parting()?;
                    silence += period;
                }
                read = input.read(space) => {
                    let len = read.map_err(|error| lost(&error))?;
                    if len == 0 {
                        return Err(lost(&"the server closed it"));
                    }
                    inbox.filled(len);
                    (silence, successor) = (Duration::ZERO, Fuse::terminated());
                    if len == offered {
                        room = LARGE_READ;
                    }
                    self.dispatch(&mut inbox).map_err(|error| error.at(&address))?;
                    self.has_answered = true;
                    self.check_parting()?;
                }
                ready = output.writable(), if !written => {
                    ready.map_err(|error| lost(&error))?;
                    // A ping may be stuck behind a large frame, but the peer is taking bytes.
                    silence = Duration::ZERO;
                }
                connection = &mut successor => {
                    let error = lost(&"it fell silent, and another node has taken its shard");
                    return Ok(Ended::Moved(error, Box::new(connection)));
                }
                () = link.link.wake.notified() => {}
            }
        }
    }

    /// Takes what the server has said before it closed. Its farewell may allow for a resend.
    async fn hear_out(&mut self, input: &mut Input, inbox: &mut Inbox) -> Result<()> {
        while let Ok(Ok(len @ 1..)) = timeout(TICK, input.read(inbox.space(SMALL_READ))).await {
            inbox.filled(len);
            self.dispatch(inbox)?;
        }
        Ok(())
    }

    fn tick(&mut self, is_idle: bool, is_silent: bool) {
        let mut state = lock(&self.link.link.state);
        if is_silent && !std::mem::replace(&mut self.is_pinged, true) {
            put_call(&mut state.out, PING, &Request::Ping {});
        }
        if self.census.take_if(|due| *due <= Instant::now()).is_some() {
            put_call(&mut state.out, NODES, &Request::Nodes {});
        }
        if is_idle {
            state.out.shrink_to(SMALL_READ);
        }
        lock(&self.link.hub.pipeline).tick(self.link.shard, &mut state.out);
    }

    fn check_parting(&self) -> Result<()> {
        match &self.parting {
            Some((error, due))
                if *due <= Instant::now() || !lock(&self.link.link.state).has_stakes() =>
            {
                Err(error.clone().at(&self.address))
            }
            _ => Ok(()),
        }
    }

    fn dispatch(&mut self, inbox: &mut Inbox) -> Result<()> {
        while let Some(frame) = inbox.next_frame()? {
            self.is_pinged &= frame.id != PING;
            self.take_frame(&frame)?;
        }
        Ok(())
    }

    fn take_frame(&mut self, frame: &Frame<'_>) -> Result<()> {
        let LinkRef { hub, shard, link } = self.link;
        match (frame.kind, batch_number(frame.id)) {
            (Kind::Grant, _) => {
                let credit = frame.open::<Grant>()?.credit.to_native();
                lock(&hub.pipeline).granted(shard, credit);
                Ok(())
            }
            (Kind::Appended, Some(number)) => {
                let answer = frame.open::<Appended>()?;
                hub.change_pipeline(|pipeline| pipeline.answered(shard, number, answer))
            }
            (Kind::Pending, Some(number)) => {
                let pending = frame.open::<Pending>()?;
                let waiting =
                    hub.change_pipeline(|pipeline| pipeline.pending(shard, number, pending))?;
                watch(hub, shard, waiting, pending.watching.then(|| wait_id(number)));
                Ok(())
            }
            (Kind::Reply | Kind::Failed, None) if frame.id == NODES => {
                if frame.kind == Kind::Reply {
                    let cluster: Option<Membership> = parse_reply(&frame.open::<Reply>()?.json)?;
                    cluster.inspect(|cluster| hub.dialer.list(cluster));
                }
                self.census = Some(Instant::now() + CENSUS);
                Ok(())
            }
            (Kind::Failed, number) => {
                let failed = frame.open::<Failed>()?;
                self.failed(frame.id, number, failed.credit.to_native(), failed.error())
            }
            _ => lock(&link.state).deliver(frame),
        }
    }

    fn failed(&mut self, id: u64, batch: Option<u64>, credit: u32, error: Error) -> Result<()> {
        let LinkRef { hub, shard, link } = self.link;
        if let Some(redirect) = error.redirect() {
            hub.dialer.redirected(shard, &self.address, redirect);
        }
        if id == 0 {
            return Err(error);
        }
        // A server that is stopping is as good as gone. Batches and streams go on
        // over the next connection, while a call is tried again by its caller.
        let resumes = || match lock(&link.state).purpose(id) {
            Some(Purpose::Stream) => true,
            Some(Purpose::Wait) => self.is_cluster,
            Some(Purpose::Call | Purpose::Stake) => false,
            None => batch.is_some(),
        };
        if error.kind() == ErrorKind::Unavailable && resumes() {
            // Without its redirect, which says nothing of the connection's other requests.
            let error = Error::unavailable(error.message());
            if !self.is_cluster {
                return Err(error);
            }
            self.parting.get_or_insert((error, Instant::now() + PARTING));
            return Ok(());
        }
        match batch {
            Some(number) => {
                hub.change_pipeline(|pipeline| pipeline.refused(shard, number, credit, error))
            }
            None => {
                lock(&link.state).fail(id, error);
                Ok(())
            }
        }
    }
}

/// Reads to the end. Closing with bytes unread resets the connection, which
/// could cost the server the last frames that it was sent.
async fn drain(mut input: OwnedReadHalf) {
    _ = timeout(Duration::from_secs(1), tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
}
