//! One shard's records, one at a time, across lost connections.
//!
//! A loss is met only after every record before it was taken, so the stream
//! that replaces it starts exactly where the user stands.

use std::sync::{Arc, Mutex};

use strandlog_model::sync::lock;
use strandlog_model::{Gap, Pattern, Position, Result, Selection, ShardId};
use strandlog_wire::call::Request;
use strandlog_wire::message;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::mailbox::{Carrier, Mailbox, Part};
use crate::link::End;
use crate::{Client, Record};

/// The bytes that one reader may have waiting, over all shards, and the least for each.
const READ_WINDOW: u32 = 4 << 20;
const SHARD_WINDOW: u32 = 128 << 10;

/// The credit for each of a reader's `feeds`.
pub(super) fn window(feeds: usize) -> u32 {
    (READ_WINDOW / feeds.max(1) as u32).max(SHARD_WINDOW)
}

#[derive(Debug)]
pub(super) enum Source {
    Records(Selection),
    /// The keys that sort after `after`.
    Keys {
        pattern: Pattern,
        after: String,
    },
}

#[derive(Debug)]
pub(super) struct Feed {
    client: Client,
    pub shard: ShardId,
    source: Source,
    mailbox: Arc<Mailbox>,
    stream: Option<u64>,
    window: u32,
    /// Bytes that were taken, and not yet granted again.
    owed: u32,
    /// When it stops reconnecting. Set by a loss, and cleared by a frame.
    deadline: Option<Instant>,
    /// The frame being taken apart, and how far that has come.
    part: Option<(Part, usize)>,
    head: Option<Record>,
    /// Covers exactly the records that were taken.
    pub position: Option<Position>,
    /// All of history was taken.
    pub caught_up: bool,
    pub ended: bool,
}

impl Feed {
    pub fn open(
        client: &Client,
        shard: ShardId,
        source: Source,
        position: Option<Position>,
        window: u32,
        bell: &Arc<Notify>,
    ) -> Self {
        let mut feed = Self {
            client: client.clone(),
            shard,
            source,
            mailbox: Arc::new(Mailbox { letters: Mutex::default(), bell: bell.clone() }),
            stream: None,
            window,
            owed: 0,
            deadline: None,
            part: None,
            head: None,
            position,
            caught_up: false,
            ended: false,
        };
        feed.request();
        feed
    }

    fn request(&mut self) {
        let hub = self.client.hub();
        let credit = self.window;
        let request = match &self.source {
            Source::Records(selection) => {
                Request::Read { selection: selection.clone(), resume: self.position, credit }
            }
            Source::Keys { pattern, after } => {
                Request::Keys { pattern: pattern.clone(), after: after.clone(), credit }
            }
        };
        if !matches!(&self.source, Source::Records(selection) if selection.follow) {
            self.deadline.get_or_insert_with(|| Instant::now() + hub.dialer.retry_for());
        }
        let listener = Box::new(Carrier { mailbox: self.mailbox.clone(), gap: None });
        self.owed = 0;
        self.stream = Some(hub.link(self.shard).open(request, self.deadline, listener));
    }

    /// Whether the shard has answered at all.
    pub fn has_begun(&mut self) -> Result<bool> {
        Ok(self.part.is_some() || self.receive()?)
    }

    /// Makes the next record the head if it has come. It stops at a gap and,
    /// unless `live`, where history ends.
    #[inline]
    pub fn peek(&mut self, live: bool) -> Result<Option<&Record>> {
        while self.head.is_none() {
            match &mut self.part {
                Some((part, _)) if part.gap.is_some() => break,
                Some((part, at)) if *at < part.records.len() => {
                    self.head = Some(Record::decode(&part.records, at, part.total)?);
                }
                Some(_) => self.finish_part(),
                None if self.ended || (self.caught_up && !live) => break,
                None => {
                    if !self.receive()? {
                        break;
                    }
                }
            }
        }
        Ok(self.head.as_ref())
    }

