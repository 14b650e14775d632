//! The gateway's consumers, each found by its token, its group and its name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use strandlog_gateway::{Lease, home_of};
use strandlog_model::cluster::ClusterStatus;
use strandlog_model::sync::lock;
use strandlog_model::{Result, Token, TokenId, check_name};
use strandlog_text::input::answer::Answer;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::clerk::{Answers, Clerk, Fate, Pull, Visit};
use super::desk::Desk;
use crate::api::room::{Hold, Kind};
use crate::call::Shared;

/// The requests that may wait for one clerk. More wait their turn.
const VISITS: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub group: String,
    token: Option<u64>,
    pub consumer: Option<String>,
}

impl Name {
    pub fn new(token: Option<&Token>, group: &str, consumer: Option<&str>) -> Result<Self> {
        check_name("group", group)?;
        consumer.iter().try_for_each(|name| check_name("consumer", name))?;
        let token = token.and_then(Token::id).map(|id| id.0);
        Ok(Self { group: group.to_owned(), token, consumer: consumer.map(str::to_owned) })
    }

    /// The node of a cluster that is to keep this consumer.
    pub fn home<'a>(&self, status: &'a ClusterStatus) -> &'a str {
        let Self { group, token, consumer } = self;
        let name = format!("{}/{group}/{}", token.unwrap_or(0), consumer.as_deref().unwrap_or(""));
        let gateways = status.nodes.iter().filter(|node| node.http.is_some());
        home_of(name.as_bytes(), gateways).map_or(&status.node, |node| &node.address)
    }
}

#[derive(Default)]
pub(crate) struct Desks(Mutex<HashMap<Name, mpsc::Sender<Visit>>>);

impl Desks {
    /// The way to the consumer `name`, if there is that.
    pub(super) fn find(&self, name: &Name) -> Option<mpsc::Sender<Visit>> {
        lock(&self.0).get(name).filter(|inbox| !inbox.is_closed()).cloned()
    }
}

/// Speaks for a consumer, with a token that has been checked.
pub(super) struct Asker {
    pub shared: Arc<Shared>,
    pub token: Option<Token>,
    pub client: Lease,
    pub name: Name,
}

impl Asker {
    /// A hold of nothing yet.
    pub fn hold(&self, kind: Kind) -> Hold {
        self.shared.gateway.room.hold(self.name.token.map(TokenId), kind)
    }

    /// Takes lines from this gateway's consumer. There are none if `deadline` comes first.
    pub async fn pull(
        &self,
        limit: usize,
        ack_wait: Duration,
        deadline: Instant,
    ) -> Result<Vec<u8>> {
        loop {
            self.shared.stopping().now_or_never().map_or(Ok(()), Err)?;
            let ((reply, mut replied), inbox) = (oneshot::channel(), self.open().await?);
            _ = inbox.send(Visit::Pull(Pull { limit, ack_wait, reply })).await;
            tokio::select! {
                biased;
                // Without a reply, its consumer was just closing.
                lines = &mut replied => if let Ok(lines) = lines { return lines },
                stopping = self.shared.stopping() => return Err(stopping),
                () = sleep_until(deadline) => {
                    replied.close();
                    return replied.try_recv().unwrap_or(Ok(Vec::new()));
                }
            }
        }
    }

    /// Gives `answers` to this gateway's consumer. Without one, all are stale.
    pub async fn settle(&self, answers: Vec<Answer>) -> Result<Vec<Fate>> {
        let ((reply, replied), count) = (oneshot::channel(), answers.len());
        match self.shared.gateway.desks.find(&self.name) {
            Some(inbox) => _ = inbox.send(Visit::Answers(Answers { answers, reply })).await,
            None => drop(reply),
        }
        replied.await.unwrap_or_else(|_| Ok(vec![Fate::Stale; count]))
    }

    /// The way to its consumer, which joins if it has to.
    async fn open(&self) -> Result<mpsc::Sender<Visit>> {
        let Self { shared, client, name, .. } = self;
        if let Some(inbox) = shared.gateway.desks.find(name) {
            return Ok(inbox);
        }
        let mut place = self.hold(Kind::Consumers);
        place.try_set(1)?;
        let consumer = tokio::select! {
            biased;
            consumer = client.consumer(&name.group).into_future() => consumer?,
            // It would wait for its shards for ever.
            stopping = shared.stopping() => return Err(stopping),
        };

        let mut desks = lock(&shared.gateway.desks.0);
        // Another pull may have come first. This consumer has asked for nothing, and just leaves.
        if let Some(inbox) = desks.get(name).filter(|inbox| !inbox.is_closed()) {
            return Ok(inbox.clone());
        }
        let (inbox, visits) = mpsc::channel(VISITS);
        desks.insert(name.clone(), inbox.clone());
        let decoder = shared.gateway.schemas.decoder(client, false);
        let desk = Desk::new(&consumer.group(), decoder, self.hold(Kind::DeliveredBytes));
        let (shared, name, client) = (shared.clone(), name.clone(), client.clone());
        tokio::spawn(async move {
            let has_moved = || {
                let status = shared.cluster.get().map(|cluster| cluster.status());
                status.is_some_and(|status| name.home(&status) != status.node)
            };
            Clerk::new(consumer, desk, client.shards()).run(visits, &shared, has_moved).await;
            let mut desks = lock(&shared.gateway.desks.0);
            if desks.get(&name).is_some_and(mpsc::Sender::is_closed) {
                desks.remove(&name);
            }
            drop((client, place));
        });
        Ok(inbox)
    }
}
