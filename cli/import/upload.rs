//! The second pass, which appends rows as they are read and counts the answers.

use std::collections::VecDeque;
use std::pin::pin;

use futures_util::FutureExt;
use strandlog_client::{Appended, Client, Producer, Ticket};
use strandlog_model::record::Body;
use strandlog_model::{Error, ErrorKind, Result, Version};
use strandlog_text::input::append::{make_snapshot, new_record};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Typing;
use super::args::Args;
use super::plan::Plan;
use super::rejects::Rejects;
use super::rows::{self, Sink};
use super::source::Source;
use crate::output::Progress;
use crate::output::count;

/// Bounds the tickets behind one that a slow shard holds up.
const UNANSWERED: usize = 1 << 20;
/// The snapshots that may be under way, and their bytes beyond the last one's.
const SNAPSHOTS: usize = 64;
const SNAPSHOT_BYTES: usize = 8 << 20;
/// How many skipped rows are named on stderr.
const NAMED: u64 = 5;

/// What became of the rows.
#[derive(Default)]
pub struct Totals {
    /// Records that were stored.
    pub records: u64,
    /// Records whose id was known. `None` if no record had an id.
    pub duplicates: Option<u64>,
}

/// Appends all of `sources`, and waits for every answer. It blocks, so it must not run in a task.
pub fn all(
    client: &Client,
    sources: &[Source],
    plan: &Plan,
    typing: &mut Typing,
    args: &Args,
    rejects: &mut Rejects,
) -> Result<Totals> {
    let bytes = sources.iter().map(|source| (!source.is_live()).then_some(source.len)).sum();
    let progress = Progress::new("importing", bytes);
    let mut upload = Upload {
        runtime: Handle::current(),
        client,
        producer: client.producer(),
        sources,
        source: 0,
        unanswered: VecDeque::new(),
        snapshots: VecDeque::new(),
        totals: Totals { records: 0, duplicates: plan.id.as_ref().map(|_| 0) },
        failure: None,
        in_doubt: false,
        args,
        rejects,
        progress: &progress,
    };
    let read = sources.iter().enumerate().try_for_each(|(index, source)| {
        upload.source = index;
        typing.begin(index);
        let read = source
            .stream(&progress)
            .and_then(|stream| rows::read(stream, plan, typing, &mut upload));
        read.map_err(|error| error.at(&source.name))
    });
    // Also after an error, so that it can say exactly what was stored.
    upload.collect(0);
    upload.collect_snapshots(0);
    let Some(error) = upload.failure.or(read.err()) else { return Ok(upload.totals) };
    let (records, doubt) = (upload.totals.records, if upload.in_doubt { "At least " } else { "" });
    let stored =
        format!("{} {}", count(records, "record"), if records == 1 { "was" } else { "were" });
    Err(Error::new(error.kind(), format!("{error}. {doubt}{stored} stored")))
}

struct Upload<'a> {
    runtime: Handle,
    client: &'a Client,
    producer: Producer,
    sources: &'a [Source],
    source: usize,
    /// Each with its source and line.
    unanswered: VecDeque<(Ticket, usize, u64)>,
    snapshots: VecDeque<Snapshot>,
    totals: Totals,
    /// The earliest answer that ends the import.
    failure: Option<Error>,
    /// Some record may or may not be stored.
    in_doubt: bool,
    args: &'a Args,
    rejects: &'a mut Rejects,
    progress: &'a Progress,
}

/// A row that is on its way to become a snapshot.
struct Snapshot {
    task: JoinHandle<Result<Appended>>,
    key: String,
    bytes: usize,
    source: usize,
    line: u64,
}

