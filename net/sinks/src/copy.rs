//! Copies a table's records from a follower to a writer, until something fails.
//!
//! The mark is committed with exactly the records that its cursor covers. A sync opens the
//! read again: all that was acknowledged before is then history, and the end of history commits.

use std::collections::HashMap;
use std::time::Duration;

use strandlog_client::{Client, Cursor, Event, Reader, Record, Setback};
use strandlog_model::cluster::Peering;
use strandlog_model::sink::{Row, Sink, Writer};
use strandlog_model::sync::lock;
use strandlog_model::{
    Error, ErrorKind, Gap, GapReason, Result, SchemaVersion, TableSettings, TableStatus,
};
use tokio::time::{Instant, sleep_until, timeout};

use crate::mark::Mark;
use crate::worker::{Asker, Desk};

/// The events that it takes between two looks at syncs and the time.
const STRIDE: usize = 1024;
/// The schema versions that it remembers.
const SCHEMAS: usize = 32;
/// How often a cluster's shards hear again how far it has got. One that moves forgets that.
const REMIND_EVERY: Duration = Duration::from_secs(5);
/// How long it waits for them to hear it. A node that is down must not hold up the table.
const TELLING: Duration = Duration::from_secs(1);

pub(crate) struct Copier<'a> {
    desk: &'a mut Desk,
    client: Client,
    writer: Box<dyn Writer>,
    /// Counts what is not committed yet, too.
    mark: Mark,
    /// When the next commit is, if there is anything for it.
    due: Option<Instant>,
    /// The cursor of the last commit, and in a cluster when the shards are next told of it.
    committed: Option<Cursor>,
    reminder: Option<Instant>,
    has_new_gaps: bool,
    is_caught_up: bool,
    schemas: HashMap<u32, Option<SchemaVersion>>,
}

enum Cue {
    Event(Result<Option<Event>>),
    Sync(Asker),
    Due,
    Remind,
    Stop,
}

impl<'a> Copier<'a> {
    pub fn open(desk: &'a mut Desk, sink: &dyn Sink) -> Result<Self> {
        let (table, server, tenant) = (&desk.table, desk.server.clone(), desk.table.tenant);
        let (mut builder, mut reminder) = (Client::builder(), None);
        if let Some(Peering { secret, tls_ca }) = server.peering() {
            builder = builder.peer(secret, Some(tenant));
            if let Some(pem) = tls_ca {
                builder = builder.tls_ca(pem);
            }
            reminder = Some(Instant::now() + REMIND_EVERY);
        }
        let client = builder.connect_through(move |shard| server.connect(shard, tenant));
        let client = desk.runtime.block_on(client)?;
        desk.check_wanted()?;
        let writer = sink.open(&table.name, &table.settings)?;
        let pattern = &table.settings.pattern;
        let mark = Mark::resume(writer.mark().as_deref(), client.identity(), tenant, pattern)?;
        let mut status = lock(&desk.status);
        let error = status.error.take();
        *status = TableStatus { facts: writer.facts(), error, ..mark.status() };
        drop(status);
        let (due, committed, has_new_gaps, is_caught_up, schemas) = Default::default();
        Ok(Self {
            desk,
            client,
            writer,
            mark,
            due,
            committed,
            reminder,
            has_new_gaps,
            is_caught_up,
            schemas,
        })
    }

    /// Returns `Ok` when it is told to stop.
    pub fn run(mut self) -> Result<()> {
        let mut reader = self.read(false)?;
        loop {
            let mut is_deleted = false;
            match self.next_cue(&mut reader) {
                Cue::Stop => return Ok(()),
                Cue::Sync(asker) => self.desk.later.push(asker),
                Cue::Due => self.commit(&reader)?,
                Cue::Remind => self.tell_shards(),
                Cue::Event(mut next) => {
                    for left in (0..STRIDE).rev() {
                        match next {
                            Ok(Some(event)) => self.take(event, &reader)?,
                            Ok(None) => break,
                            Err(error) => {
                                is_deleted = error.kind() == ErrorKind::NotFound;
                                is_deleted.then_some(()).ok_or(error)?;
                                break;
                            }
                        }
                        next = if left > 0 { reader.try_next_event() } else { Ok(None) };
                    }
                }
            }
            if is_deleted || (self.is_caught_up && !self.desk.later.is_empty()) {
                self.mark.cursor = Some(reader.cursor());
                reader = self.read(is_deleted)?;
            }
        }
    }

    fn next_cue(&mut self, reader: &mut Reader) -> Cue {
        let (due, reminder, Desk { runtime, syncs, .. }) =
            (self.due, self.reminder, &mut *self.desk);
        let until = |time: Option<Instant>| sleep_until(time.unwrap_or_else(Instant::now));
        runtime.block_on(async {
            tokio::select! {
                biased;
                asker = syncs.recv() => asker.map_or(Cue::Stop, Cue::Sync),
                () = until(due), if due.is_some() => Cue::Due,
                () = until(reminder), if reminder.is_some() => Cue::Remind,
                event = reader.next_event() => Cue::Event(event),
            }
        })
    }