    pub fn head(&self) -> Option<&Record> {
        self.head.as_ref()
    }

    /// Takes the head, and moves the position past it.
    #[inline]
    pub fn take(&mut self) -> Option<Record> {
        let record = self.head.take()?;
        let (part, at) = self.part.as_ref()?;
        self.position = Some(Position { next: record.offset().next(), ..part.position });
        if *at == part.records.len() {
            if let Source::Keys { after, .. } = &mut self.source {
                record.key().clone_into(after);
            }
            self.finish_part();
        }
        Some(record)
    }

    /// Leaves out a listing's keys up to `last`. If all that has come is among them, it asks anew.
    pub fn jump(&mut self, last: &str) -> Result<()> {
        while self.peek(true)?.is_some_and(|record| record.key() <= last) {
            self.take();
        }
        if let (Source::Keys { pattern, .. }, None, false) = (&self.source, &self.head, self.ended)
        {
            let source = Source::Keys { pattern: pattern.clone(), after: last.to_owned() };
            *self =
                Self::open(&self.client, self.shard, source, None, self.window, &self.mailbox.bell);
        }
        Ok(())
    }

    /// Whether [`Feed::peek`] has stopped at a gap.
    pub fn is_at_gap(&self) -> bool {
        self.part.as_ref().is_some_and(|(part, _)| part.gap.is_some())
    }

    /// Takes the gap that it has stopped at, and moves the position past it.
    pub fn take_gap(&mut self) -> Option<Gap> {
        let (part, _) = self.part.as_mut()?;
        let gap = part.gap.take()?;
        self.owed = self.owed.saturating_add(message::Gap::CREDIT);
        if part.records.is_empty() {
            self.finish_part();
        }
        Some(*gap)
    }

    /// Takes the next frame whole, if it has come. That is in place of taking records.
    pub fn take_part(&mut self) -> Result<Option<Part>> {
        if self.ended || !self.receive().inspect_err(|_| self.stop())? {
            return Ok(None);
        }
        let part = self.part.as_ref().map(|(part, _)| part.clone());
        self.take_gap();
        self.finish_part();
        Ok(part)
    }

    pub fn widen(&mut self, bytes: u32) {
        self.window = self.window.saturating_add(bytes);
        if let Some(stream) = self.stream {
            self.client.hub().link(self.shard).grant(stream, bytes);
        }
    }

    /// Whether it is in the middle of a frame.
    pub fn is_within_part(&self) -> bool {
        self.part.is_some()
    }

    fn finish_part(&mut self) {
        let Some((part, _)) = self.part.take() else { return };
        self.position = Some(part.position);
        self.caught_up |= part.caught_up || part.end;
        self.owed = self.owed.saturating_add(part.records.len() as u32);
        if part.end {
            (self.ended, self.stream) = (true, None);
        } else if let Some(stream) = self.stream
            && self.owed >= self.window / 4
        {
            self.client.hub().link(self.shard).grant(stream, std::mem::take(&mut self.owed));
        }
    }

    /// Takes the next frame out of the mailbox, if there is one.
    fn receive(&mut self) -> Result<bool> {
        let letter = lock(&self.mailbox.letters).pop_front();
        match letter {
            None => Ok(false),
            Some(Ok(part)) => {
                (self.part, self.deadline) = (Some((part, 0)), None);
                Ok(true)
            }
            Some(Err(End::Lost(_))) if self.deadline.is_none_or(|at| Instant::now() < at) => {
                self.request();
                Ok(false)
            }
            Some(Err(End::Lost(error) | End::Failed(error))) => Err(error),
        }
    }

    /// Tells the shard to stop. The position stays.
    pub fn stop(&mut self) {
        if let Some(stream) = self.stream.take() {
            self.client.hub().link(self.shard).cancel(stream);
        }
        lock(&self.mailbox.letters).clear();
        (self.part, self.head, self.ended) = (None, None, true);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.stop();
    }
}
