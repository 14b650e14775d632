//! Consumers: deliveries go out as the group makes them, and answers are applied as they are read.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future::or;

use strandlog_engine::{Consumer, Leaving, Parcel, Ticket};
use strandlog_model::wait::check_reply;
use strandlog_model::{Error, ErrorKind, GroupId, Result};
use strandlog_wire::call::{self, Joined};
use strandlog_wire::encode;
use strandlog_wire::message::{ArchivedAcks, ArchivedSettle, Deliveries, Delivery};

use super::outbox::{FRAME_SLACK, Promise};
use super::{Connection, Stream};

impl Connection {
    pub(super) fn join(self: &Rc<Self>, id: u64, group: GroupId, epoch: Option<u64>) -> Result<()> {
        let group = self.shard().group_by_id(self.tenant(), group)?;
        self.pass()?.check_group(&group.info())?;
        self.open_stream(id, || Ok(Stream::Consumer(Rc::new(group.join(epoch)?))))?;
        let Some(consumer) = self.consumer(id) else { return Ok(()) };
        self.spawn(async move |connection| {
            let Err(error) = connection.deliver(id, &consumer).await;
            consumer.leave(Leaving::Cleanly);
            // One that was cancelled is no longer listed, and its id may be another's by now.
            if connection.consumer(id).is_some_and(|listed| Rc::ptr_eq(&listed, &consumer)) {
                connection.streams.borrow_mut().remove(&id);
                connection.fail(id, &error);
            }
        });
        Ok(())
    }

    fn consumer(&self, id: u64) -> Option<Rc<Consumer>> {
        match self.streams.borrow().get(&id)? {
            Stream::Consumer(consumer) => Some(consumer.clone()),
            Stream::Read(_) => None,
        }
    }

    async fn deliver(&self, id: u64, consumer: &Consumer) -> Result<std::convert::Infallible> {
        let epoch = consumer.admitted().await?;
        self.send(|out| call::put_reply(out, id, &Joined { epoch }));
        let account = self.account();
        loop {
            // A delivery that waited for the rate would use up its ack wait.
            if !account.is_clear(&account.reads) {
                consumer.throttle(0);
                or(async { _ = account.until_clear(&account.reads).await }, consumer.ready()).await;
            }
            let most = account.frame_bytes(&account.reads).unwrap_or(usize::MAX);
            consumer.throttle(if self.seat.is_leaving.get() { 0 } else { most });
            consumer.ready().await;
            consumer.check()?;
            let (_turn, _) = self.turn_to_produce().await;
            let mut parcel = Parcel::default();
            consumer.take(&mut parcel)?;
            parcel.gaps.iter().for_each(|gap| self.send(|out| call::put_gap(out, id, gap)));
            if parcel.handouts.is_empty() {
                continue;
            }
            let records = parcel.handouts.iter().map(|handout| handout.records as usize).sum();
            account.note_output(records, parcel.records.len());
            let (ack_wait, total) = consumer.terms();
            let deliveries = parcel.handouts.iter().map(|handout| Delivery {
                id: handout.id,
                attempt: handout.attempt,
                records: handout.records,
            });
            let frame = Deliveries {
                ack_wait_nanos: ack_wait.as_nanos() as u64,
                total,
                deliveries: deliveries.collect(),
                records: &parcel.records,
            };
            self.send(|out| {
                // Or the deliveries, which come last, would have the records copied again.
                out.reserve(frame.records.len() + size_of_val(&*frame.deliveries) + FRAME_SLACK);
                encode(out, id, &frame);
            });
        }
    }

    /// The consumer `id`, once its group can take more answers.
    async fn answering(&self, id: u64) -> Result<Rc<Consumer>> {
        let ended = || {
            Error::new(ErrorKind::Fenced, "this consumer has ended, so its answers do not count")
        };
        let consumer = self.consumer(id).ok_or_else(ended)?;
        if consumer.group().is_backlogged() {
            consumer.commit().await?;
        }
        consumer.check().map(|()| consumer).map_err(|_| ended())
    }

    pub(super) async fn take_acks(self: &Rc<Self>, id: u64, frame: &ArchivedAcks) {
        let mut stale = Vec::new();
        let applied = async {
            frame
                .acks
                .iter()
                .flat_map(|it| it.reply.as_ref())
                .try_for_each(|it| check_reply(it))?;
            let consumer = self.answering(frame.consumer.into()).await?;
            for each in frame.acks.iter() {
                let (delivery, records) = (each.ack.delivery.into(), each.ack.records.into());
                match each.reply.as_ref() {
                    Some(reply) => consumer.reply(delivery, records, reply, &mut stale)?,
                    None => consumer.ack([(delivery, records)].into_iter(), &mut stale),
                }
            }
            // As a sign of life.
            consumer.grant(0, 0);
            Ok(consumer)
        };
        match applied.await {
            Ok(consumer) => self.confirm(id, consumer, stale),
            Err(error) => self.settled(id, Default::default(), Err(error)),
        }
    }

    pub(super) async fn settle(self: &Rc<Self>, id: u64, settle: &ArchivedSettle) {
        let consumer = match self.answering(settle.consumer.into()).await {
            Ok(consumer) => consumer,
            Err(error) => return self.settled(id, Default::default(), Err(error)),
        };
        let mut stale = Vec::new();
        consumer.ack(
            settle.acks.iter().map(|ack| (ack.delivery.into(), ack.records.into())),
            &mut stale,
        );
        consumer.extend(settle.extends.iter().map(|id| id.to_native()), &mut stale);
        for nack in settle.nacks.iter() {
            let delay =
                nack.delay_nanos.as_ref().map(|nanos| Duration::from_nanos(nanos.to_native()));
            consumer.nack(nack.delivery.into(), delay, &nack.reason, &mut stale);
        }
        consumer.release(settle.releases.iter().map(|id| id.to_native()), &mut stale);
        consumer.pause(settle.paused);
        consumer.grant(settle.deliveries.into(), settle.bytes.into());

        if settle.acks.is_empty() && settle.nacks.is_empty() {
            return self.settled(id, (stale, None), Ok(Ticket::default()));
        }
        self.confirm(id, consumer, stale);
    }

    /// Logs a consumer's answers, and tells it once they are durable.
    fn confirm(self: &Rc<Self>, id: u64, consumer: Rc<Consumer>, stale: Vec<u64>) {
        let since = Some(Instant::now());
        self.account().note_request();
        match consumer.try_commit() {
            Some(ticket) => self.settled(id, (stale, since), Ok(ticket)),
            None => self.spawn_call(async move |connection| {
                connection.settled(id, (stale, since), consumer.commit().await)
            }),
        }
    }

    fn settled(
        self: &Rc<Self>,
        id: u64,
        (stale, since): (Vec<u64>, Option<Instant>),
        logged: Result<Ticket>,
    ) {
        match logged {
            _ if id == 0 => {}
            Ok(ticket) => self.promise(ticket, id, Promise::Settled(stale, since)),
            // A handover has ended the consumer, and the farewell says that these did not count.
            Err(error)
                if error.kind() == ErrorKind::Fenced
                    && self.closed.get()
                    && self.seat.is_leaving.get() => {}
            Err(error) => self.fail(id, &error),
        }
    }
}