    /// Opens the read at the mark's cursor, or as near to that as is left.
    fn read(&mut self, mut is_deleted: bool) -> Result<Reader> {
        let Desk { covered, later, syncs, .. } = &mut *self.desk;
        covered.extend(later.drain(..).chain(std::iter::from_fn(|| syncs.try_recv().ok())));
        self.is_caught_up = false;
        let pattern = self.desk.table.settings.pattern.clone();
        let reader = loop {
            // With a first version, a read also tells of what had gone before it began.
            let read = self.client.read(pattern.as_str()).from_version(1).follow();
            let read = read.after(self.mark.cursor.clone()).into_future();
            let (lost, cursor) = match (self.desk.runtime.block_on(read), &mut self.mark.cursor) {
                (Err(error), Some(it)) if error.kind() == ErrorKind::CursorLost => (error, it),
                (result, _) => break result?,
            };
            let salvage = self.client.salvage(pattern.as_str(), cursor);
            let setbacks = self.desk.runtime.block_on(salvage)?;
            if setbacks.is_empty() {
                return Err(lost);
            }
            for setback in setbacks {
                match setback {
                    Setback::TailLost { shard, records } => self.note_gap(
                        None,
                        format!(
                            "a crash or a restore took the last records of shard {shard}; the table \
                             keeps up to {records} of them, and their versions may come again"
                        ),
                    ),
                    _ => is_deleted = true,
                }
            }
        };
        if is_deleted {
            let topic = pattern.topic();
            let words = format!("the topic {topic:?} was deleted, perhaps with unread records");
            self.note_gap(None, words);
        }
        Ok(reader)
    }

    fn take(&mut self, event: Event, reader: &Reader) -> Result<()> {
        match event {
            Event::Record(record) => self.write(&record)?,
            // A repair or a restore settles these, and the table must not pass them until then.
            Event::Gap(gap @ Gap { reason: GapReason::Damaged, .. }) => {
                return Err(Error::damaged(gap.to_string()));
            }
            Event::Gap(gap) => self.note_gap(gap.records, gap.to_string()),
            Event::CaughtUp => {
                self.commit(reader)?;
                self.is_caught_up = true;
                let status = lock(&self.desk.status).clone();
                self.desk.covered.drain(..).for_each(|asker| _ = asker.send(Ok(status.clone())));
            }
            _ => {}
        }
        if self.writer.is_full() { self.commit(reader) } else { Ok(()) }
    }

    fn write(&mut self, record: &Record) -> Result<()> {
        let stored = record.as_stored();
        let id = stored.stamp.schema;
        if id != 0 && !self.schemas.contains_key(&id) {
            if self.schemas.len() == SCHEMAS {
                self.schemas.clear();
            }
            let schema = match self.desk.runtime.block_on(self.client.schema_by_id(id)) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                found => Some(found?),
            };
            self.schemas.insert(id, schema);
        }
        let mut row = Row::new(&stored);
        (row.seq, row.schema) = (record.seq(), self.schemas.get(&id).and_then(Option::as_ref));
        self.writer.write(row)?;
        self.mark.records = self.mark.records.saturating_add(1);
        if record.is_snapshot() {
            let (key, version) = (record.key(), record.version());
            self.note_gap(
                Some(1),
                format!("a snapshot stands in for {key} up to version {version}"),
            );
        }
        self.commit_soon();
        Ok(())
    }

    fn note_gap(&mut self, records: Option<u64>, words: String) {
        self.mark.note_gap(records, words);
        self.has_new_gaps = true;
        self.commit_soon();
    }

    fn commit_soon(&mut self) {
        let span = self.desk.table.settings.commit_after.unwrap_or(TableSettings::COMMIT_AFTER);
        self.due.get_or_insert_with(|| Instant::now() + span);
    }

    fn commit(&mut self, reader: &Reader) -> Result<()> {
        self.desk.check_wanted()?;
        self.mark.cursor = Some(reader.cursor());
        self.writer.commit(&self.mark.to_text())?;
        (self.due, self.desk.has_worked) = (None, true);
        let status = TableStatus { facts: self.writer.facts(), ..self.mark.status() };
        if std::mem::take(&mut self.has_new_gaps) {
            let (table, last) = (&self.desk.table.name, &status.last_gap);
            tracing::warn!(table, status.gaps, status.missed, last, "a table lacks records");
        }
        *lock(&self.desk.status) = status;
        self.committed.clone_from(&self.mark.cursor);
        self.tell_shards();
        Ok(())
    }

    fn tell_shards(&mut self) {
        let positions = self.committed.iter().flat_map(Cursor::positions).collect();
        let Desk { runtime, server, table, .. } = &*self.desk;
        let told = server.note_all_copied(table.id, positions);
        match &mut self.reminder {
            None => runtime.block_on(told),
            Some(reminder) => {
                _ = runtime.block_on(async { timeout(TELLING, told).await });
                *reminder = Instant::now() + REMIND_EVERY;
            }
        }
    }
}
