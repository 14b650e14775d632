//! A group's filters, which see records just before they would be delivered.
//!
//! A record that they reject is acknowledged once it is its key's head, and one on which they
//! fail blocks its key. So neither ever passes a record that is still owed.

use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{Error, Offset, Result, limits};

use super::Group;
use super::driver::SCAN_BYTES;
use super::marks::{FAILED, HELD};
use crate::cache::Map;
use crate::stages::{Filters, Stride};

/// The records that are tried in one step, and the failures among them.
const RECORDS: usize = 4096;
const FAILURES: usize = 16;

/// The records that may be delivered.
pub(super) type Kept = Map<Offset, ()>;

/// One step of filtering.
struct Sifting<'a> {
    group: &'a Group,
    filters: &'a Filters,
    kept: Kept,
    kept_bytes: usize,
    tried: usize,
    failures: usize,
    stride: Stride,
}

/// What filters have made of a record.
struct Trial {
    verdict: Result<bool>,
    next: Option<Offset>,
}

impl Group {
    /// Settles those of `offsets` that `filters` do not keep, and leaves the ones to deliver now.
    ///
    /// They are ready heads or, if the group is `in_order`, the oldest records that it owes.
    pub(super) async fn sift(
        &self,
        filters: &Filters,
        offsets: &mut Vec<Offset>,
        in_order: bool,
    ) -> Result<Kept> {
        filters.load(&self.parts, |extension| extension.filter()).await?;
        let (kept, stride) = Default::default();
        let mut sifting =
            Sifting { group: self, filters, kept, kept_bytes: 0, tried: 0, failures: 0, stride };
        *offsets = match in_order {
            true => sifting.in_order(offsets).await?,
            false => sifting.by_key(offsets).await?,
        };
        Ok(sifting.kept)
    }

    fn is_ready(&self, offset: Offset) -> bool {
        self.ledger.borrow().ready.contains(offset)
    }

    /// Acknowledges a ready head, and makes ready the record that is `next` in its key.
    fn pass_over(&self, head: Offset, next: Option<Offset>) {
        self.parts.files.counters.records_filtered.add(1);
        self.change(|ledger| {
            ledger.ready.remove(head);
            ledger.clear_acked(head, next);
            next.into_iter().for_each(|next| ledger.offer(next));
        });
    }

    /// Blocks a ready head. That costs no attempt, since no consumer has seen it.
    async fn block_head(&self, head: Offset, why: &Error) -> Result<()> {
        self.parts.memtable_room().await?;
        let has_failed = self.ledger.borrow().marks.has(head, FAILED);
        let retry = if has_failed { self.retry_of(head).await? } else { None };
        self.change(|ledger| {
            if ledger.ready.remove(head) {
                ledger.marks.update(head, |flags| flags | FAILED | HELD);
                ledger.block(head, retry.map_or(0, |retry| retry.attempts), why.message());
            }
        });
        Ok(())
    }
}

impl Sifting<'_> {
    /// Gives the heads to deliver, rising. The records that may go along with each are kept too.
    async fn by_key(&mut self, heads: &[Offset]) -> Result<Vec<Offset>> {
        let (group, mut wanted) = (self.group, Vec::new());
        for &first in heads {
            let (mut at, mut run) = (Some(first), 0);
            while let Some(offset) = at.filter(|_| run < limits::DELIVERY_RECORDS)
                && let Some(Trial { verdict, next }) = self.try_record(offset).await
            {
                at = match verdict {
                    _ if run == 0 && !group.is_ready(offset) => None,
                    Ok(true) => {
                        wanted.extend((run == 0).then_some(offset));
                        run += 1;
                        next
                    }
                    // Its turn comes when those before it have been acknowledged.
                    _ if run > 0 => None,
                    Ok(false) => {
                        group.pass_over(offset, next);
                        next
                    }
                    Err(error) => group.block_head(offset, &error).await.map(|()| None)?,
                };
            }
        }
        wanted.sort_unstable();
        wanted.dedup();
        Ok(wanted)
    }

    /// Gives the start of `owed` that can be delivered, without the records that it has settled.
    async fn in_order(&mut self, owed: &[Offset]) -> Result<Vec<Offset>> {
        let (group, mut wanted) = (self.group, Vec::new());
        for &offset in owed {
            let Some(Trial { verdict, next }) = self.try_record(offset).await else { break };
            match verdict {
                Ok(true) => wanted.push(offset),
                Ok(false) if group.is_ready(offset) => group.pass_over(offset, next),
                Err(error) if wanted.is_empty() => {
                    group.block_head(offset, &error).await?;
                    break;
                }
                _ => break,
            }
        }
        Ok(wanted)
    }

    /// Has the filters try a record; `None` if it is not at hand, or this step has done enough.
    async fn try_record(&mut self, offset: Offset) -> Option<Trial> {
        if self.tried == RECORDS || self.failures == FAILURES || self.kept_bytes >= SCAN_BYTES {
            return None;
        }
        let (trial, len) = {
            let window = self.group.window.borrow();
            let line = window.any_line(offset)?;
            let record = Stored::decode(&mut Reader::new(line.bytes));
            let verdict = record.and_then(|record| self.filters.keep(&record));
            (Trial { verdict, next: line.next }, line.bytes.len())
        };
        self.tried += 1;
        self.failures += usize::from(trial.verdict.is_err());
        if trial.verdict == Ok(true) {
            self.kept.insert(offset, ());
            self.kept_bytes += len;
        }
        if self.stride.is_over_after(len, trial.verdict.is_err()) {
            self.group.parts.runtime().pause().await;
        }
        Some(trial)
    }
}
