//! Appends that wait for groups. A batch is answered, and its credit goes back, as soon as it is
//! stored, so it holds up no other append. A task of its own then passes its verdicts on.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use strandlog_engine::{Pending, Receipt, Wait, WaitFor};
use strandlog_model::wait::{Awaited, Resumption};
use strandlog_model::{Offset, Result, limits};
use strandlog_wire::encode;
use strandlog_wire::message::{self, Appended, ArchivedAppendAndWait, AwaitedGroup, Verdicts};

use super::credit::Cost;
use super::outbox::Promise;
use super::{Connection, broken};

/// What a batch asks to wait for.
pub(super) struct Asked {
    /// The id for its verdicts.
    id: u64,
    /// `None` for the topic's commit group.
    groups: Option<Vec<String>>,
}

impl Asked {
    pub fn of(frame: &ArchivedAppendAndWait<'_>) -> Result<Self> {
        let most = limits::WAIT_GROUPS * (limits::NAME_BYTES + 1);
        let names = str::from_utf8(&frame.groups).ok().filter(|names| names.len() <= most);
        let names = names.ok_or_else(|| broken("an append's groups are too long, or not UTF-8"))?;
        let groups = names.split_terminator('/').map(str::to_owned);
        Ok(Self { id: frame.wait.into(), groups: (!frame.commit_group).then(|| groups.collect()) })
    }

    pub fn wait_for(&self) -> WaitFor<'_> {
        self.groups.as_deref().map_or(WaitFor::CommitGroup, WaitFor::Groups)
    }
}

/// A wait as its connection lists it. It can be cancelled while its records are looked up.
#[derive(Default)]
pub(super) struct Watch {
    wait: OnceCell<Wait>,
    is_cancelled: Cell<bool>,
}

impl Watch {
    pub fn cancel(&self) {
        self.is_cancelled.set(true);
        self.wait.get().inspect(|wait| wait.cancel());
    }
}

impl Connection {
    pub(super) fn answer_waiting(
        self: &Rc<Self>,
        id: u64,
        cost: Cost,
        asked: &Asked,
        result: Result<(Receipt, Option<Pending>)>,
    ) {
        match result {
            Ok((receipt, Some(pending))) => {
                let ticket = receipt.ticket;
                self.promise(
                    ticket,
                    id,
                    Promise::Pending(receipt, cost, Box::new((asked.id, pending))),
                );
            }
            plain => self.answer_append(id, cost, plain.map(|(receipt, _)| receipt)),
        }
    }

    /// Tells that a batch is stored, and passes on its verdicts under the id `stream`.
    pub(super) fn begin_wait(
        self: &Rc<Self>,
        id: u64,
        appended: Appended<'_>,
        (stream, pending): (u64, Pending),
    ) {
        let watch = pending.wait.and_then(|wait| Some((self.list_wait(stream).ok()?, wait)));
        let groups = pending.groups.into_iter().map(|(id, name)| AwaitedGroup { id: id.0, name });
        let (epoch, watching) = (pending.epoch.0, watch.is_some());
        let frame = message::Pending { appended, epoch, watching, groups: groups.collect() };
        self.send(|out| _ = encode(out, id, &frame));
        if let Some((watch, wait)) = watch {
            self.pass_verdicts(stream, watch, Ok(wait));
        }
    }

    pub(super) fn resume_wait(self: &Rc<Self>, id: u64, mut asked: Resumption) -> Result<()> {
        let watch = self.list_wait(id)?;
        self.spawn_call(async move |connection| {
            let wait = match connection.check_awaited(&mut asked).await {
                Ok(()) => connection.shard().resume_wait(connection.tenant(), &asked).await,
                Err(error) => Err(error),
            };
            connection.pass_verdicts(id, watch, wait);
        });
        Ok(())
    }

    /// A verdict may carry a reply, so a scoped token gets only those on keys that it may append to.
    async fn check_awaited(&self, asked: &mut Resumption) -> Result<()> {
        let pass = self.pass()?;
        if pass.scope()?.is_none() {
            return Ok(());
        }
        for record in &mut asked.records {
            match record {
                Awaited::Duplicate(key, ..) => pass.check_append(key.as_str().as_bytes())?,
                Awaited::At(at) => match self.shard().key_at(self.tenant(), asked.topic, *at).await
                {
                    Some(key) => pass.check_append(&key).map_err(|error| {
                        error
                            .with_message("this token may not append the records that it waits for")
                    })?,
                    // It is told that the shard no longer knows.
                    None => *at = Offset(u64::MAX),
                },
            }
            self.pause().await;
        }
        Ok(())
    }

    fn list_wait(&self, id: u64) -> Result<Rc<Watch>> {
        let mut waits = self.waits.borrow_mut();
        if id == 0 || waits.contains_key(&id) {
            return Err(broken(format!("the id {id} is in use")));
        }
        Ok(waits.entry(id).or_default().clone())
    }

    fn pass_verdicts(self: &Rc<Self>, id: u64, watch: Rc<Watch>, wait: Result<Wait>) {
        self.spawn(async move |connection| {
            let passed = async {
                let wait = wait.map(|wait| watch.wait.get_or_init(|| wait))?;
                let is_heard = || !watch.is_cancelled.get() && !connection.closed.get();
                while is_heard()
                    && let Some(verdicts) = wait.next().await?
                {
                    let mut told = Vec::new();
                    verdicts.into_iter().for_each(|each| each.encode(&mut told));
                    let (_turn, _) = connection.turn_to_produce().await;
                    if is_heard() {
                        connection.send(|out| _ = encode(out, id, &Verdicts { told: &told }));
                    }
                }
                Ok(())
            };
            let passed = passed.await;
            // One that was cancelled is no longer listed, and its id may be another's by now.
            if !watch.is_cancelled.get() {
                connection.waits.borrow_mut().remove(&id);
                passed.err().inspect(|error| connection.fail(id, error));
            }
        });
    }
}
