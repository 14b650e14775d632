//! What keeps tenants apart on a core: their turns, their quotas and their meters.

mod allowance;
mod intake;
mod rate;
mod room;
mod share;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use glommio::timer::sleep;
use strandlog_engine::signal::{Gate, Turn};
use strandlog_model::extension::AppendHook;
use strandlog_model::{Error, ErrorKind, Quotas, Result, TenantId, Traffic};

pub(crate) use self::allowance::{Allowance, Allowances, Spent};
pub(crate) use self::intake::Intake;
use self::rate::Rate;
pub(crate) use self::share::Share;
use crate::mail::Post;
use crate::peers::Subject;

/// How long a shard keeps a tenant's traffic to itself.
const REPORT_AFTER: Duration = Duration::from_secs(1);
/// How soon one who waits for a rate notices that it has been raised.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// The least time between two counts of a tenant's bytes.
const RECOUNT_PAUSE: Duration = Duration::from_millis(50);

/// A tenant's dealings with one shard. It lasts as long as they have a connection.
pub(crate) struct Account {
    pub tenant: TenantId,
    pub quotas: Cell<Quotas>,
    pub share: Share,
    pub connections: Cell<u64>,
    /// The append credit that its connections have from the pool, and how many of them want more.
    pub borrowed: Cell<usize>,
    pub wanting: Cell<usize>,
    /// One at a time goes on to each queue that all tenants share, so that those are served in turn.
    pub credit_queue: Gate,
    pub wishes: Gate,
    pub tallies: Gate,
    pub is_uploading: Cell<bool>,
    /// The bytes that have been given room, and that the shard has yet to store.
    pub coming: Cell<u64>,
    pub appends: Throttle,
    pub reads: Throttle,
    post: Arc<Post>,
    allowance: Arc<Allowance>,
    /// What the catalog's writer has not been told.
    traffic: Cell<Traffic>,
    counting: Gate,
    /// When its bytes were last counted, and when they may be next.
    counted: Cell<Option<(Instant, Instant)>>,
}

/// Those on one shard who wait for one of a tenant's rates.
pub(crate) struct Throttle {
    queue: Gate,
    /// The rate, if it has one, and the hook that says how long they wait.
    rate: RefCell<Option<(u64, Box<dyn AppendHook>)>>,
    /// What that hook is of.
    source: fn(&Allowance) -> &Rate,
}

/// Has a count of the tenant's bytes include so many more, until it is dropped.
pub(crate) struct Coming(Rc<Account>, u64);

impl Drop for Coming {
    fn drop(&mut self) {
        self.0.coming.set(self.0.coming.get() - self.1);
    }
}

impl Account {
    pub fn new(post: &Arc<Post>, tenant: TenantId, quotas: Quotas) -> Self {
        let one = || Gate::new(1);
        let account = Self {
            tenant,
            quotas: Cell::new(quotas),
            share: Share::default(),
            connections: Cell::default(),
            borrowed: Cell::default(),
            wanting: Cell::default(),
            credit_queue: one(),
            wishes: one(),
            tallies: one(),
            is_uploading: Cell::default(),
            coming: Cell::default(),
            appends: Throttle { queue: one(), rate: RefCell::default(), source: |it| &it.appends },
            reads: Throttle { queue: one(), rate: RefCell::default(), source: |it| &it.reads },
            post: post.clone(),
            allowance: post.allowances.of(tenant),
            traffic: Cell::default(),
            counting: one(),
            counted: Cell::default(),
        };
        account.set_quotas(quotas);
        account
    }

    pub fn set_quotas(&self, quotas: Quotas) {
        self.quotas.set(quotas);
        for (throttle, quota) in
            [(&self.appends, quotas.append_rate), (&self.reads, quotas.read_rate)]
        {
            let rate = (throttle.source)(&self.allowance);
            // A server that cannot make the hook refuses the quota, and does not start with one.
            let hook = |quota| rate.hook(&*self.post.settings.loader, quota).ok();
            throttle.rate.replace(quota.and_then(|quota| Some((quota, hook(quota)?))));
        }
    }

    /// Notes `bytes` that an extension has added to what it stores.
    pub fn note_growth(&self, bytes: usize) {
        if self.quotas.get().max_bytes.is_some() {
            self.allowance.room.add(bytes as u64);
            self.note_spending();
        }
    }

    /// Has the other nodes hear of what it has just taken of a quota.
    fn note_spending(&self) {
        if self.post.cluster.is_some() {
            self.post.allowances.note_busy(self.tenant, &self.allowance);
        }
    }

    /// Notes one request.
    #[inline]
    pub fn note_request(self: &Rc<Self>) {
        self.note(|traffic| traffic.requests += 1);
    }

    /// Notes what has gone to a reader or a consumer, and has its rate pay for it.
    #[inline]
    pub fn note_output(self: &Rc<Self>, records: usize, bytes: usize) {
        if bytes > 0 {
            self.pay(&self.reads, bytes);
            self.note(|traffic| {
                traffic.records_out += records as u64;
                traffic.bytes_out += bytes as u64;
            });
        }
    }

