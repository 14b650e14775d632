//! Append credit: the bytes that a client may have sent and not yet had answered.
//!
//! It comes from a pool of the shard, so memory is bounded however many
//! connections there are, and no socket has to go unread. Tenants draw on it in turn.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use strandlog_model::{Error, ErrorKind, Result, TenantId};
use strandlog_wire::message::Grant;
use strandlog_wire::{FRAME_HEADER, MAX_BODY, encode};

use super::{Connection, broken};

/// What every connection has without asking the pool.
pub(super) const FIRST_CREDIT: usize = 16 << 10;
/// Enough to keep the device busy.
pub(super) const FULL_CREDIT: usize = 8 << 20;
/// How long a connection may sit on credit that others wait for.
const HOARDING: Duration = Duration::from_secs(10);

/// What a frame has cost in credit, and when it came.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub bytes: usize,
    pub since: Instant,
}

pub(super) struct Window {
    /// All its credit, spent or not.
    size: Cell<usize>,
    unspent: Cell<usize>,
    wanting: Cell<bool>,
    /// When it last sent a batch, or got credit while it had none to spare.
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
    /// Pays for a batch or a snapshot, which is one request of its tenant.
    pub(super) fn pay_for_frame(&self, bytes: usize) -> Result<Cost> {
        self.spend(bytes)?;
        if self.window.borrowed() > 0 {
            self.window.used.set(self.shard().runtime().uptime());
        }
        self.account().note_request();
        Ok(Cost { bytes, since: Instant::now() })
    }

    /// The credit that its tenant may take from the pool. One with a rate would sit on more.
    fn tenants_credit(&self) -> usize {
        let rate = self.account().quotas.get().append_rate;
        rate.map_or(usize::MAX, |rate| (rate / 16).min(self.seat.credit as u64 / 4) as usize)
    }

    fn spend(&self, cost: usize) -> Result<()> {
        let window = &self.window;
        window.check(cost)?;
        window.unspent.set(window.unspent.get() - cost);
        Ok(())
    }

    pub(super) fn resize_window(&self, size: usize) {
        let (free, before) = (&self.seat.free_credit, self.window.borrowed());
        self.window.size.set(size);
        free.set(free.get() + before - self.window.borrowed());
        let tenants = &self.account().borrowed;
        tenants.set(tenants.get() + self.window.borrowed() - before);
        if self.window.borrowed() < before {
            self.seat.changed.notify();
        }
    }

    /// The credit that goes back to the client for an answered batch of `cost`.
    pub(super) fn refund(&self, Cost { bytes: cost, .. }: Cost) -> u32 {
        let (window, account) = (&self.window, self.account());
        let is_scarce = self.seat.wanting.get() > 0
            || account.wanting.get() > 0
            || account.borrowed.get() > self.tenants_credit();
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
        let (seat, window, account) = (&self.seat, &self.window, self.account());
        let more = || (window.size() + need).saturating_sub(FIRST_CREDIT) - window.borrowed();
        let fits = || more() <= seat.free_credit.get();
        let is_due = || {
            account.borrowed.get() == 0 || account.borrowed.get() + more() <= self.tenants_credit()
        };
        let is_clear = account.is_clear(&account.appends);
        let is_wanted = seat.wanting.get() + account.wanting.get() > 0;
        if window.size() + need > FIRST_CREDIT && (is_wanted || !(fits() && is_due() && is_clear)) {
            let _wanting = Wanting::new(&account.wanting);
            let _turn = account.credit_queue.enter().await;
            // Credit that would only wait for the tenant's rate is better left in the pool.
            or(seat.changed.until(is_due), self.evict_hoarders(Some(account.tenant))).await;
            drop(account.until_clear(&account.appends).await);
            if seat.wanting.get() > 0 || !fits() {
                let _wanting = Wanting::new(&seat.wanting);
                let _turn = seat.credit_queue.enter().await;
                or(seat.changed.until(fits), self.evict_hoarders(None)).await;
            }
        }
        // Half of what is free, so that the next to ask finds some too.
        let is_wanted = seat.wanting.get() + account.wanting.get() > 0;
        let extra = if is_wanted { 0 } else { seat.free_credit.get() / 2 };
        let extra = extra.min(self.tenants_credit().saturating_sub(account.borrowed.get()));
        let credit = need.max(FULL_CREDIT.saturating_sub(window.size()).min(extra));
        self.resize_window(window.size() + credit);
        if window.unspent.replace(window.unspent.get() + credit) <= FIRST_CREDIT {
            window.used.set(self.shard().runtime().uptime());
        }
        window.wanting.set(false);
        self.send(|out| _ = encode(out, id, &Grant { credit: credit as u32 }));
    }

    /// Closes the connections that sit on credit: those of `tenant`, or else of any.
    async fn evict_hoarders(&self, tenant: Option<TenantId>) {
        let runtime = self.shard().runtime();
        let since = runtime.uptime();
        loop {
            runtime.sleep(Duration::from_secs(1)).await;
            let others = self.seat.connections().into_iter();
            for other in others.filter(|it| tenant.is_none_or(|tenant| it.tenant() == tenant)) {
                let (window, account, now) = (&other.window, other.account(), runtime.uptime());
                let has_spare = window.unspent.get() > FIRST_CREDIT;
                // It got its credit before its rate was set, or used up by other shards.
                let is_slowed = tenant.is_none()
                    && window.borrowed() > 0
                    && account.borrowed.get() > other.tenants_credit()
                    && !account.is_clear(&account.appends);
                // Those that are not at fault come back at once, and resend.
                let (kind, message) = match () {
                    () if has_spare && now > window.used.get() + HOARDING => (
                        ErrorKind::TimedOut,
                        "the client left its append credit unused while others waited for it",
                    ),
                    () if is_slowed || (has_spare && now > since + HOARDING) => {
                        (ErrorKind::Unavailable, "others needed the client's append credit")
                    }
                    () => continue,
                };
                other.close(Some(Error::new(kind, message)));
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
