//! How an append's result finds its way back. A batch's records share one receipt.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use strandlog_model::sync::lock;
use strandlog_model::{Error, Result, Timestamp, Version};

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

/// A record that its groups have acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replied {
    /// Where it is stored.
    pub appended: Appended,
    /// One for each group that it waited for, in the order in which they were named.
    pub replies: Vec<Reply>,
}

impl Replied {
    /// The first reply that a consumer gave.
    pub fn value(&self) -> Option<&[u8]> {
        self.replies.iter().find_map(|reply| reply.value.as_deref())
    }

    /// That reply, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.value()?).ok()
    }
}

/// One group's ack of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The group.
    pub group: String,
    /// What its consumer attached to the ack.
    pub value: Option<Vec<u8>>,
    /// False if the consumer may have attached a reply that the server no longer has. It keeps
    /// them in memory only, so that can happen to a duplicate or after a lost connection.
    pub is_known: bool,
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

/// What became of each record of a stored batch.
#[derive(Debug)]
pub(super) struct Fates {
    pub time: Timestamp,
    pub first_seq: Option<u64>,
    pub each: Vec<Fate>,
    pub errors: Vec<Error>,
}

impl Fates {
    #[inline]
    pub fn result(&self, index: usize) -> Result<Appended> {
        let time = self.time;
        match self.each[index] {
            Fate::Stored { version, nth } => {
                let seq = self.first_seq.map(|first| first.saturating_add(nth.into()));
                Ok(Appended { version, duplicate: false, time, seq })
            }
            Fate::Duplicate(version) => Ok(Appended { version, duplicate: true, time, seq: None }),
            Fate::Failed(place) => Err(self.errors[place as usize].clone()),
        }
    }
}

#[derive(Debug)]
pub(super) enum Answer {
    Each(Fates),
    Failed(Error),
    /// Each record has another receipt: the topic moved, or it waits for groups.
    Forwarded(Vec<Ticket>),
    /// The groups have acknowledged the one record of this receipt.
    Acked(Appended, Vec<Reply>),
}

#[derive(Debug, Default)]
pub(super) struct Receipt {
    answer: OnceLock<Answer>,
    wakers: Mutex<Vec<Waker>>,
    /// Set if it is for one record that is stored, and waits for groups.
    stored: Option<Appended>,
}

impl Receipt {
    pub fn of_stored(appended: Appended) -> Self {
        Self { stored: Some(appended), ..Self::default() }
    }

    pub fn resolve(&self, answer: Answer) {
        _ = self.answer.set(answer);
        let wakers = std::mem::take(&mut *lock(&self.wakers));
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Waits for the answer to its whole batch.
    pub async fn answer(&self) -> &Answer {
        poll_fn(|context| {
            let mut wakers = lock(&self.wakers);
            let answer = self.answer.get();
            if answer.is_none() && !wakers.iter().any(|it| it.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
            answer.map_or(Poll::Pending, Poll::Ready)
        })
        .await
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
            Answer::Each(fates) => Some(fates.result(index)),
            Answer::Failed(error) => Some(Err(error.clone())),
            Answer::Forwarded(tickets) => tickets[index].try_result(),
            Answer::Acked(appended, _) => Some(Ok(*appended)),
        }
    }

    /// Waits only until the record is stored, and not for its groups. The ticket stays good.
    pub async fn stored(&mut self) -> Result<Appended> {
        poll_fn(|context| self.poll_until(context, |receipt| receipt.stored)).await
    }

    /// Waits for the result, and also gives what the consumers replied.
    pub async fn replied(mut self) -> Result<Replied> {
        let appended = (&mut self).await?;
        let replies = match self.receipt.answer.get() {
            Some(Answer::Acked(_, replies)) => replies.clone(),
            _ => Vec::new(),
        };
        Ok(Replied { appended, replies })
    }

    /// Follows the record from receipt to receipt, up to its result or one that is `enough`.
    #[inline]
    fn poll_until(
        &mut self,
        context: &Context<'_>,
        enough: impl Fn(&Receipt) -> Option<Appended>,
    ) -> Poll<Result<Appended>> {
        loop {
            if let Some(appended) = enough(&self.receipt) {
                return Poll::Ready(Ok(appended));
            }
            match self.receipt.answer.get() {
                Some(Answer::Forwarded(tickets)) => {
                    *self = tickets[self.index as usize].further(0);
                    continue;
                }
                Some(_) if let Some(result) = self.try_result() => return Poll::Ready(result),
                _ => {}
            }
            let mut wakers = lock(&self.receipt.wakers);
            // The answer is set before the wakers are taken, so this cannot miss it.
            if self.receipt.answer.get().is_none() {
                match self.waker {
                    Some(place) => wakers[place as usize].clone_from(context.waker()),
                    None => {
                        self.waker = Some(wakers.len() as u32);
                        wakers.push(context.waker().clone());
                    }
                }
                return Poll::Pending;
            }
        }
    }
}

impl Future for Ticket {
    type Output = Result<Appended>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().poll_until(context, |_| None)
    }
}
