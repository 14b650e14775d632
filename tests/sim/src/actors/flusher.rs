//! Flushes a shard to its store now and then. What that vouches for must outlive the machine.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::Actor;
use crate::say;
use crate::server::Server;

pub struct Flusher(pub usize);

impl Flusher {
    /// Says whether the flush succeeded.
    async fn flush(&self, server: &Server) -> bool {
        let last = server.model(self.0).last();
        let acks = server.model(self.0).confirmed_acks();
        let flushed = server.shard(self.0).flush().await;
        say!(server, "the flush of shard {} up to batch {last} gives {flushed:?}", self.0);
        match &flushed {
            Ok(()) => {
                server.trace.count("flushes");
                server.model(self.0).vouch_stored(last);
                server.model(self.0).stored(&acks);
            }
            Err(error) => server.excuse(self.0, error),
        }
        flushed.is_ok()
    }
}

impl Actor for Flusher {
    fn name(&self) -> &'static str {
        "a flush"
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while !server.is_calm() && !server.is_stopping.get() {
                if server.one_in(server.plan.tier.flush_odds) {
                    self.flush(&server).await;
                }
                server.nap().await;
            }
        })
    }

    fn settle(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while !self.flush(&server).await {
                server.back_off().await;
            }
        })
    }
}
