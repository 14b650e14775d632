//! Deletes keys and gives them snapshots on one shard, and waits for all to go that must.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::host::Runtime;
use strandlog_model::{ErrorKind, Key, KeyHash};

use super::{Actor, any_key, topic_name};
use crate::host::Scrambler;
use crate::say;
use crate::server::Server;
use crate::world::TENANT;

pub struct Remover(pub usize);

impl Actor for Remover {
    fn name(&self) -> &'static str {
        "the removal of records"
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while !server.is_calm() && !server.is_stopping.get() {
                let is_snapshot = server.one_in(server.plan.removal.snapshot_odds);
                if is_snapshot || server.one_in(server.plan.removal.deletion_odds) {
                    self.remove(&server, is_snapshot).await;
                }
                server.nap().await;
            }
        })
    }

    fn settle(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while let Some(late) = self.overdue(&server) {
                say!(server, "shard {} still has {late}", self.0);
                server.back_off().await;
            }
        })
    }
}

impl Remover {
    async fn remove(&self, server: &Server, is_snapshot: bool) {
        let (at, name) = (self.0, topic_name(server.below(server.plan.topics)));
        let (shard, text) = (server.shard(at), any_key(server, &name));
        let Some(info) = shard.catalog().topics.find(TENANT, &name).cloned() else { return };
        if info.shard_of(KeyHash::of(text.as_bytes()), server.plan.shards) != shard.options().id {
            return;
        }
        let (key, end) = (Key::new(&text).unwrap(), shard.presence(info.id).end);
        let (request, outcome);
        if is_snapshot {
            let value =
                server.random().to_le_bytes().repeat(1 + server.up_to(server.plan.value_bytes / 8));
            let asked = server.model(at).ask_snapshot(info.id, (&text, server.up_to(4)), &value);
            let Some((through, asked)) = asked else { return };
            say!(server, "{key} is to get a snapshot through version {through}");
            (request, outcome) = (asked, shard.snapshot(TENANT, &key, through, Some(&value)).await);
        } else {
            say!(server, "{key} is to be deleted");
            request = server.model(at).ask_deletion(info.id, &text);
            outcome = shard.delete(TENANT, &key).await.map(drop);
        }
        say!(server, "for {key} that gives {outcome:?}");
        let level = server.durability(at, info.id);
        // The level may have changed meanwhile.
        let sure =
            level.map(
                |level| if level == info.settings.durability { level } else { Default::default() },
            );
        server.model(at).request_ended(&request, &text, sure.filter(|_| outcome.is_ok()));
        server.look(at);
        match outcome {
            Err(error) if level.is_some() && error.kind() == ErrorKind::BadInput => {
                server.model(at).snapshot_refused(&request, end.0);
            }
            Err(error) if level.is_some() => server.excuse(at, &error),
            _ => {}
        }
    }

    /// A record that is still there, or a file that still has a deleted value.
    fn overdue(&self, server: &Server) -> Option<String> {
        let (shard, site, mut model) =
            (server.shard(self.0), &server.sites[self.0], server.model(self.0));
        if let Some(record) = model.overdue(shard) {
            return Some(record);
        }
        let topics: Vec<_> = shard.catalog().topics.after(TENANT, "").map(|it| it.id).collect();
        let values: BTreeSet<_> =
            topics.into_iter().flat_map(|it| model.deleted_values(it)).collect();
        if values.is_empty() || model.is_scarred {
            return None;
        }
        server.trace.count("purges_checked");
        let mut files =
            site.disk.contents().into_iter().filter(|(name, _)| !name.ends_with(".torn"));
        let is_value = |it: [u8; 8]| it != [0; 8] && values.contains(&it);
        let is_coded = |it: [u8; 8]| {
            server.plan.codec.is_some() && is_value(it.map(|byte| byte ^ Scrambler::MASK))
        };
        let has_value =
            |bytes: &[u8]| bytes.array_windows().any(|&it| is_value(it) || is_coded(it));
        files.find(|(_, bytes)| has_value(bytes)).map(|(name, _)| name)
    }
}
