//! Passing a batch through its topic's hooks.
//!
//! That comes before the batch is applied, and gives way to other work meanwhile. A record that is
//! refused takes down only its own atomic append.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use strandlog_model::batch::Outcome;
use strandlog_model::bytes::Reader;
use strandlog_model::extension::Accepted;
use strandlog_model::record::Body;
use strandlog_model::{Error, ErrorKind, Result, limits};

use super::check::Checked;
use super::waiting::REFUSAL_BYTES;
use crate::catalog::Source;
use crate::stages::{Hooks, Stride};
use crate::{Batch, Sender, Shard};

/// How soon a batch that a hook holds back notices a change of its mind.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// What is to become of each record of a batch.
pub(super) trait Rulings {
    /// For the record with `number` and `body`: the body and the schema to store, or its outcome.
    fn of<'a>(&'a self, number: usize, body: &'a [u8]) -> Result<(&'a [u8], u32), &'a [u8]>;
}

/// Those of a topic with no hooks.
pub(super) struct AsTheyAre;

impl Rulings for AsTheyAre {
    #[inline(always)]
    fn of<'a>(&'a self, _: usize, body: &'a [u8]) -> Result<(&'a [u8], u32), &'a [u8]> {
        Ok((body, 0))
    }
}

/// What `hooks` have made of a batch.
#[derive(Clone)]
pub(super) struct Hooked {
    pub hooks: Rc<Hooks>,
    rulings: Vec<Ruling>,
    /// The changed bodies and the encoded refusals.
    bytes: Vec<u8>,
    /// By how much the records have grown; those that have shrunk do not count.
    pub growth: usize,
    /// What the refusals take in the batch's answer.
    pub refusal_bytes: usize,
}

#[derive(Clone)]
enum Ruling {
    Keep { schema: u32 },
    Change { schema: u32, body: Range<u32> },
    Refuse { outcome: Range<u32> },
}

impl Rulings for Hooked {
    #[inline]
    fn of<'a>(&'a self, number: usize, body: &'a [u8]) -> Result<(&'a [u8], u32), &'a [u8]> {
        let bytes = |range: &Range<u32>| &self.bytes[range.start as usize..range.end as usize];
        match &self.rulings[number] {
            Ruling::Keep { schema } => Ok((body, *schema)),
            Ruling::Change { schema, body } => Ok((bytes(body), *schema)),
            Ruling::Refuse { outcome } => Err(bytes(outcome)),
        }
    }
}

impl Shard {
    pub(super) async fn run_hooks(
        &self,
        hooks: Rc<Hooks>,
        batch: &Batch<'_>,
        records: &Checked<'_>,
    ) -> Result<Hooked> {
        // A shard keeps answers for resends, and reasons must not push earlier ones out.
        let kept =
            |sender: Sender| self.producers.borrow().answer_bytes(batch.tenant, sender.producer);
        let room = REFUSAL_BYTES.saturating_sub(batch.sender.map_or(0, kept)) / 2;
        hooks.load(self, |extension| extension.hook()).await?;
        let delay = || hooks.with(|all, _| all.iter_mut().map(|hook| hook.delay()).max());
        while let Some(delay) = delay().filter(|delay| !delay.is_zero()) {
            self.runtime().sleep(delay.min(LOOK_AGAIN)).await;
            self.check_running()?;
        }
        hooks.with(|all, _| all.iter_mut().for_each(|hook| hook.pass(records.bytes())));

        let rulings = Vec::with_capacity(records.each().len());
        let mut hooked = Hooked { hooks, rulings, bytes: Vec::new(), growth: 0, refusal_bytes: 0 };
        let (mut stride, mut each) = (Stride::default(), records.each());
        for run in records.runs() {
            let (before, mut refusal) = ((hooked.bytes.len(), hooked.growth), None);
            for record in each.by_ref().take(run.len()) {
                if refusal.is_none() {
                    refusal = hooked.rule(record.body(), records.bytes()).err();
                    if stride.is_over_after(record.body().len(), refusal.is_some()) {
                        self.runtime().pause().await;
                        self.check_running()?;
                    }
                }
            }
            if let Some(error) = refusal {
                hooked.bytes.truncate(before.0);
                hooked.growth = before.1;
                hooked.refuse(run, &error, room);
            }
        }
        Ok(hooked)
    }
}

