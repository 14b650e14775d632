//! What happens when a held record's time comes: it is tried again, or becomes a dead letter.

use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::batch::{Item, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::{Body, Stored, put_header};
use strandlog_model::wait::{Miss, Verdict};
use strandlog_model::{Error, ErrorKind, Offset, OnExhausted, Result, Timestamp};

use super::Group;
use super::driver::LOOKUPS;
use super::marks::{BLOCKED, HELD};
use super::retry::{Fate, Retry, Timer};
use crate::host::Priority;
use crate::log::{Found, Unreadable};
use crate::topic::Topic;
use crate::trees::{self, TreeKey};

/// The timers that fire in one step.
const TIMERS: usize = 512;
/// The dead letters that a group has on their way at once, and their bytes.
const LETTERS: usize = 256;
const LETTER_BYTES: usize = 1 << 20;

impl Group {
    /// Makes sure that the queue is looked at by the time of `timer`.
    pub(super) fn expect_timer(&self, timer: Timer) {
        self.next_timer.set(Some(self.next_timer.get().map_or(timer, |next| next.min(timer))));
    }

    /// When the next timer may be due, unless timers wait for dead letters or for the topic.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        let can_fire = self.has_room_for_letters() && self.topic.borrow().is_some();
        self.next_timer.get().filter(|_| can_fire).map(|timer| timer.due)
    }

    fn has_room_for_letters(&self) -> bool {
        let (letters, bytes) = &*self.letters.borrow();
        letters.len() < LETTERS && *bytes < LETTER_BYTES
    }

    /// Fires some of the timers that are due, and says whether it looked.
    pub(super) async fn fire_timers(self: &Rc<Self>, topic: &Rc<Topic>) -> Result<bool> {
        let now = || self.parts.runtime().now();
        if self.next_due().is_none_or(|due| due > now()) {
            return Ok(false);
        }
        // Starting here, and not at the front, skips the tombstones of those that fired.
        let Some(first) = self.next_timer.take() else { return Ok(false) };
        let fired = self.fire_from(first, now(), topic).await;
        fired.inspect_err(|_| self.expect_timer(first)).map(|()| true)
    }

    async fn fire_from(
        self: &Rc<Self>,
        first: Timer,
        now: Timestamp,
        topic: &Rc<Topic>,
    ) -> Result<()> {
        self.parts.memtable_room().await?;
        let (index, id) = (&self.parts.index, self.id());
        let (mut queue, mut due) =
            (index.scan(trees::TIMERS, &TreeKey::of(id.0), &first.key(id)), Vec::new());
        while let Some((key, _)) = queue.next().await? {
            let timer = Timer::from_key(key)?;
            if timer.due > now || due.len() == TIMERS {
                self.expect_timer(timer);
                break;
            }
            due.push(timer);
        }
        drop(queue);
        let due = stream::iter(due)
            .map(async |timer| Ok::<_, Error>((timer, self.awaiting(timer).await?)));
        let due: Vec<_> = due.buffered(LOOKUPS).try_collect().await?;
        let policy = self.info().settings.on_exhausted.clone();
        for (timer, retry) in due {
            match (retry, &policy) {
                (
                    Some(retry @ Retry { fate: Fate::DeadLetter(_), .. }),
                    OnExhausted::DeadLetter(to),
                ) => {
                    // Its timer stays until the letter is stored, so that a crash only repeats it.
                    self.post(topic, timer, retry, to).await?;
                    continue;
                }
                (Some(_), _) => self.change(|ledger| ledger.wake(timer.offset)),
                (None, _) => {}
            }
            index.delete(trees::TIMERS, &timer.key(id));
        }
        Ok(())
    }

    /// The retry of the record that waits for `timer`, if one still does.
    async fn awaiting(&self, timer: Timer) -> Result<Option<Retry>> {
        if self.ledger.borrow().marks.get(timer.offset) & (HELD | BLOCKED) != HELD {
            return Ok(None);
        }
        Ok(self
            .retry_of(timer.offset)
            .await?
            .filter(|retry| retry.timer(timer.offset) == Some(timer)))
    }

    /// Sends a record to the topic `to`. It stays its key's head until it is durable there.
    async fn post(
        self: &Rc<Self>,
        topic: &Rc<Topic>,
        timer: Timer,
        retry: Retry,
        to: &str,
    ) -> Result<()> {
        if self.letters.borrow().0.contains(&timer) {
            return Ok(());
        }
        if !self.has_room_for_letters() {
            self.expect_timer(timer);
            return Ok(());
        }
        let record = match self.parts.log.fetch_sound(topic.id, &[timer.offset], 0).await? {
            Found::Records(record) => record,
            Found::Unreadable(Unreadable { error, .. }) => {
                let reason = format!("its dead letter cannot be made: {}", error.with_advice());
                self.change(|ledger| ledger.block(timer.offset, retry.attempts, &reason));
                return Ok(());
            }
        };
        let letter = self.letter(&Stored::decode(&mut Reader::new(&record))?, &retry, to);
        let (group, topic, len) = (self.clone(), topic.clone(), letter.len());
        {
            let (letters, bytes) = &mut *self.letters.borrow_mut();
            letters.insert(timer);
            *bytes += len;
        }
        let task = async move {
            // The ack may reach the store at once, and must not outlive the letter.
            let stored = match topic.needs_store() {
                true => group.parts.neighbours.append_stored(group.tenant, letter).await,
                false => group.parts.neighbours.append(group.tenant, letter).await,
            };
            let turn = group.turn.enter().await;
            if group.check_open().is_ok() && group.posted(&topic, timer, stored).await.is_err() {
                // The timer fires again, and the driver reports what is wrong.
                group.expect_timer(timer);
            }
            drop(turn);
            let (letters, bytes) = &mut *group.letters.borrow_mut();
            letters.remove(&timer);
            *bytes -= len;
            group.stir();
        };
        self.parts.runtime().spawn(Priority::Foreground, Box::pin(task));
        Ok(())
    }

    async fn posted(&self, topic: &Topic, timer: Timer, stored: Result<()>) -> Result<()> {
        if self.ledger.borrow().progress.reset.is_some() {
            return Err(Error::unavailable("the group is being reset"));
        }
        match (self.awaiting(timer).await?, stored) {
            (None, _) => {}
            (Some(_), Ok(())) => {
                self.give_up_as(topic, timer.offset, Miss::DeadLettered).await?;
                let progress = &mut self.ledger.borrow_mut().progress;
                progress.dead_lettered = progress.dead_lettered.saturating_add(1);
            }
            // The server is stopping, and the next start sends it again.
            (Some(_), Err(error)) if error.kind() == ErrorKind::Unavailable => return Ok(()),
            (Some(retry), Err(error)) => {
                let reason = format!("its dead letter was refused: {error}");
                self.change(|ledger| ledger.block(timer.offset, retry.attempts, &reason));
            }
        }
        self.parts.index.delete(trees::TIMERS, &timer.key(self.id()));
        self.commit().await.map(drop)
    }

    /// Stops owing the head at `offset`, if it is still owed once its successor is known.
    /// An append that waits for it is told `miss`.
    pub(super) async fn give_up_as(
        &self,
        topic: &Topic,
        offset: Offset,
        miss: Miss,
    ) -> Result<bool> {
        let known = self.window.borrow().line(offset).map(|line| line.next);
        let next = match known {
            Some(next) => Ok(next),
            None => (self.recall(topic, &[offset], false).await)
                .map(|sheet| sheet.line(offset).and_then(|line| line.next)),
        };
        // An ack during the recall also takes the mark that says whether to look for a successor.
        if self.ledger.borrow().marks.get(offset) == 0 {
            return Ok(false);
        }
        let next = next?;
        self.change(|ledger| {
            ledger.endings.keep(offset, Verdict::Missed(miss));
            ledger.give_up(offset, next);
        });
        Ok(true)
    }

    /// A batch of the dead letter for `record`.
    fn letter(&self, record: &Stored<'_>, retry: &Retry, to: &str) -> Vec<u8> {
        let (info, stamp) = (self.info(), record.stamp);
        let mut headers = record.body.headers.to_vec();
        for (name, value) in [
            ("strandlog-group", &info.name),
            ("strandlog-version", &stamp.version.to_string()),
            ("strandlog-attempts", &retry.attempts.to_string()),
            ("strandlog-reason", &retry.reason),
        ] {
            put_header(&mut headers, name, Some(value.as_bytes()));
        }
        // With the time, since a `buffered` topic may give an offset out twice.
        let id = format!("{}:{}:{}:{}", info.id, self.parts.options.id, stamp.offset, stamp.time);
        let key = [to.as_bytes(), b"/", record.body.key].concat();
        let mut batch = Vec::new();
        let body = Body { key: &key, id: Some(id.as_bytes()), headers: &headers, ..record.body };
        Item::encode(Terms::default(), &body, &mut batch);
        batch
    }
}
