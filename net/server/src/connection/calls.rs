//! The requests that come as JSON: administration, and the opening of streams.

use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use strandlog_engine::catalog::Wish;
use strandlog_model::{Error, ErrorKind, Key, KeyHash, Result, TopicChange};
use strandlog_wire::call::{self, PAGE, Request, Stuck, Welcome};

use super::credit::{FIRST_CREDIT, FULL_CREDIT};
use super::{Connection, broken};

/// Calls that one connection may have under way. Its next frames wait in the socket.
pub(super) const CALLS: usize = 256;

fn json(reply: impl Serialize) -> Result<Value> {
    serde_json::to_value(reply).map_err(|error| Error::new(ErrorKind::Failed, error.to_string()))
}

impl Connection {
    pub(super) fn call(self: &Rc<Self>, id: u64, request: &[u8]) -> Result<()> {
        let opened = match call::parse_request(request) {
            Ok(Request::Hello { .. }) => {
                self.greeted.set(true);
                self.send(|out| call::put_reply(out, id, &self.welcome()));
                Ok(())
            }
            _ if !self.greeted.get() => {
                return Err(broken("the first frame must be the call hello"));
            }
            Ok(Request::Read { selection, resume, credit }) => {
                self.read(id, selection, resume, credit)
            }
            Ok(Request::Keys { pattern, after, credit }) => {
                self.list_keys(id, pattern, &after, credit)
            }
            Ok(Request::Join { group, epoch }) => self.join(id, group, epoch),
            Ok(Request::Wait { wait }) => self.resume_wait(id, wait),
            Ok(request) => {
                self.spawn_call(async move |connection| match connection.answer(request).await {
                    Ok(reply) => connection.send(|out| call::put_reply(out, id, &reply)),
                    Err(error) => connection.fail(id, &error),
                });
                Ok(())
            }
            Err(error) => Err(error),
        };
        opened.err().iter().for_each(|error| self.fail(id, error));
        Ok(())
    }

    /// Runs `call` to its end, even if the connection closes: it may be writing the log.
    pub(super) fn spawn_call(self: &Rc<Self>, call: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        self.calls.set(self.calls.get() + 1);
        self.spawn(async |connection| {
            call(&connection).await;
            connection.calls.set(connection.calls.get() - 1);
            connection.changed.notify();
        });
    }

    fn welcome(&self) -> Welcome {
        Welcome {
            server: env!("CARGO_PKG_VERSION").to_owned(),
            identity: self.seat.post.settings.identity.clone(),
            shards: self.seat.post.shards(),
            shard: self.shard().options().id,
            credit: FIRST_CREDIT as u32,
            window: FULL_CREDIT as u32,
        }
    }

    async fn answer(&self, request: Request) -> Result<Value> {
        let (shard, tenant) = (self.shard(), self.tenant);
        let wish = async |name: &str, wish| self.seat.post.wish(tenant, name, wish).await;
        let topic = |name: &str| json(shard.catalog().topics.get(tenant, name)?);
        let group = |name: &str| json(shard.catalog().groups.get(tenant, name)?);
        match request {
            Request::Ping {} => json(()),
            Request::Stats {} => json(self.seat.stats()),
            Request::Flush {} => json(shard.flush().await?),

            // Through the writer also if this shard knows the topic, since the others may not yet.
            Request::UseTopic { name } => {
                wish(&name, Wish::CreateTopic { settings: TopicChange::new() })
                    .await
                    .and_then(|()| topic(&name))
            }
            Request::CreateTopic { name, settings } => {
                wish(&name, Wish::CreateTopic { settings }).await.and_then(|()| topic(&name))
            }
            Request::SetTopic { name, settings } => {
                wish(&name, Wish::SetTopic { settings }).await.and_then(|()| topic(&name))
            }
            Request::DeleteTopic { name } => json(wish(&name, Wish::DeleteTopic).await?),
            Request::GetTopic { name } => topic(&name),
            Request::ListTopics { after } => {
                json(shard.catalog().topics.after(tenant, &after).take(PAGE).collect::<Vec<_>>())
            }
            Request::TopicUsage { name } => json(shard.usage(tenant, &name)?),
            Request::DeleteKey { key } => json(shard.delete(tenant, &key).await?),
            Request::KeyStart { key } => json(shard.key_start(tenant, &key).await?),
            Request::CountKeys { pattern } => json(shard.count_keys(tenant, &pattern).await?),
            Request::ListGaps { topic, from } => json(shard.gaps_of(tenant, &topic, from, PAGE)),

            Request::CreateGroup { name, pattern, settings } => {
                wish(&name, Wish::CreateGroup { pattern, settings })
                    .await
                    .and_then(|()| group(&name))
            }
            Request::SetGroup { name, settings } => {
                wish(&name, Wish::SetGroup { settings }).await.and_then(|()| group(&name))
            }
            Request::DeleteGroup { name } => json(wish(&name, Wish::DeleteGroup).await?),
            Request::GetGroup { name } => group(&name),
            Request::ListGroups { after } => {
                json(shard.catalog().groups.after(tenant, &after).take(PAGE).collect::<Vec<_>>())
            }
            Request::GroupStatus { name } => {
                json(shard.with_group(tenant, &name, async |it| it.status().await).await?)
            }
            Request::StuckKeys { name, from, older_than } => {
                let (keys, next) = shard
                    .with_group(tenant, &name, async |it| it.stuck(from, older_than, PAGE).await)
                    .await?;
                json(Stuck { keys, next })
            }
            Request::WhyKey { name, key } => json(
                shard.with_group(tenant, &name, async |it| it.why(self.own(&key)?).await).await?,
            ),
            Request::RetryKeys { name, pattern } => {
                json(shard.with_group(tenant, &name, async |it| it.retry(&pattern).await).await?)
            }
            Request::SkipRecord { name, key, version } => json(
                shard
                    .with_group(tenant, &name, async |it| it.skip(self.own(&key)?, version).await)
                    .await?,
            ),
            Request::ResetGroup { name, pattern, from } => json(
                shard.with_group(tenant, &name, async |it| it.reset(pattern, from).await).await?,
            ),

            Request::Hello { .. }
            | Request::Read { .. }
            | Request::Keys { .. }
            | Request::Join { .. }
            | Request::Wait { .. } => {
                unreachable!("`call` answers these itself")
            }
        }
    }

    /// `key`, unless another shard owns it: this one would call it idle.
    fn own<'a>(&self, key: &'a Key) -> Result<&'a Key> {
        let (catalog, options) = (self.shard().catalog(), self.shard().options());
        let hash = KeyHash::of(key.as_str().as_bytes());
        match catalog
            .topics
            .find(self.tenant, key.topic())
            .map(|topic| topic.shard_of(hash, options.shards))
        {
            Some(owner) if owner != options.id => {
                Err(Error::new(ErrorKind::Moved, format!("{key} belongs to shard {owner}")))
            }
            _ => Ok(key),
        }
    }
}
