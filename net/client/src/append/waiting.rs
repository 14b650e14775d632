//! The stored records of one batch, until their groups have given a verdict on each. No I/O.

use std::sync::Arc;

use strandlog_model::wait::{Awaited, Miss, Resumption, Told, Unacknowledged, Verdict};
use strandlog_model::{Error, ErrorKind, Key, Offset, Result};
use tokio::time::Instant;

use super::tally::Tally;
use super::ticket::{Answer, Appended, Receipt, Reply};
use crate::hub::broken;

/// What the records of one call may take, and the most that one does beyond its key.
const CALL_BYTES: usize = 24 << 10;
const RECORD_BYTES: usize = 32;

#[derive(Debug)]
pub(super) struct Entry {
    pub key: String,
    /// `None` for a duplicate.
    pub offset: Option<Offset>,
    /// For a duplicate, its id or that of the first record of its run.
    pub id: Vec<u8>,
    pub appended: Appended,
    /// Its place among its producer's pushes.
    pub place: u64,
    pub receipt: Arc<Receipt>,
    /// The ack of each group, once that has come.
    pub acks: Vec<Option<Reply>>,
}

#[derive(Debug)]
pub(crate) struct Waiting {
    /// A call that takes the wait up again, without its records.
    pub(super) call: Resumption,
    /// The names of that call's groups.
    pub(super) groups: Vec<String>,
    pub(super) deadline: Option<Instant>,
    pub(super) tally: Option<Arc<Tally>>,
    /// `None` once it has its result.
    pub(super) entries: Vec<Option<Entry>>,
    pub(super) open: usize,
}

impl Waiting {
    pub(super) fn is_done(&self) -> bool {
        self.open == 0
    }

    /// Whether nobody holds a ticket of a record that still waits.
    pub(super) fn is_unwatched(&self) -> bool {
        self.entries.iter().flatten().all(|entry| Arc::strong_count(&entry.receipt) == 1)
    }

    /// The places of the records that the batch stored, and of its duplicates.
    pub(super) fn places(&self) -> (Vec<usize>, Vec<usize>) {
        let is_stored =
            |&at: &usize| self.entries[at].as_ref().is_some_and(|it| it.offset.is_some());
        (0..self.entries.len()).partition(is_stored)
    }

    /// The calls that wait for those at `places` that are still open, each with its own places.
    pub(super) fn calls(&self, places: &[usize]) -> Vec<(Resumption, Vec<usize>)> {
        let (mut calls, mut room) = (Vec::new(), 0);
        for (at, entry) in places.iter().filter_map(|&at| Some((at, self.entries[at].as_ref()?))) {
            let (awaited, bytes) = match (entry.offset, Key::new(&entry.key)) {
                (Some(offset), _) => (Awaited::At(offset), RECORD_BYTES),
                // JSON escapes a key's quotes and backslashes, and spells an id's bytes as numbers.
                (None, Ok(key)) => (
                    Awaited::Duplicate(key, entry.appended.version, entry.id.clone()),
                    RECORD_BYTES + 2 * entry.key.len() + 4 * entry.id.len(),
                ),
                (None, Err(_)) => unreachable!("a key is checked before it is appended"),
            };
            if room < bytes {
                calls.push((self.call.clone(), Vec::new()));
                room = CALL_BYTES;
            }
            room -= bytes;
            let last = calls.len() - 1;
            calls[last].0.records.push(awaited);
            calls[last].1.push(at);
        }
        calls
    }

    /// Takes in a verdict of the stream that covers the records at `places`.
    pub(super) fn hear(&mut self, places: &[usize], told: Told) -> Result<()> {
        let group = usize::from(told.group);
        let (Some(&at), Some(name)) = (places.get(told.record as usize), self.groups.get(group))
        else {
            return Err(broken("the server gave a verdict that nobody waits for"));
        };
        // After a lost connection, a group that has acknowledged is asked again with the others.
        let Some(entry) = self.entries[at].as_mut().filter(|entry| entry.acks[group].is_none())
        else {
            return Ok(());
        };
        let (value, is_known) = match told.verdict {
            Verdict::Acked(value) => (value.map(|value| value.to_vec()), true),
            Verdict::AckedEarlier => (None, false),
            Verdict::Missed(miss) => {
                self.miss(at, Some(group), miss, None);
                return Ok(());
            }
        };
        entry.acks[group] = Some(Reply { group: name.clone(), value, is_known });
        let is_complete = |entry: &mut Entry| entry.acks.iter().all(Option::is_some);
        if let Some(Entry { appended, receipt, acks, .. }) = self.entries[at].take_if(is_complete) {
            self.open -= 1;
            if let Some(tally) = &self.tally {
                tally.succeed((!appended.duplicate).into(), appended.duplicate.into());
            }
            receipt.resolve(Answer::Acked(appended, acks.into_iter().flatten().collect()));
        }
        Ok(())
    }

    /// Ends the wait of each record at `places`, whose stream has failed with `cause`.
    pub(super) fn interrupt(&mut self, places: impl Iterator<Item = usize>, cause: &Error) {
        places.for_each(|at| self.miss(at, None, Miss::Interrupted, Some(cause)));
    }

    pub(super) fn time_out(&mut self) {
        (0..self.entries.len()).for_each(|at| self.miss(at, None, Miss::TimedOut, None));
    }

    /// Ends a record's wait for `group`, or for the first that has not acknowledged it.
    fn miss(&mut self, at: usize, group: Option<usize>, miss: Miss, cause: Option<&Error>) {
        let Some(entry) = self.entries[at].take() else { return };
        let group = group.or(entry.acks.iter().position(Option::is_none)).unwrap_or(0);
        let (key, Appended { version, duplicate, .. }) = (&entry.key, entry.appended);
        let name = &self.groups[group];
        let error = match cause {
            Some(cause) if cause.kind() == ErrorKind::CursorLost => Error::new(
                ErrorKind::OutcomeUnknown,
                format!(
                    "{key} was stored at version {version}, but {cause} while it waited for the \
                     group {name:?}; read the key, or append again with the same id"
                ),
            ),
            _ => Error::without_ack(
                Unacknowledged::new(version, duplicate, name.clone(), miss),
                format!("{key} is stored at version {version}, but {}", words(miss, name, cause)),
            ),
        };
        self.open -= 1;
        if let Some(tally) = &self.tally {
            tally.fail(1, entry.place, &error);
        }
        entry.receipt.resolve(Answer::Failed(error));
    }
}

fn words(miss: Miss, name: &str, cause: Option<&Error>) -> String {
    let group = format!("the group {name:?}");
    let why = "`strandlog group why` shows where it stands";
    match (miss, cause) {
        (_, Some(cause)) => format!("the wait for {group} was cut off ({cause}); {why}"),
        (Miss::TimedOut, _) => format!("the wait for {group} timed out; {why}"),
        (Miss::Interrupted, _) => format!("the wait for {group} was cut off; {why}"),
        (Miss::Skipped, _) => format!("it was skipped in {group}"),
        (Miss::DeadLettered, _) => {
            format!("it ran out of attempts in {group}, and became a dead letter")
        }
        (Miss::Dropped, _) => {
            format!("it was dropped from {group} by retention, a delete or damage")
        }
        (Miss::Passed, _) => format!("a reset has moved {group} past it"),
        (Miss::GroupDeleted, _) => format!("{group} was deleted before it acknowledged it"),
        (Miss::TopicDeleted, _) => format!("its topic was deleted before {group} acknowledged it"),
        _ => format!(
            "the server no longer knows whether {group} acknowledged it or went on without it"
        ),
    }
}
