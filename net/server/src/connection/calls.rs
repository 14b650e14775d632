//! The requests that come as JSON: administration, and the opening of streams.

use std::rc::Rc;
use std::time::Instant;

use serde::Serialize;
use serde_json::Value;
use strandlog_engine::Group;
use strandlog_engine::catalog::Wish;
use strandlog_model::{Error, ErrorKind, Key, KeyHash, Result, TopicChange};
use strandlog_wire::call::{self, PAGE, Request, Stuck};

use super::Connection;
use super::hello::not_hello;
use crate::catalog::{LEAD, Wished};
use crate::json;

/// Calls that one connection may have under way. Its next frames wait in the socket.
pub(super) const CALLS: usize = 256;

/// Whether only the node that writes the catalog can answer `request`.
fn needs_lead(request: &Request) -> bool {
    use Request::*;
    matches!(
        request,
        CreateTopic { .. }
            | SetTopic { .. }
            | DeleteTopic { .. }
            | CreateGroup { .. }
            | SetGroup { .. }
            | DeleteGroup { .. }
            | AddSchema { .. }
            | DeleteSchema { .. }
            | AddExtension { .. }
            | RemoveExtension { .. }
            | CreateTable { .. }
            | GetTable { .. }
            | ListTables { .. }
            | SyncTable { .. }
            | DeleteTable { .. }
            | CreateTenant { .. }
            | SetTenant { .. }
            | DeleteTenant { .. }
            | TenantUsage { .. }
            | ListUsage { .. }
            | CreateToken { .. }
            | RevokeToken { .. }
    )
}

