//! The consumer of `--manual`: records go out on stdout, and answers come in on stdin.
//!
//! Answers are taken even while a write is blocked. Otherwise a program that
//! answers in bursts and this one could each wait for the other to read.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, OptionFuture};
use strandlog_client::{Consumer, Delivery};
use strandlog_text::input::answer::{Answer, Verdict};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::{Ends, Lines, stdin};
use crate::exit::{Done, Stop};
use crate::output::{self, Out};
use crate::signal::GRACE;

/// The longest between two looks at the deadlines and the pipe.
const SWEEP: Duration = Duration::from_millis(100);

/// A delivery whose first unacknowledged record was printed.
struct Held {
    delivery: Delivery,
    deadline: Instant,
}

/// The records that await an answer, by key.
struct Desk {
    held: HashMap<String, Held>,
    out: Out,
    lines: Lines,
    left: u64,
}

/// Serves the program until stdin closes or one of `ends` comes. At most `keys` await an answer.
pub async fn run(consumer: &mut Consumer, ends: &mut Ends, lines: Lines, keys: usize) -> Done {
    let mut desk = Desk { held: HashMap::new(), out: Out::open()?, lines, left: ends.left };
    let (mut answers, mut write) = (stdin::answers()?, Box::pin(Fuse::terminated()));
    let mut sweep = interval(SWEEP);
    sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while desk.left > 0 || !desk.held.is_empty() {
        if write.is_terminated() && !desk.out.buffer.is_empty() {
            write.set(desk.out.flush_aside().fuse());
        }
        let has_room = |desk: &Desk| desk.held.len() < keys && desk.left > 0 && !desk.out.is_full();
        let idle = desk.held.is_empty().then(|| ends.idle.end(consumer));
        tokio::select! {
            biased;
            () = ends.interrupts.next() => {
                std::iter::from_fn(|| answers.try_recv().ok()?.ok()).for_each(|it| desk.settle(it));
                break;
            }
            answer = answers.recv() => {
                let Some(answer) = answer else { break };
                desk.settle(answer?);
                ends.idle.interrupt();
            }
            written = &mut write => written?,
            _ = sweep.tick() => {
                if !desk.held.is_empty() {
                    desk.expire(Instant::now());
                } else if output::is_closed() {
                    return Err(Stop::ClosedPipe);
                }
            }
            delivery = consumer.next(), if has_room(&desk) => {
                ends.idle.interrupt();
                let mut next = Some(delivery?);
                while let Some(delivery) = next {
                    desk.lines.prepare(&delivery).await?;
                    desk.offer(delivery);
                    next = if has_room(&desk) { consumer.try_next()? } else { None };
                }
            }
            Some(idle) = OptionFuture::from(idle) => {
                idle?;
                break;
            }
        }
    }
    ends.left = desk.left;
    // So that the output does not end in half a line.
    if write.is_terminated() { Ok(()) } else { timeout(GRACE, write).await.unwrap_or(Ok(())) }
}

impl Desk {
    /// Prints the first unacknowledged record of `delivery`, or else lets it go.
    fn offer(&mut self, delivery: Delivery) {
        let Some(record) = delivery.unacked().first().filter(|_| self.left > 0) else { return };
        let (key, index) =
            (record.key().to_owned(), delivery.records().len() - delivery.unacked().len());
        self.lines.put(&mut self.out.buffer, &delivery, index);
        self.left -= 1;
        // An earlier delivery of the key has timed out, or the server would not have sent this one.
        self.held.insert(key, Held { deadline: Instant::now() + delivery.ack_wait(), delivery });
    }

    fn settle(&mut self, Answer { key, version, verdict, .. }: Answer) {
        let awaited =
            |held: &Held| held.delivery.unacked().first().is_some_and(|it| it.version() == version);
        if !self.held.get(&key).is_some_and(awaited) {
            let note = format!("ignored an answer for {key} v{version}, which does not await one");
            return output::tell("note", note);
        }
        let Some(Held { delivery, .. }) = self.held.remove(&key) else { return };
        match verdict {
            Verdict::Ack { reply } => {
                let record = &delivery.unacked()[0];
                match reply.map(|reply| delivery.reply(record, reply)) {
                    None => delivery.ack_through(record),
                    Some(Ok(())) => {}
                    Some(Err(error)) => return delivery.nack(error.message(), None),
                }
                // After a lost connection, the rest may already be with another consumer.
                if !delivery.unacked().is_empty() && !delivery.is_lost() {
                    self.offer(delivery);
                }
            }
            Verdict::Nack { reason, delay } => delivery.nack(reason, delay),
            Verdict::Extend => {
                delivery.extend();
                self.held
                    .insert(key, Held { deadline: Instant::now() + delivery.ack_wait(), delivery });
            }
        }
    }

    /// Makes room where the server has taken a record back. If it is a moment
    /// late in that, the nack still counts the attempt, which a release would not.
    fn expire(&mut self, now: Instant) {
        for (_, held) in self.held.extract_if(|_, held| held.deadline <= now) {
            held.delivery.nack("no answer within the ack wait", None);
        }
    }
}
