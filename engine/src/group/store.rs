//! How a group reaches the disk: deltas in the log, and chunks of marks at a checkpoint.
//!
//! A delta gives the present state of what changed, not the steps, and is applied
//! whole. So replaying it over a checkpoint that is somewhat newer does no harm.

use strandlog_index::Index;
use strandlog_model::bytes::{Put, Reader, VARINT_BYTES};
use strandlog_model::{ErrorKind, Offset, Result, limits};

use super::Group;
use super::progress::Progress;
use super::retry::Retry;
use crate::Ticket;
use crate::log::{Claim, EntryKind};
use crate::trees::{self, TreeKey};

/// What replaying one changed mark costs, in bytes of log that take as long.
const MARK_DEBT: u64 = 32;
/// Changes that nobody waits for are logged once their delta may be this large.
const LAZY_BYTES: usize = 512 << 10;
/// How often a commit waits for room to be made, which others may use up first.
const RELIEFS: usize = 3;

/// The state that a delta goes on from. Only a repair needs it, to tell that one before was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// The delta before left the cursor here.
    From(Offset),
    /// No earlier delta counts. Only a repair writes this, and its checkpoint follows.
    Afresh,
}

impl Start {
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_varint(if let Self::From(cursor) = self { cursor.next().0 } else { 0 });
    }

    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        Ok(input.varint()?.checked_sub(1).map_or(Self::Afresh, |cursor| Self::From(Offset(cursor))))
    }
}

/// Whether a delta, without its group id, leaves records held back as unreadable.
pub(crate) fn holds_back(mut delta: Reader<'_>) -> bool {
    let progress = Start::decode(&mut delta).and_then(|_| Progress::decode(&mut delta));
    progress.is_ok_and(|progress| progress.losses.unreadable.is_some())
}

impl Group {
    /// Puts a changed retry in the index, and in the next delta.
    pub(super) fn store_retry(&self, offset: Offset, retry: Option<&Retry>) {
        let value = retry.map(Retry::encode).unwrap_or_default();
        self.index_retry(offset, retry, &value);
        let mut unlogged = self.unlogged.borrow_mut();
        unlogged.put_varint(offset.0);
        unlogged.put_sized(&value);
    }

    fn index_retry(&self, offset: Offset, retry: Option<&Retry>, value: &[u8]) {
        let (index, key) = (&self.parts.index, Retry::key(self.id(), offset));
        let Some(retry) = retry else { return index.delete(trees::RETRIES, &key) };
        index.put(trees::RETRIES, &key, value);
        if let Some(timer) = retry.timer(offset) {
            index.put(trees::TIMERS, &timer.key(self.id()), &[]);
            self.expect_timer(timer);
        }
    }

    /// What is kept about a record that has failed.
    pub(super) async fn retry_of(&self, offset: Offset) -> Result<Option<Retry>> {
        let value = self.parts.index.get(trees::RETRIES, &Retry::key(self.id(), offset)).await?;
        value.as_deref().map(Retry::decode).transpose()
    }

    /// The most that the next delta takes; `None` if nothing has changed.
    fn delta_bytes(&self) -> Option<usize> {
        let (ledger, retries) = (self.ledger.borrow(), self.unlogged.borrow().len());
        let changed = ledger.marks.unlogged() + retries > 0 || ledger.progress != ledger.logged;
        let progress = 212 + ledger.progress.reset.as_ref().map_or(0, |_| limits::KEY_BYTES);
        changed.then_some(progress + ledger.marks.unlogged() * (VARINT_BYTES + 1) + retries)
    }

    /// Whether so much is unlogged that [`Group::commit`] must come before more changes.
    pub fn is_backlogged(&self) -> bool {
        self.delta_bytes().is_some_and(|bytes| bytes > LAZY_BYTES)
    }

    /// Logs what has changed, if there is room. The ticket covers every change so far.
    pub(crate) fn try_commit(&self) -> Option<Ticket> {
        let Some(bytes) = self.delta_bytes() else { return Some(self.logged.get()) };
        let (log, claim) = (&self.parts.log, Claim::upkeep(1, bytes));
        if !log.has_room(claim) {
            return None;
        }
        let mut delta = Vec::with_capacity(bytes / 4);
        let mut ledger = self.ledger.borrow_mut();
        delta.put_varint(self.id().0.into());
        Start::From(ledger.logged.cursor).encode(&mut delta);
        ledger.progress.encode(&mut delta);
        ledger.logged = ledger.progress.clone();
        log.add_debt(MARK_DEBT * ledger.marks.unlogged() as u64);
        ledger.marks.put_delta(&mut delta);
        delta.put_sized(&self.unlogged.take());
        self.logged.set(log.write(claim, |pen| pen.entry(EntryKind::Delta, &delta)).1);
        self.parts.consider_flush();
        Some(self.logged.get())
    }