impl Hooked {
    /// Adds the ruling on the next record of a batch of `batch_bytes`, unless that is refused.
    #[inline]
    fn rule(&mut self, encoded: &[u8], batch_bytes: usize) -> Result<()> {
        let body = Body::decode(&mut Reader::new(encoded))?;
        let Accepted { value, schema, .. } = self.hooks.with(|hooks, sources| {
            let mut so_far = Accepted::default();
            for (hook, source) in hooks.iter_mut().zip(sources) {
                let value = so_far.value.as_ref().map_or(body.value, Option::as_deref);
                let accepted = hook.check(&Body { value, ..body });
                let accepted = accepted.map_err(|error| refusal(source, body.key, &error))?;
                // No other hook may vouch for a schema.
                so_far.schema =
                    if matches!(source, Source::Schema(_)) { accepted.schema } else { 0 };
                so_far.value = accepted.value.or(so_far.value);
            }
            Ok::<_, Error>(so_far)
        })?;
        let Some(value) = value else {
            self.rulings.push(Ruling::Keep { schema });
            return Ok(());
        };
        let (changed, start) = (Body { value: value.as_deref(), ..body }, self.bytes.len());
        changed.check().map_err(|error| error.at("after the topic's hook"))?;
        self.growth += changed.encoded_len().saturating_sub(encoded.len());
        if batch_bytes + self.growth > limits::BATCH_BYTES {
            let (key, limit) = (String::from_utf8_lossy(body.key), limits::BATCH_BYTES);
            return Err(Error::new(
                ErrorKind::Limit,
                format!(
                    "the topic's hook has made the batch with {key} larger than the limit of \
                     {limit} bytes; append fewer records at a time"
                ),
            ));
        }
        changed.encode(&mut self.bytes);
        self.rulings.push(Ruling::Change { schema, body: start as u32..self.bytes.len() as u32 });
        Ok(())
    }

    /// Refuses the records of `run`. They are told why while all reasons fit in `room`.
    fn refuse(&mut self, run: Range<usize>, error: &Error, room: usize) {
        let start = self.bytes.len();
        Outcome::Refused(error.clone()).encode(&mut self.bytes);
        let reasons = room.saturating_sub(self.refusal_bytes) / (self.bytes.len() - start);
        if reasons == 0 {
            self.bytes.truncate(start);
        }
        let middle = self.bytes.len();
        Outcome::put_brief_refusal(error, &mut self.bytes);
        self.rulings.truncate(run.start);
        for at in 0..run.len() {
            let outcome = if at < reasons { start..middle } else { middle..self.bytes.len() };
            self.refusal_bytes += outcome.len();
            self.rulings.push(Ruling::Refuse { outcome: outcome.start as u32..outcome.end as u32 });
        }
    }

    /// The same for the batch without the rising `runs`.
    pub fn without(&self, runs: impl Iterator<Item = Range<usize>>) -> Self {
        let mut is_out = vec![false; self.rulings.len()];
        runs.for_each(|run| is_out[run].fill(true));
        let (mut rest, mut is_out) = (self.clone(), is_out.into_iter());
        rest.rulings.retain(|_| is_out.next() == Some(false));
        rest
    }
}

/// What the sender of a record is told. It is never of a kind that has a client send it again.
#[cold]
fn refusal(source: &Source, key: &[u8], error: &Error) -> Error {
    let (key, why) = (String::from_utf8_lossy(key), error.message());
    let why = &why[..why.floor_char_boundary(limits::REASON_BYTES)];
    match (error.kind(), source) {
        (ErrorKind::BadInput, Source::Schema(_)) => {
            Error::bad_input(format!("the value for {key} does not fit {source}: {why}"))
        }
        (kind @ (ErrorKind::BadInput | ErrorKind::Denied), _) => {
            Error::new(kind, format!("{source} refused the record for {key}: {why}"))
        }
        (kind, _) => {
            let kind = if kind == ErrorKind::Limit { kind } else { ErrorKind::Failed };
            Error::new(kind, format!("{source} failed on the record for {key}: {why}"))
        }
    }
}