impl Connection {
    pub(super) fn call(self: &Rc<Self>, id: u64, json: &[u8], file: Option<&[u8]>) -> Result<()> {
        let request = match file {
            None => call::parse_request(json),
            Some(file) => call::parse_upload(json, file),
        };
        let request = match request {
            Ok(Request::Hello { token, .. }) => return self.hello(id, token.as_ref()),
            Ok(Request::PeerHello { secret, tenant }) => {
                return self.peer_hello(id, &secret, tenant);
            }
            _ if !self.is_greeted() => return Err(not_hello()),
            request => request.and_then(|request| self.admit(&request).map(|()| request)),
        };
        let opened = match request {
            Ok(Request::Read { selection, resume, credit }) => {
                self.read(id, selection, resume, credit)
            }
            Ok(Request::Keys { pattern, after, credit }) => {
                self.list_keys(id, pattern, &after, credit)
            }
            Ok(Request::Join { group, epoch }) => self.join(id, group, epoch),
            Ok(Request::Wait { wait }) => self.resume_wait(id, wait),
            Ok(request) => request.file().map(|_| self.begin_upload()).transpose().map(|upload| {
                let since = Instant::now();
                let is_ping = matches!(request, Request::Ping {} | Request::Nodes {});
                self.spawn_call(async move |connection| {
                    let answer = connection.answer(&request).await;
                    drop(upload);
                    match answer {
                        Ok(reply) => connection.send(|out| call::put_reply(out, id, &reply)),
                        Err(error) => connection.fail(id, &error),
                    }
                    if !is_ping {
                        connection.seat.figures.borrow_mut().call.record(since.elapsed());
                    }
                    if connection.revokes_itself(&request) {
                        connection.is_resigning.set(false);
                        connection.close_if_revoked();
                    }
                });
            }),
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
            connection.note_finished();
        });
    }

    /// Checks that its token allows `request`, and counts it.
    fn admit(&self, request: &Request) -> Result<()> {
        self.pass()?.check(&self.shard().catalog(), request)?;
        if needs_lead(request) && !self.seat.post.catalog.is_lead() {
            let message =
                format!("only the node that has shard {LEAD} takes this call; ask that shard");
            let misdirected = Error::new(ErrorKind::Moved, message);
            return Err(if self.seat.id() == LEAD {
                self.seat.post.leaderless()
            } else {
                misdirected
            });
        }
        // Watching the server, and keeping a connection alive, are free.
        let is_free = matches!(request, Request::Ping {} | Request::Nodes {} | Request::Stats {});
        if !is_free && !request.is_about_tenants() {
            self.account().note_request();
        }
        self.is_resigning.set(self.revokes_itself(request));
        Ok(())
    }

    fn revokes_itself(&self, request: &Request) -> bool {
        let own = self.pass().ok().and_then(|pass| pass.token);
        matches!(request, Request::RevokeToken { id } if Some(*id) == own)
    }

    /// Has the catalog's writer grant `wish`, if `request` is still allowed by then.
    pub(super) async fn wish(&self, request: &Request, name: &str, wish: Wish) -> Result<()> {
        let _turn = self.account().wishes.enter().await;
        let (name, asker) = (name.to_owned(), Some((self.pass()?.clone(), request.clone())));
        self.seat.post.wish(Wished { tenant: self.tenant(), name, wish, asker }).await
    }

    /// Makes `call` on the group that has `name` now, which need not be the one that was checked.
    async fn on_group<T: Serialize>(
        &self,
        name: &str,
        call: impl AsyncFnOnce(&Group) -> Result<T>,
    ) -> Result<Value> {
        let checked = async |group: &Group| {
            self.pass()?.check_group(&group.info())?;
            call(group).await
        };
        json(self.shard().with_group(self.tenant(), name, checked).await?)
    }

    async fn answer(&self, request: &Request) -> Result<Value> {
        let (shard, tenant, pass) = (self.shard(), self.tenant(), self.pass()?);
        let wish = async |name: &str, wish| self.wish(request, name, wish).await;
        let topic = |name: &str| json(shard.catalog().topics.get(tenant, name)?);
        let group = |name: &str| {
            let group = shard.catalog().groups.get(tenant, name)?.clone();
            pass.check_group(&group).and_then(|()| json(group))
        };
        match request.clone() {
            Request::Ping {} => json(()),
            Request::Nodes {} => json(self.seat.post.membership()),
            Request::Stats {} if pass.role.is_server_wide() => json(self.seat.stats()),
            Request::Stats {} => json(self.seat.stats_of(tenant)),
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
                let catalog = shard.catalog();
                let seen =
                    catalog.topics.after(tenant, &after).filter(|it| pass.sees_topic(&it.name));
                json(seen.take(PAGE).collect::<Vec<_>>())
            }
            Request::TopicUsage { name } => json(shard.usage(tenant, &name)?),
            Request::Extent { topic, epoch } => json(shard.extent(tenant, &topic, epoch).await?),
            Request::Epoch {} => json(shard.epoch()),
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
                let catalog = shard.catalog();
                let seen = catalog.groups.after(tenant, &after).filter(|it| pass.sees_group(it));
                json(seen.take(PAGE).collect::<Vec<_>>())
            }
            Request::GroupStatus { name } => {
                self.on_group(&name, async |it| it.status().await).await
            }
            Request::StuckKeys { name, from, older_than } => {
                let page = async |it: &Group| {
                    it.stuck(from, older_than, PAGE).await.map(|(keys, next)| Stuck { keys, next })
                };
                self.on_group(&name, page).await
            }
            Request::WhyKey { name, key } => {
                self.on_group(&name, async |it| it.why(self.own(&key)?).await).await
            }
            Request::RetryKeys { name, pattern } => {
                self.on_group(&name, async |it| it.retry(&pattern).await).await
            }
            Request::SkipRecord { name, key, version } => {
                self.on_group(&name, async |it| it.skip(self.own(&key)?, version).await).await
            }
            Request::ResetGroup { name, pattern, from } => {
                self.on_group(&name, async |it| it.reset(pattern, from).await).await
            }

            Request::AddSchema { .. } => self.add_schema(request).await,
            Request::GetSchema { name, version } => self.show_schema(&name, version),
            Request::GetSchemaById { id } => {
                json(shard.catalog().sources.schema_by_id(tenant, id)?)
            }
            Request::ListSchemas { after } => json(self.schemas_after(&after)),
            Request::DeleteSchema { name } => json(wish(&name, Wish::DeleteSchema).await?),
            Request::AddExtension { name, file } => {
                json(self.add_extension(request, &name, file).await?)
            }
            Request::ListExtensions { after } => json(self.extensions_after(&after)),
            Request::RemoveExtension { name } => json(self.remove_extension(request, &name).await?),

            Request::CreateTable { name, tenant, settings } => {
                self.create_table(request, (&name, tenant), settings).await
            }
            Request::GetTable { name } => json(self.table_status(shard.catalog().table(&name)?)),
            Request::ListTables { after } => {
                let catalog = shard.catalog();
                json(
                    catalog
                        .tables_after(&after)
                        .map(|it| self.table_status(it))
                        .collect::<Vec<_>>(),
                )
            }
            Request::SyncTable { name } => json(self.sync_table(&name).await?),
            Request::DeleteTable { name } => json(wish(&name, Wish::DeleteTable).await?),

            Request::CreateTenant { name, quotas } => wish(&name, Wish::CreateTenant { quotas })
                .await
                .and_then(|()| self.show_tenant(&name)),
            Request::SetTenant { name, quotas } => {
                wish(&name, Wish::SetTenant { quotas }).await.and_then(|()| self.show_tenant(&name))
            }
            Request::DeleteTenant { name } => json(self.delete_tenant(request, &name).await?),
            Request::GetTenant { name } => self.show_tenant(&name),
            Request::ListTenants { after } => json(self.tenants_after(&after)?),
            Request::TenantUsage { name } => json(self.usage_of(&name).await?),
            Request::ListUsage { after } => json(self.usage_after(&after).await?),
            Request::CreateToken { tenant, role } => {
                json(self.create_token(request, &tenant, role).await?)
            }
            Request::ListTokens { tenant, after } => {
                json(self.tokens_after(tenant.as_deref(), after)?)
            }
            Request::RevokeToken { id } => json(self.revoke_token(request, id).await?),

            Request::ClusterStatus {} | Request::DrainNode { .. } | Request::Peer { .. } => {
                Err(Error::bad_input("only a node's lobby takes this call"))
            }
            Request::Hello { .. }
            | Request::PeerHello { .. }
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
            .find(self.tenant(), key.topic())
            .map(|topic| topic.shard_of(hash, options.shards))
        {
            Some(owner) if owner != options.id => {
                Err(Error::new(ErrorKind::Moved, format!("{key} belongs to shard {owner}")))
            }
            _ => Ok(key),
        }
    }
}
