//! The sending side of a workload. It checks the version that each append comes back with.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use strandlog_client::{Client, NewRecord, Producer, Ticket};
use strandlog_model::Result;

use crate::Progress;
use crate::data::id;
use crate::ledger::Ledger;
use crate::report::Latencies;

/// A flood times one record in this many, since a clock read costs a good part of a push.
const SAMPLE_EVERY: usize = 64;
/// The most records that a paced feed pushes before it looks for answers again.
const BURST: usize = 256;
/// Timers fire up to this late, so a paced feed polls for the last stretch of a wait.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// When each record of an open-loop run is due.
#[derive(Clone, Copy)]
pub struct Schedule {
    start: Instant,
    rate: u64,
}

impl Schedule {
    /// `rate` records a second, of which the first is due now.
    pub fn from_now(rate: u64) -> Self {
        Self { start: Instant::now(), rate }
    }

    /// When the record at `place` is due.
    #[inline]
    pub fn due(self, place: u64) -> Instant {
        self.start + Duration::from_nanos(place * 1_000_000_000 / self.rate)
    }
}

/// What each record of a feed carries against being stored out of turn, or twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guard {
    /// Nothing.
    #[default]
    None,
    /// The version that its key must be at.
    Version,
    /// An append id.
    Id,
}

/// Appends records, and keeps the ledger of what was sent.
pub struct Feed {
    /// Each key's last version.
    pub sent: Ledger,
    /// What the records carry that are flooded or paced.
    pub guard: Guard,
    client: Client,
    producer: Producer,
    unanswered: VecDeque<Pushed>,
    latencies: Latencies,
    progress: Progress,
}

struct Pushed {
    ticket: Ticket,
    key: u32,
    version: u32,
    /// When it was due, if it is timed.
    due: Option<Instant>,
}

impl Feed {
    /// A feed whose keys stand as in `sent`.
    pub fn new(client: &Client, sent: Ledger, progress: &Progress) -> Self {
        Self {
            sent,
            guard: Guard::None,
            client: client.clone(),
            producer: client.producer(),
            unanswered: VecDeque::new(),
            latencies: Latencies::default(),
            progress: progress.clone(),
        }
    }

    /// Appends a record to `key`, and waits for the answer.
    pub async fn append(&mut self, key: u32) -> Result<()> {
        let (name, value, version) = self.sent.issue(key);
        let start = Instant::now();
        let appended = self.client.append(name, value).await?;
        self.latencies.record(start.elapsed());
        self.progress.advance(1);
        self.sent.check_version(key, version, appended.version)
    }

    /// Appends a record to each of `keys`, one at a time.
    pub async fn append_each(&mut self, keys: &[u32]) -> Result<()> {
        for &key in keys {
            self.append(key).await?;
        }
        Ok(())
    }

    /// Appends a record to each of `keys`, as fast as the server takes them.
    pub async fn flood(&mut self, mut keys: impl Iterator<Item = u32>) -> Result<()> {
        let mut drawn = Vec::with_capacity(SAMPLE_EVERY);
        loop {
            drawn.extend(keys.by_ref().take(SAMPLE_EVERY).inspect(|&key| self.sent.prefetch(key)));
            if drawn.is_empty() {
                break;
            }
            self.collect()?;
            let mut due = Some(Instant::now());
            for key in drawn.drain(..) {
                self.push(key, due.take()).await?;
            }
        }
        self.finish().await
    }

    /// Appends a record to each of `keys` when it is due. A latency counts from then,
    /// so a stall is charged to every record that it kept back.
    pub async fn pace(&mut self, keys: impl Iterator<Item = u32>, times: Schedule) -> Result<()> {
        let mut schedule = keys.zip((0..).map(|place| times.due(place))).peekable();
        while let Some(&(_, next)) = schedule.peek() {
            let now = Instant::now();
            if self.unanswered.is_empty() && next > now + TIMER_SLACK {
                tokio::time::sleep_until((next - TIMER_SLACK).into()).await;
            }
            for _ in 0..BURST {
                let Some((key, due)) = schedule.next_if(|&(_, due)| due <= now) else { break };
                self.push(key, Some(due)).await?;
            }
            tokio::task::yield_now().await;
            if schedule.peek().is_some_and(|&(_, due)| due > Instant::now()) {
                // The kernel may finish the server's writes in a thread on this core,
                // which polling could keep waiting for a whole time slice.
                std::thread::yield_now();
            }
            self.collect()?;
        }
        self.finish().await
    }

    /// The latencies of the appends since the last call.
    pub fn take_latencies(&mut self) -> Latencies {
        std::mem::take(&mut self.latencies)
    }

    #[inline]
    async fn push(&mut self, key: u32, due: Option<Instant>) -> Result<()> {
        let (name, value, version) = self.sent.issue(key);
        let own_id;
        let record = match self.guard {
            Guard::None => NewRecord::new(name),
            Guard::Version => NewRecord::new(name).expect_version(u64::from(version - 1)),
            Guard::Id => {
                own_id = id(key, version);
                NewRecord::new(name).id(&own_id)
            }
        };
        let ticket = self.producer.push(record.value(value)).await?;
        self.unanswered.push_back(Pushed { ticket, key, version, due });
        Ok(())
    }

    /// Checks the answers that have come.
    fn collect(&mut self) -> Result<()> {
        let now = Instant::now();
        while let Some(pushed) = self.unanswered.front()
            && let Some(result) = pushed.ticket.try_result()
        {
            self.sent.check_version(pushed.key, pushed.version, result?.version)?;
            if let Some(due) = pushed.due {
                self.latencies.record(now - due);
            }
            self.progress.advance(1);
            self.unanswered.pop_front();
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        while let Some(oldest) = self.unanswered.front_mut() {
            (&mut oldest.ticket).await?;
            self.collect()?;
        }
        Ok(())
    }
}