    /// Logs what has changed.
    pub async fn commit(&self) -> Result<Ticket> {
        let mut reliefs = 0..RELIEFS;
        loop {
            if let Some(ticket) = self.try_commit() {
                return Ok(ticket);
            }
            match self.parts.log.make_room(Claim::upkeep(1, self.delta_bytes().unwrap_or(0))).await
            {
                Err(error) if error.kind() == ErrorKind::DiskFull && reliefs.next().is_some() => {
                    self.parts.relief().await;
                }
                outcome => outcome?,
            }
        }
    }

    /// Makes every change so far durable.
    pub(super) async fn confirm(&self) -> Result<()> {
        let ticket = self.commit().await?;
        self.parts.durable(self.parts.at_least_on_disk(self.topic().as_deref(), ticket)).await
    }

    /// Applies a delta, whose group id has been taken off.
    pub(crate) fn replay(&self, delta: &mut Reader<'_>) -> Result<()> {
        Start::decode(delta)?;
        self.apply(delta, drop, |offset, value| {
            let retry = (!value.is_empty()).then(|| Retry::decode(value)).transpose()?;
            self.index_retry(offset, retry.as_ref(), value);
            Ok(())
        })
    }

    /// Applies what follows a delta's start, and hands on the offsets that it `named` and its retries.
    pub(super) fn apply(
        &self,
        delta: &mut Reader<'_>,
        named: impl FnMut(u64),
        retry: impl Fn(Offset, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut ledger = self.ledger.borrow_mut();
        ledger.progress = Progress::decode(delta)?;
        self.parts.log.add_debt(MARK_DEBT * ledger.marks.replay(delta, named)?);
        let mut retries = Reader::new(delta.sized()?);
        while !retries.is_empty() {
            retry(Offset(retries.varint()?), retries.sized()?)?;
        }
        Ok(())
    }

    /// Puts what has changed since the last checkpoint in the index.
    pub(crate) fn save(&self) {
        let (index, key) = (&self.parts.index, TreeKey::of(self.id().0));
        let mut ledger = self.ledger.borrow_mut();
        if ledger.progress != ledger.saved {
            let mut value = Vec::new();
            ledger.progress.encode(&mut value);
            index.put(trees::GROUPS, &key, &value);
            ledger.saved = ledger.progress.clone();
        }
        for chunk in ledger.marks.take_unsaved() {
            match (key.clone().number(chunk), ledger.marks.chunk(chunk)) {
                (key, runs) if runs.is_empty() => index.delete(trees::GROUPS, &key),
                (key, runs) => index.put(trees::GROUPS, &key, &runs),
            }
        }
    }

    /// Takes in what the last checkpoint saved.
    pub(crate) async fn load(&self, index: &Index) -> Result<()> {
        let prefix = TreeKey::of(self.id().0);
        let mut entries = index.scan(trees::GROUPS, &prefix, &prefix);
        while let Some((key, value)) = entries.next().await? {
            let mut ledger = self.ledger.borrow_mut();
            if *key == *prefix {
                ledger.progress = Progress::decode(&mut Reader::new(value))?;
                ledger.saved = ledger.progress.clone();
            } else {
                let [chunk] = trees::numbers(key)?;
                ledger.marks.load(chunk, value)?;
            }
        }
        Ok(())
    }

    /// The bytes that its progress and marks take in the index.
    pub(super) async fn state_bytes(&self) -> u64 {
        let (mut bytes, mut from) = (Vec::new(), 0);
        self.ledger.borrow().progress.encode(&mut bytes);
        let mut total = bytes.len() + TreeKey::of(0).len();
        loop {
            let Some(chunk) = self.ledger.borrow().marks.next_chunk(from) else {
                return total as u64;
            };
            total += self.ledger.borrow().marks.chunk(chunk).len() + TreeKey::of(0).number(0).len();
            from = chunk + 1;
            self.parts.runtime().pause().await;
        }
    }
}
