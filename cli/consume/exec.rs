//! The consumer of `--exec`: keys side by side, and each key's records in turn.
//!
//! The client's own handler loop has no way to decline a record, which an exact
//! `--limit` and a closed pipe both need.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use strandlog_client::{Consumer, Delivery};
use strandlog_model::{Error, ErrorKind};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Ends;
use super::shell::{Ran, Shell};
use crate::exit::{Done, Stop};
use crate::output;
use crate::output::record::Shown;
use crate::schema::Decoder;

/// What the jobs share.
struct Crew<'a> {
    shell: &'a Shell,
    decoder: &'a Decoder,
    /// The commands that may still be started. To stop, it is set to 0.
    left: Cell<u64>,
    /// After a lost connection a key comes again, and must wait for the command that has it.
    busy: RefCell<HashSet<String>>,
    freed: Notify,
}

/// Runs commands until one of `ends` comes, and then waits for those that have started.
pub async fn run(
    consumer: &mut Consumer,
    ends: &mut Ends,
    shell: &Shell,
    decoder: &Decoder,
    jobs: usize,
) -> Done {
    let crew = Crew {
        shell,
        decoder,
        left: Cell::new(ends.left),
        busy: RefCell::default(),
        freed: Notify::new(),
    };
    let (mut running, mut done, mut interrupted) = (FuturesUnordered::new(), Ok(()), false);
    while crew.left.get() > 0 || !running.is_empty() {
        let idle = ends.idle.end(consumer);
        let step = tokio::select! {
            biased;
            () = ends.interrupts.next() => {
                if std::mem::replace(&mut interrupted, true) {
                    let message = "killed the running commands; their records come again";
                    return Err(Error::new(ErrorKind::Failed, message).into());
                }
                if !running.is_empty() {
                    output::tell("note", "waiting for the running commands; another signal kills them");
                }
                crew.left.set(0);
                Ok(())
            }
            Some(step) = running.next() => step,
            delivery = consumer.next(), if running.len() < jobs && crew.left.get() > 0 => {
                delivery.map(|delivery| running.push(crew.work(delivery))).map_err(Stop::from)
            }
            idle = idle, if running.is_empty() => return done.and(idle.map_err(Stop::from)),
        };
        ends.idle.interrupt();
        if step.is_err() {
            crew.left.set(0);
            done = done.and(step);
        }
    }
    if !interrupted && done.is_ok() {
        ends.left = 0;
    }
    done
}

impl Crew<'_> {
    async fn work(&self, delivery: Delivery) -> Done {
        let keep_alive = async {
            loop {
                sleep(delivery.ack_wait() / 4).await;
                delivery.extend();
            }
        };
        let failure = tokio::select! {
            failure = self.in_turn(&delivery) => failure?,
            never = keep_alive => never,
        };
        if let Some(reason) = failure {
            delivery.nack(reason, None);
        }
        Ok(())
    }

    async fn in_turn(&self, delivery: &Delivery) -> Done<Option<String>> {
        let whole_topic = delivery.epoch().is_some() && delivery.records()[0].seq().is_some();
        let key = if whole_topic { "" } else { delivery.key() };
        while !self.busy.borrow_mut().insert(key.to_owned()) {
            self.freed.notified().await;
        }
        let failure = self.until_failure(delivery).await;
        self.busy.borrow_mut().remove(key);
        self.freed.notify_waiters();
        failure
    }

    async fn until_failure(&self, delivery: &Delivery) -> Done<Option<String>> {
        self.decoder.learn(delivery.records()).await?;
        for (index, record) in delivery.records().iter().enumerate() {
            if self.left.get() == 0 || delivery.is_lost() {
                break;
            }
            self.left.update(|left| left - 1);
            let attempt = delivery.attempt_at(index);
            let value = self.decoder.show(record, Shown::of(record, &mut Vec::new()), |shown| {
                shown.body.value.unwrap_or_default().to_vec()
            });
            let reason = match self.shell.run(record, &value, attempt, delivery.epoch()).await? {
                Ran::Done(None) => {
                    delivery.ack_first(index + 1);
                    continue;
                }
                Ran::Done(Some(reply)) => {
                    delivery.reply(record, reply)?;
                    continue;
                }
                Ran::Failed(reason) => reason,
            };
            // Commands write to our stdout, and would all fail for no fault of their records.
            if !self.shell.replies && output::is_closed() {
                return Err(Stop::ClosedPipe);
            }
            let (key, version) = (record.key(), record.version());
            let last_line = reason.lines().next_back().unwrap_or_default();
            output::tell(
                "note",
                format_args!("attempt {attempt} at {key} v{version} failed: {last_line}"),
            );
            return Ok(Some(reason));
        }
        Ok(None)
    }
}
