//! The task behind a link: it connects, reads, pings, and connects again.

use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;

use strandlog_model::{Error, ErrorKind, Result, ShardId};
use strandlog_wire::call::{Request, put_call};
use strandlog_wire::message::{Appended, Failed, Grant, Pending};
use strandlog_wire::{Frame, Inbox, Kind};
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::{Connection, LinkRef, runtime_gone};
use crate::append::{batch_number, wait_id, watch};
use crate::hub::{Hub, lock};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LAST_BACKOFF: Duration = Duration::from_secs(1);
/// How often idle credit, idle memory and silence are looked at.
const TICK: Duration = Duration::from_millis(500);
/// The room for one read of the socket, and for one after a read that filled its room.
const SMALL_READ: usize = 64 << 10;
const LARGE_READ: usize = 512 << 10;
/// An id that no request has, so that the answer to a ping is dropped.
const PING: u64 = 1 << 62;

pub(super) fn spawn(hub: &Arc<Hub>, shard: ShardId, first: Option<Connection>) {
    hub.runtime.spawn(Driver { hub: hub.clone(), shard }.run(first));
}

struct Driver {
    hub: Arc<Hub>,
    shard: ShardId,
}

impl Drop for Driver {
    /// A runtime that shuts down drops its tasks, and nobody may wait on for this one.
    fn drop(&mut self) {
        let link = self.link();
        link.link.stopped.store(true, Ordering::SeqCst);
        lock(&link.link.state).disconnect(&runtime_gone());
        link.give_up(&runtime_gone());
    }
}

