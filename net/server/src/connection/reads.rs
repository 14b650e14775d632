//! Reads and listings of keys: streams that send while their client grants credit.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_engine::Page;
use strandlog_engine::signal::{Signal, Turn};
use strandlog_model::{Pattern, Position, Result, Selection};
use strandlog_wire::message::{Gap, Records};
use strandlog_wire::{call, encode};

use super::outbox::FRAME_SLACK;
use super::{Connection, Stream};

/// How long a listing keeps its place in the index for a client that is not reading.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a stream's client has allowed.
#[derive(Default)]
pub(super) struct Flow {
    credit: Cell<i64>,
    cancelled: Cell<bool>,
    changed: Signal,
}

impl Flow {
    pub fn grant(&self, bytes: u32) {
        self.credit.set(self.credit.get().saturating_add(bytes.into()));
        self.changed.notify();
    }

    pub fn cancel(&self) {
        self.cancelled.set(true);
        self.changed.notify();
    }

    async fn until_credit(&self) {
        self.changed.until(|| self.credit.get() > 0).await;
    }
}

impl Connection {
    pub(super) fn read(
        self: &Rc<Self>,
        id: u64,
        selection: Selection,
        resume: Option<Position>,
        credit: u32,
    ) -> Result<()> {
        self.stream(id, credit, async move |connection, flow| {
            // The steps that read are boxed, so that a follower which waits holds none of their state.
            let opening = Box::pin(connection.shard().read(connection.tenant(), selection, resume));
            let mut read = opening.await?;
            loop {
                let (turn, room) = connection.turn_to_read().await;
                let page = Box::pin(read.next(room.min(flow.credit.get().max(0) as usize))).await?;
                if page.is_some_and(|page| connection.send_page(id, flow, &page)) {
                    return Ok(());
                }
                drop(turn);
                connection.pause().await;
                flow.until_credit().await;
                read.ready().await;
            }
        })
    }

    pub(super) fn list_keys(
        self: &Rc<Self>,
        id: u64,
        pattern: Pattern,
        after: &str,
        credit: u32,
    ) -> Result<()> {
        let mut keys = self.shard().keys(self.tenant(), pattern, after);
        self.stream(id, credit, async move |connection, flow| {
            loop {
                let rest = async {
                    connection.shard().runtime().sleep(PATIENCE).await;
                    keys.rest();
                    std::future::pending().await
                };
                let turn = async {
                    flow.until_credit().await;
                    connection.turn_to_read().await
                };
                let (_turn, room) = or(turn, rest).await;
                let room = room.min(flow.credit.get().max(0) as usize);
                if connection.send_page(id, flow, &keys.next(room).await?) {
                    return Ok(());
                }
                connection.pause().await;
            }
        })
    }

    fn stream(
        self: &Rc<Self>,
        id: u64,
        credit: u32,
        run: impl AsyncFnOnce(&Self, &Flow) -> Result<()> + 'static,
    ) -> Result<()> {
        let flow = Rc::new(Flow::default());
        flow.grant(credit);
        self.open_stream(id, || Ok(Stream::Read(flow.clone())))?;
        self.spawn(async move |connection| {
            let cancelled = async {
                flow.changed.until(|| flow.cancelled.get()).await;
                None
            };
            if let Some(result) = or(cancelled, async { Some(run(&connection, &flow).await) }).await
            {
                connection.streams.borrow_mut().remove(&id);
                result.err().iter().for_each(|error| connection.fail(id, error));
            }
        });
        Ok(())
    }

    /// Waits until a stream may make a frame, and says how large.
    pub(super) async fn turn_to_produce(&self) -> (Turn<'_>, usize) {
        let turn = self.producing.enter().await;
        self.changed.until(|| self.frame_room() > 0 || self.closed.get()).await;
        (turn, self.frame_room())
    }

    /// The same for records, which also wait for their tenant's rate.
    async fn turn_to_read(&self) -> (Turn<'_>, usize) {
        let account = self.account();
        let most = account.frame_bytes(&account.reads);
        if !account.is_clear(&account.reads) {
            drop(account.until_clear(&account.reads).await);
        }
        let (turn, room) = self.turn_to_produce().await;
        (turn, most.map_or(room, |most| most.min(room)))
    }

    /// Says whether the page was the last.
    fn send_page(&self, id: u64, flow: &Flow, page: &Page) -> bool {
        let Page { records, count, gap, position, total, caught_up, end } = page;
        if let Some(gap) = gap {
            flow.credit.set(flow.credit.get() - i64::from(Gap::CREDIT));
            self.send(|out| call::put_gap(out, id, gap));
        }
        flow.credit.set(flow.credit.get() - records.len() as i64);
        self.account().note_output(*count, records.len());
        let frame = Records {
            next: position.next.0,
            history_end: position.history_end.0,
            topic: position.topic.0,
            epoch: position.epoch.0,
            total: *total,
            caught_up: *caught_up,
            end: *end,
            records,
        };
        self.send(|out| {
            out.reserve(records.len() + FRAME_SLACK);
            encode(out, id, &frame);
        });
        *end
    }
}
