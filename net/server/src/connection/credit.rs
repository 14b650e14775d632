//! Append credit: the bytes that a client may have sent and not yet had answered.
//!
//! It comes from a pool of the shard, so memory is bounded however many
//! connections there are, and no socket has to go unread.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_wire::message::Grant;
use strandlog_wire::{FRAME_HEADER, MAX_BODY, encode};

use super::{Connection, broken};

/// What every connection has without asking the pool.
pub(super) const FIRST_CREDIT: usize = 16 << 10;
/// Enough to keep the device busy.
pub(super) const FULL_CREDIT: usize = 8 << 20;
/// How long a connection may sit on credit that others wait for.
const HOARDING: Duration = Duration::from_secs(10);

pub(super) struct Window {
    /// All its credit, spent or not.
    size: Cell<usize>,
    unspent: Cell<usize>,
    wanting: Cell<bool>,
    /// When it last got credit or spent some.
    used: Cell<Duration>,
}

impl Default for Window {
    fn default() -> Self {
        let (size, unspent) = (Cell::new(FIRST_CREDIT), Cell::new(FIRST_CREDIT));
        Self { size, unspent, wanting: Cell::default(), used: Cell::default() }
    }
}

impl Window {
    pub fn size(&self) -> usize {
        self.size.get()
    }

    pub fn check(&self, cost: usize) -> Result<()> {
        let unspent = self.unspent.get();
        if cost > unspent {
            return Err(broken(format!(
                "the client used {cost} bytes of credit, and had {unspent}"
            )));
        }
        Ok(())
    }

    fn borrowed(&self) -> usize {
        self.size().saturating_sub(FIRST_CREDIT)
    }
}

impl Connection {
    pub(super) fn spend(&self, cost: usize) -> Result<()> {
        let window = &self.window;
        window.check(cost)?;
        window.unspent.set(window.unspent.get() - cost);
        if window.borrowed() > 0 {
            window.used.set(self.shard().runtime().uptime());
        }
        Ok(())
    }

    pub(super) fn resize_window(&self, size: usize) {
        let (free, before) = (&self.seat.free_credit, self.window.borrowed());
        self.window.size.set(size);
        free.set(free.get() + before - self.window.borrowed());
        if self.window.borrowed() < before {
            self.seat.changed.notify();
        }
    }

    /// The credit that goes back to the client for an answered batch of `cost`.
    pub(super) fn refund(&self, cost: usize) -> u32 {
        let (window, is_scarce) = (&self.window, self.seat.wanting.get() > 0);
        let kept = window
            .size()
            .saturating_sub(if is_scarce { FIRST_CREDIT } else { FULL_CREDIT })
            .min(cost);
        self.resize_window(window.size() - kept);
        window.unspent.set(window.unspent.get() + cost - kept);
        (cost - kept) as u32
    }

    pub(super) fn want(self: &Rc<Self>, id: u64, need: usize, spare: usize) -> Result<()> {
        self.spend(spare)?;
        self.resize_window(self.window.size() - spare);
        if need == 0 {
            return Ok(());
        }
        if need > FRAME_HEADER + MAX_BODY || self.window.wanting.replace(true) {
            return Err(broken(
                "the client asked for credit twice at once, or for more than a frame",
            ));
        }
        self.spawn(async move |connection| {
            or(connection.until_closed(), connection.grant(id, need)).await
        });
        Ok(())
    }

    async fn grant(&self, id: u64, need: usize) {
        let (seat, window) = (&self.seat, &self.window);
        let fits = || {
            (window.size() + need).saturating_sub(FIRST_CREDIT)
                <= seat.free_credit.get() + window.borrowed()
        };
        if window.size() + need > FIRST_CREDIT && (seat.wanting.get() > 0 || !fits()) {
            let _wanting = Wanting::new(&seat.wanting);
            let _turn = seat.credit_queue.enter().await;
            or(seat.changed.until(fits), self.evict_hoarders()).await;
        }
        // Half of what is free, so that the next to ask finds some too.
        let extra = if seat.wanting.get() > 0 { 0 } else { seat.free_credit.get() / 2 };
        let credit = need.max(FULL_CREDIT.saturating_sub(window.size()).min(extra));
        self.resize_window(window.size() + credit);
        window.unspent.set(window.unspent.get() + credit);
        window.wanting.set(false);
        window.used.set(self.shard().runtime().uptime());
        self.send(|out| _ = encode(out, id, &Grant { credit: credit as u32 }));
    }

    async fn evict_hoarders(&self) {
        let runtime = self.shard().runtime();
        loop {
            runtime.sleep(Duration::from_secs(1)).await;
            for other in self.seat.connections() {
                let window = &other.window;
                if window.unspent.get() > FIRST_CREDIT
                    && runtime.uptime() > window.used.get() + HOARDING
                {
                    let message =
                        "the client left its append credit unused while others waited for it";
                    other.close(Some(Error::new(ErrorKind::TimedOut, message)));
                }
            }
        }
    }
}

/// Counts a connection among those that wait for credit.
struct Wanting<'a>(&'a Cell<usize>);

impl<'a> Wanting<'a> {
    fn new(count: &'a Cell<usize>) -> Self {
        count.set(count.get() + 1);
        Self(count)
    }
}

impl Drop for Wanting<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}