impl Driver {
    fn link(&self) -> LinkRef<'_> {
        self.hub.link(self.shard)
    }

    async fn run(self, mut first: Option<Connection>) {
        let mut backoff = Duration::ZERO;
        loop {
            let dialled = match first.take() {
                Some(connection) => Ok(connection),
                None if self.wait_for_work().await => {
                    self.hub.dialer.dial(self.shard, Some(&self.hub.welcome)).await
                }
                None => return,
            };
            let error = match dialled {
                Ok(connection) => {
                    let (began, mut answered) = (Instant::now(), false);
                    let Err(error) = self.serve(connection, &mut answered).await else { return };
                    lock(&self.link().link.state).disconnect(&error);
                    if began.elapsed() > LAST_BACKOFF {
                        backoff = Duration::ZERO;
                    } else if answered && error.kind() == ErrorKind::Unavailable {
                        backoff = backoff.min(FIRST_BACKOFF);
                    }
                    error
                }
                // Another data directory, another protocol or a bad token will not go away by waiting.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Failed | ErrorKind::Unsupported | ErrorKind::Denied
                    ) =>
                {
                    self.link().give_up(&error);
                    continue;
                }
                Err(error) => {
                    let now = Instant::now();
                    let due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
                    lock(&self.link().link.state).fail_unsent(&error, due);
                    error
                }
            };
            let patience = self.hub.config.retry_for;
            self.hub.change_pipeline(|pipeline| pipeline.unreachable(self.shard, patience, &error));
            // The jitter keeps a restarted server's clients from all coming at once.
            let share = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
            sleep(backoff.mul_f64(0.5 + share / 2.0)).await;
            backoff = (backoff * 2).clamp(FIRST_BACKOFF, LAST_BACKOFF);
        }
    }

    /// Waits until somebody needs a connection, or gives `false` once nobody ever will.
    async fn wait_for_work(&self) -> bool {
        let link = self.link().link;
        loop {
            let changed = self.hub.pipeline_changed.notified();
            if self.hub.is_finished() {
                return false;
            }
            let unsent = lock(&link.state).has_unsent();
            if unsent || lock(&self.hub.pipeline).has_work(self.shard) {
                return true;
            }
            tokio::select! {
                () = link.wake.notified() => {}
                () = changed, if self.hub.is_closed() => {}
            }
        }
    }

    /// Serves one socket until it is lost, or until the client is finished.
    async fn serve(&self, connection: Connection, answered: &mut bool) -> Result<()> {
        let Connection { address, mut input, output, mut inbox, welcome } = connection;
        let lost = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unavailable, format!("lost the connection to {address}: {cause}"))
        };
        let link = self.link();
        let output = Arc::new(output);
        lock(&self.hub.pipeline).connected(self.shard, &welcome);
        lock(&link.link.state).connect(output.clone());

        let limit = self.hub.config.silence_timeout;
        let period = TICK.min(limit / 6);
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in ticks, so that a stall of this process is not held against the server.
        let mut silence = Duration::ZERO;
        let (mut pinged, mut room) = (false, SMALL_READ);
        loop {
            let written = lock(&link.link.state).pump(link).map_err(|error| lost(&error))?;
            if written && self.hub.is_finished() {
                lock(&link.link.state).disconnect(&lost(&"the client was dropped"));
                drop(output);
                drain(input.half).await;
                return Ok(());
            }
            let space = inbox.space(room);
            let offered = space.len();
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    if silence >= limit {
                        return Err(lost(&format_args!("it was silent for {limit:?}")));
                    }
                    let mut state = lock(&link.link.state);
                    if silence >= limit / 3 && !std::mem::replace(&mut pinged, true) {
                        put_call(&mut state.out, PING, &Request::Ping {});
                    }
                    if !silence.is_zero() {
                        room = SMALL_READ;
                        inbox.shrink(2 * SMALL_READ);
                        state.out.shrink_to(SMALL_READ);
                    }
                    lock(&self.hub.pipeline).tick(self.shard, &mut state.out);
                    silence += period;
                }
                read = input.read(space) => {
                    let len = read.map_err(|error| lost(&error))?;
                    if len == 0 {
                        return Err(lost(&"the server closed it"));
                    }
                    inbox.filled(len);
                    silence = Duration::ZERO;
                    if len == offered {
                        room = LARGE_READ;
                    }
                    self.dispatch(&mut inbox, &mut pinged).map_err(|error| error.at(&address))?;
                    *answered = true;
                }
                ready = output.writable(), if !written => {
                    ready.map_err(|error| lost(&error))?;
                    // A ping may be stuck behind a large frame, but the peer is taking bytes.
                    silence = Duration::ZERO;
                }
                () = link.link.wake.notified() => {}
            }
        }
    }

    fn dispatch(&self, inbox: &mut Inbox, pinged: &mut bool) -> Result<()> {
        while let Some(frame) = inbox.next_frame()? {
            *pinged &= frame.id != PING;
            self.take_frame(&frame)?;
        }
        Ok(())
    }

    fn take_frame(&self, frame: &Frame<'_>) -> Result<()> {
        let (hub, shard) = (&self.hub, self.shard);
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
            (Kind::Failed, number) => {
                let failed = frame.open::<Failed>()?;
                let (credit, error) = (failed.credit.to_native(), failed.error());
                // A server that is stopping is as good as gone. Batches and streams go on
                // over the next connection, while a call is tried again by its caller.
                let resumes =
                    || number.is_some() || lock(&self.link().link.state).is_stream(frame.id);
                if frame.id == 0 || (error.kind() == ErrorKind::Unavailable && resumes()) {
                    return Err(error);
                }
                match number {
                    Some(number) => hub
                        .change_pipeline(|pipeline| pipeline.refused(shard, number, credit, error)),
                    None => {
                        lock(&self.link().link.state).fail(frame.id, error);
                        Ok(())
                    }
                }
            }
            _ => lock(&self.link().link.state).deliver(frame),
        }
    }
}

/// Reads to the end. Closing with bytes unread resets the connection, which
/// could cost the server the last frames that it was sent.
async fn drain(mut input: OwnedReadHalf) {
    _ = timeout(Duration::from_secs(1), tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
}
