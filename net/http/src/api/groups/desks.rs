//! The gateway's consumers, each found by its token, its group and its name.

use std::collections::HashMap;
use std::sync::Mutex;

use strandlog_gateway::Lease;
use strandlog_model::{Result, check_name};
use tokio::sync::mpsc;

use super::clerk::{Clerk, Visit};
use super::desk::Desk;
use crate::api::room::Kind;
use crate::call::Call;
use crate::lock;

/// The requests that may wait for one clerk. More wait their turn.
const VISITS: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub group: String,
    token: Option<u64>,
    consumer: Option<String>,
}

impl Name {
    /// The consumer that a `call` with a checked token speaks for.
    pub fn of(call: &Call) -> Result<Self> {
        let (group, consumer) = (call.path("name"), call.query.text("consumer"));
        check_name("group", group)?;
        consumer.iter().try_for_each(|name| check_name("consumer", name))?;
        let token = call.token().and_then(|token| token.id()).map(|id| id.0);
        Ok(Self { group: group.to_owned(), token, consumer: consumer.map(str::to_owned) })
    }
}

#[derive(Default)]
pub(crate) struct Desks(Mutex<HashMap<Name, mpsc::Sender<Visit>>>);

impl Desks {
    /// The way to the consumer `name`, if there is that.
    pub(super) fn find(&self, name: &Name) -> Option<mpsc::Sender<Visit>> {
        lock(&self.0).get(name).filter(|inbox| !inbox.is_closed()).cloned()
    }

    /// The same, and it has the consumer join if it has to.
    pub(super) async fn open(
        &self,
        call: &Call,
        client: &Lease,
        name: &Name,
    ) -> Result<mpsc::Sender<Visit>> {
        if let Some(inbox) = self.find(name) {
            return Ok(inbox);
        }
        let mut place = call.hold(Kind::Consumers);
        place.try_set(1)?;
        let consumer = client.consumer(&name.group).await?;

        let mut desks = lock(&self.0);
        // Another pull may have come first. This consumer has asked for nothing, and just leaves.
        if let Some(inbox) = desks.get(name).filter(|inbox| !inbox.is_closed()) {
            return Ok(inbox.clone());
        }
        let (inbox, visits) = mpsc::channel(VISITS);
        desks.insert(name.clone(), inbox.clone());
        let decoder = call.shared.gateway.schemas.decoder(client, false);
        let desk = Desk::new(&consumer.group(), decoder, call.hold(Kind::DeliveredBytes));
        let (shared, name, client) = (call.shared.clone(), name.clone(), client.clone());
        tokio::spawn(async move {
            Clerk::new(consumer, desk, client.shards()).run(visits, &shared).await;
            let mut desks = lock(&shared.gateway.desks.0);
            if desks.get(&name).is_some_and(mpsc::Sender::is_closed) {
                desks.remove(&name);
            }
            drop((client, place));
        });
        Ok(inbox)
    }
}
