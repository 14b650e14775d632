//! How an append's result finds its way back. A batch's records share one receipt.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use strandlog_model::{Error, Result, Timestamp, Version};

use crate::hub::lock;

/// A record that the server has, as durably as its topic asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// Its place in its key. For a duplicate, that of the first record with its id.
    pub version: Version,
    /// Whether its id was known, so that nothing new was stored.
    pub duplicate: bool,
    /// Its broker time. For a duplicate, the time of this attempt.
    pub time: Timestamp,
    /// Its place in its topic, if the topic's order is total and it is no duplicate.
    pub seq: Option<u64>,
}

/// What became of one record, in few bytes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    /// `nth` counts the stored records before it in its batch.
    Stored {
        version: Version,
        nth: u32,
    },
    Duplicate(Version),
    /// The place of its error.
    Failed(u32),
}

#[derive(Debug)]
pub(super) enum Answer {
    Each {
        time: Timestamp,
        first_seq: Option<u64>,
        fates: Vec<Fate>,
        errors: Vec<Error>,
    },
    Failed(Error),
    /// The topic moved, and each record went into another batch.
    Forwarded(Vec<Ticket>),
}

#[derive(Debug, Default)]
pub(super) struct Receipt {
    answer: OnceLock<Answer>,
    wakers: Mutex<Vec<Waker>>,
}

impl Receipt {
    pub fn resolve(&self, answer: Answer) {
        _ = self.answer.set(answer);
        let wakers = std::mem::take(&mut *lock(&self.wakers));
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// The result of one [`push`](crate::Producer::push): await it, ask it, or drop it.
///
/// Dropping it does not take the record back.
#[derive(Debug)]
pub struct Ticket {
    receipt: Arc<Receipt>,
    index: u32,
    /// The place of its waker in the receipt, once it has been polled.
    waker: Option<u32>,
}

impl Ticket {
    #[inline]
    pub(super) fn new(receipt: Arc<Receipt>, index: u32) -> Self {
        Self { receipt, index, waker: None }
    }

    pub(super) fn failed(error: Error) -> Self {
        let receipt = Receipt::default();
        receipt.resolve(Answer::Failed(error));
        Self::new(Arc::new(receipt), 0)
    }

    /// The ticket of the record `places` further on in the same atomic append.
    pub(super) fn further(&self, places: u32) -> Self {
        Self::new(self.receipt.clone(), self.index + places)
    }

    /// The result, if it has come.
    #[inline]
    pub fn try_result(&self) -> Option<Result<Appended>> {
        let index = self.index as usize;
        match self.receipt.answer.get()? {
            &Answer::Each { time, first_seq, ref fates, ref errors } => Some(match fates[index] {
                Fate::Stored { version, nth } => {
                    let seq = first_seq.map(|first| first.saturating_add(nth.into()));
                    Ok(Appended { version, duplicate: false, time, seq })
                }
                Fate::Duplicate(version) => {
                    Ok(Appended { version, duplicate: true, time, seq: None })
                }
                Fate::Failed(place) => Err(errors[place as usize].clone()),
            }),
            Answer::Failed(error) => Some(Err(error.clone())),
            Answer::Forwarded(tickets) => tickets[index].try_result(),
        }
    }
}

impl Future for Ticket {
    type Output = Result<Appended>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let ticket = self.get_mut();
        loop {
            if let Some(result) = ticket.try_result() {
                return Poll::Ready(result);
            }
            if let Some(Answer::Forwarded(tickets)) = ticket.receipt.answer.get() {
                *ticket = tickets[ticket.index as usize].further(0);
                continue;
            }
            let mut wakers = lock(&ticket.receipt.wakers);
            // The answer is set before the wakers are taken, so this cannot miss it.
            if ticket.receipt.answer.get().is_none() {
                match ticket.waker {
                    Some(place) => wakers[place as usize].clone_from(context.waker()),
                    None => {
                        ticket.waker = Some(wakers.len() as u32);
                        wakers.push(context.waker().clone());
                    }
                }
                return Poll::Pending;
            }
        }
    }
}