    #[inline]
    fn note(self: &Rc<Self>, change: impl FnOnce(&mut Traffic)) {
        let mut traffic = self.traffic.get();
        if traffic == Traffic::default() {
            let account = self.clone();
            glommio::spawn_local(async move {
                sleep(REPORT_AFTER).await;
                account.report();
            })
            .detach();
        }
        change(&mut traffic);
        self.traffic.set(traffic);
    }

    /// Hands its traffic to the catalog's writer.
    pub fn report(&self) {
        let traffic = self.traffic.take();
        self.post.unsaved.add(self.tenant, &traffic);
        self.post.cluster.iter().for_each(|_| self.post.served.add(self.tenant, &traffic));
    }

    /// Whether the rate of `throttle` lets more through, and nobody waits for that.
    #[inline]
    pub fn is_clear(&self, throttle: &Throttle) -> bool {
        self.quota(throttle).is_none()
            || (throttle.queue.is_free() && self.debt(throttle).is_zero())
    }

    /// Waits, behind those who came earlier, until that rate lets more through.
    pub async fn until_clear<'a>(&self, throttle: &'a Throttle) -> Turn<'a> {
        let turn = throttle.queue.enter().await;
        while let debt = self.debt(throttle)
            && !debt.is_zero()
        {
            sleep(debt.min(LOOK_AGAIN)).await;
        }
        turn
    }

    /// Takes `bytes` from that rate. Whoever comes next waits for them.
    #[inline]
    pub fn pay(&self, throttle: &Throttle, bytes: usize) {
        if let Some((_, hook)) = &mut *throttle.rate.borrow_mut() {
            hook.pass(bytes);
            if self.post.cluster.is_some() {
                (throttle.source)(&self.allowance).note(bytes);
                self.note_spending();
            }
        }
    }

    /// The size of frame that takes two milliseconds of that rate, so that others wait behind little.
    pub fn frame_bytes(&self, throttle: &Throttle) -> Option<usize> {
        self.quota(throttle).map(|quota| (quota / 500).clamp(8 << 10, 256 << 10) as usize)
    }

    #[inline]
    fn quota(&self, throttle: &Throttle) -> Option<u64> {
        throttle.rate.borrow().as_ref().map(|(quota, _)| *quota)
    }

    fn debt(&self, throttle: &Throttle) -> Duration {
        throttle.rate.borrow_mut().as_mut().map_or(Duration::ZERO, |(_, hook)| hook.delay())
    }

    /// Takes room for `bytes` if the tenant is known to have it.
    #[inline]
    pub fn try_take_room(&self, bytes: usize) -> bool {
        let Some(most) = self.quotas.get().max_bytes else { return true };
        let is_taken = self.allowance.room.take(bytes as u64, most, self.post.allowances.rivals());
        is_taken.then(|| self.note_spending()).is_some()
    }

    /// Notes `bytes` that have been given room and have to wait. A count would give it away again.
    pub fn expect(self: &Rc<Self>, bytes: usize) -> Coming {
        self.coming.set(self.coming.get() + bytes as u64);
        Coming(self.clone(), bytes as u64)
    }

    /// Counts the tenant's bytes on every shard.
    async fn count(&self) -> Result<()> {
        if let Some((_, next)) = self.counted.get() {
            sleep(next.saturating_duration_since(Instant::now())).await;
        }
        let (start, mark) = (Instant::now(), self.allowance.room.mark());
        let count = self.post.count(0, Subject::Stored(self.tenant)).await?;
        self.allowance.room.set(count.usage.first().map_or(0, |it| it.bytes_stored), mark);
        // So that a tenant at its quota cannot keep the cores counting.
        let pause = RECOUNT_PAUSE + 10 * count.effort;
        self.counted.set(Some((start, Instant::now() + pause)));
        Ok(())
    }

    /// Takes room for `bytes`. It refuses only on a count that began after they were `asked` for.
    pub async fn take_room(&self, bytes: usize, asked: Instant) -> Result<()> {
        if self.try_take_room(bytes) {
            return Ok(());
        }
        let _turn = self.counting.enter().await;
        // Another shard may have counted meanwhile.
        if self.try_take_room(bytes) {
            return Ok(());
        }
        let is_stale = || self.counted.get().is_none_or(|(last, _)| last < asked);
        while is_stale() || !self.allowance.room.is_known() {
            self.count().await?;
        }
        let Some(most) = self.quotas.get().max_bytes else { return Ok(()) };
        if self.allowance.room.take_as_counted(bytes as u64, most) {
            self.note_spending();
            return Ok(());
        }
        let stored = self.allowance.room.stored();
        let message = format!(
            "the tenant stores {stored} bytes, and {bytes} more would pass its quota max-bytes \
             of {most}; delete records, or have the quota raised"
        );
        Err(Error::new(ErrorKind::Limit, message))
    }
}