impl Upload<'_> {
    /// Takes the answers that have come, and waits until at most `allowed` are missing.
    #[inline]
    fn collect(&mut self, allowed: usize) {
        loop {
            let must_wait = self.unanswered.len() > allowed;
            let Some((ticket, source, line)) = self.unanswered.front_mut() else { return };
            let answer = match ticket.try_result() {
                Some(answer) => answer,
                None if must_wait => self.runtime.block_on(ticket),
                None => return,
            };
            let (source, line) = (*source, *line);
            self.unanswered.pop_front();
            self.count(source, line, answer);
        }
    }

    #[inline]
    fn count(&mut self, source: usize, line: u64, answer: Result<Appended>) {
        match answer {
            Ok(Appended { duplicate: false, .. }) => self.totals.records += 1,
            Ok(_) => *self.totals.duplicates.get_or_insert(0) += 1,
            Err(error) => self.refused(source, line, error),
        }
    }

    /// Makes the record of `ticket` its key's snapshot, once it is stored.
    #[cold]
    fn take_snapshot(&mut self, line: u64, ticket: Ticket, body: &Body<'_>) {
        let (client, key) = (self.client.clone(), String::from_utf8_lossy(body.key).into_owned());
        let value = body.value.unwrap_or_default().to_vec();
        let (bytes, own) = (value.len(), key.clone());
        let task =
            self.runtime.spawn(async move { make_snapshot(&client, ticket, &own, &value).await });
        self.snapshots.push_back(Snapshot { task, key, bytes, source: self.source, line });
    }

    /// Like [`Upload::collect`], for the snapshots.
    fn collect_snapshots(&mut self, allowed: usize) {
        while let Some(oldest) = self.snapshots.front()
            && (self.snapshots.len() > allowed
                || oldest.task.is_finished()
                || self.snapshots.iter().map(|it| it.bytes).sum::<usize>() > SNAPSHOT_BYTES)
            && let Some(Snapshot { task, source, line, .. }) = self.snapshots.pop_front()
        {
            let answer = self.runtime.block_on(task);
            let failed = |error| Err(Error::new(ErrorKind::Failed, format!("{error}")));
            self.count(source, line, answer.unwrap_or_else(failed));
        }
    }

    #[cold]
    fn refused(&mut self, source: usize, line: u64, error: Error) {
        self.in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
        self.totals.records += u64::from(error.unacknowledged().is_some_and(|it| !it.duplicate));
        let failure = match error.kind() {
            ErrorKind::Conflict | ErrorKind::BadInput => {
                self.reject(source, line, error, None).err()
            }
            _ => Some(error.at(format_args!("line {line}"))),
        };
        self.failure = self.failure.take().or(failure.map(|it| it.at(&self.sources[source].name)));
    }

    fn reject(&mut self, source: usize, line: u64, cause: Error, row: Option<&[u8]>) -> Result<()> {
        let name = &self.sources[source].name;
        self.rejects.add(name, line, &cause, row)?;
        if !self.args.skip_bad {
            return Err(cause.at(format_args!("line {line}")));
        }
        if self.rejects.count <= NAMED {
            self.progress.note(format_args!("skipped line {line} of {name}: {cause}"));
        } else if self.rejects.count == NAMED + 1 {
            self.progress.note("more rows are skipped; --rejects FILE lists them all");
        }
        Ok(())
    }
}

impl Sink for Upload<'_> {
    fn wants_values(&self) -> bool {
        true
    }

    #[inline]
    fn record(&mut self, line: u64, expect: Option<Version>, body: &Body<'_>) -> Result<()> {
        self.collect(UNANSWERED);
        // If a snapshot's line is refused, the lines after it must not go on another history.
        let own = self.snapshots.iter().rev().position(|it| it.key.as_bytes() == body.key);
        self.collect_snapshots(own.unwrap_or(SNAPSHOTS - 1));
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if body.id.is_some() {
            self.totals.duplicates.get_or_insert(0);
        }
        let mut record = self.args.wait.apply(new_record(expect, body));
        if let Some(timeout) = self.args.timeout {
            record = record.wait_timeout(timeout);
        }
        let ticket = {
            let mut push = pin!(self.producer.push(record));
            // Nearly every push is done at once, and need not pay for entering the runtime.
            (&mut push).now_or_never().unwrap_or_else(|| self.runtime.block_on(push))?
        };
        match body.is_snapshot {
            true => self.take_snapshot(line, ticket, body),
            false => self.unanswered.push_back((ticket, self.source, line)),
        }
        Ok(())
    }

    fn bad(&mut self, line: u64, cause: Error, row: &[u8]) -> Result<()> {
        self.reject(self.source, line, cause, Some(row))
    }

    fn note(&mut self, text: String) {
        // The first pass has told of files.
        let source = &self.sources[self.source];
        if source.is_live() {
            self.progress.note(format_args!("{} {text}", source.name));
        }
    }
}
