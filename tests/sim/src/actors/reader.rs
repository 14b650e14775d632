//! Readers of one shard: followers that keep a cursor across crashes, and one that audits.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::host::Runtime;
use strandlog_model::{ErrorKind, Result, Selection, TopicId, Version};

use super::{Actor, any_pattern};
use crate::model::{Cursor, Reading};
use crate::say;
use crate::server::Server;
use crate::world::{TENANT, World};

pub struct Reader {
    shard: usize,
    /// What it follows. Without that, it reads all kinds of history.
    followed: Option<Selection>,
    cursor: Cell<Option<Cursor>>,
}

impl Actor for Reader {
    fn name(&self) -> &'static str {
        if self.followed.is_some() { "a follower" } else { "a reader" }
    }

    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            while self.followed.is_some() || !server.is_calm() {
                let outcome = match &self.followed {
                    Some(selection) => self.read(&server, selection).await,
                    None => self.sample(&server).await,
                };
                match outcome {
                    Err(error) if error.message().ends_with("was deleted") => {}
                    outcome => outcome.unwrap_or_else(|error| server.excuse(self.shard, &error)),
                }
                server.back_off().await;
                if self.followed.is_none() {
                    server.sleep(server.plan.beat).await;
                }
            }
        })
    }

    fn settle(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                let outcome = match &self.followed {
                    Some(selection) => Ok(self.has_caught_up(&server, selection)),
                    None => Self::auditor(self.shard).audit(&server).await.map(|()| true),
                };
                if outcome.inspect_err(|error| server.excuse(self.shard, error)) == Ok(true) {
                    return;
                }
                server.back_off().await;
            }
        })
    }
}

fn any_selection(world: &World) -> Selection {
    let mut selection = Selection::new(any_pattern(world));
    selection.last = world.one_in(5);
    selection.from_version = Version(if world.one_in(5) { world.up_to(20) as u64 } else { 0 });
    selection
}

impl Reader {
    pub fn follower(world: &World, shard: usize) -> Self {
        let mut selection = any_selection(world);
        selection.follow = true;
        Self { shard, followed: Some(selection), cursor: Cell::default() }
    }

    pub fn auditor(shard: usize) -> Self {
        Self { shard, followed: None, cursor: Cell::default() }
    }

    fn topic(&self, server: &Server, selection: &Selection) -> Option<(TopicId, u64)> {
        server.topic(self.shard, selection.pattern.topic())
    }

    fn has_caught_up(&self, server: &Server, selection: &Selection) -> bool {
        let Some((topic, visible)) = self.topic(server, selection) else { return true };
        let model = server.model(self.shard);
        let cursor =
            self.cursor.get().filter(|&cursor| model.holds(cursor, Some(topic)) != Some(false));
        cursor.is_some_and(|Cursor { position, .. }| {
            model
                .readable(selection, topic, position.next.0..visible, position.history_end.0)
                .is_empty()
        })
    }

    /// Reads on from its cursor, to the end or until it drops the connection.
    async fn read(&self, server: &Server, selection: &Selection) -> Result<()> {
        let (topic, resumed) = (self.topic(server, selection), self.cursor.get());
        let mut cursor = resumed.unwrap_or_default();
        let holds = server.model(self.shard).holds(cursor, topic.map(|(id, _)| id));
        say!(server, "shard {} opens {selection:?} at {resumed:?}", self.shard);
        let position = resumed.map(|cursor| cursor.position);
        let mut read =
            match server.shard(self.shard).read(TENANT, selection.clone(), position).await {
                Err(error) if error.kind() == ErrorKind::CursorLost => {
                    let is_deleted =
                        self.topic(server, selection).map(|it| it.0) != topic.map(|it| it.0);
                    assert!(
                        holds != Some(true) || is_deleted,
                        "{cursor:?} is refused, though nothing before it is lost: {error}"
                    );
                    server.trace.count("lost_cursors");
                    self.cursor.set(None);
                    return Ok(());
                }
                opened => opened?,
            };
        assert!(holds != Some(false), "{cursor:?} resumes, though records before it are lost");
        server.trace.add("resumed_cursors", resumed.is_some().into());
        let is_fresh = resumed.is_none() && selection.from_version == Version(0);
        let opened = server.look(self.shard);
        let (mut is_live, mut reading) = (false, Reading::new(is_fresh.then_some(opened)));
        while !(selection.follow && server.misfortune(40)) {
            read.ready().await;
            let bytes = if server.is_calm() { 1 << 20 } else { 1 << (8 + server.below(12)) };
            reading.look = server.look(self.shard);
            if let Some(page) = read.next(bytes).await? {
                server.look(self.shard);
                page.gap.iter().for_each(|gap| server.excuse_gap(self.shard, gap));
                server.model(self.shard).read(selection, (&mut cursor, &mut reading), &page);
                server.trace.add("live_pages", is_live.into());
                self.cursor.set(Some(cursor));
                is_live = page.caught_up;
                if let Some((topic, visible)) = topic.filter(|_| page.caught_up) {
                    let (rest, newest_end) =
                        (page.position.next.0..visible, page.position.history_end.0);
                    let missed =
                        server.model(self.shard).readable(selection, topic, rest, newest_end);
                    assert!(missed.is_empty(), "{selection:?} ends its history before {missed:?}");
                }
                if page.end {
                    break;
                }
            }
            if selection.follow { server.nap().await } else { server.pause().await }
        }
        Ok(())
    }

    /// Reads some history, or counts some keys.
    async fn sample(&self, server: &Server) -> Result<()> {
        let mut selection = any_selection(server);
        let any_time = || server.now().before(server.span(8 * server.plan.beat));
        match server.below(6) {
            0 => return self.count(server, &selection).await,
            1 => selection.since = Some(any_time()),
            2 if !selection.last => selection.until = Some(any_time()),
            _ => {}
        }
        self.cursor.set(None);
        self.read(server, &selection).await
    }

    async fn count(&self, server: &Server, selection: &Selection) -> Result<()> {
        let Some((topic, before)) = self.topic(server, selection) else { return Ok(()) };
        let look = server.look(self.shard);
        let count = server.shard(self.shard).count_keys(TENANT, &selection.pattern).await?;
        if let Some((_, after)) = self.topic(server, selection).filter(|&(id, _)| id == topic) {
            let keys = |(end, look)| server.model(self.shard).keys(selection, topic, end, look);
            let [least, most] = [(before, u64::MAX), (after, look)].map(keys);
            assert!(
                (least..=most).contains(&count),
                "{count} keys are counted, not {least} to {most}"
            );
        }
        Ok(())
    }

    /// Reads all of every topic from the log, and each key's newest record by the index.
    async fn audit(&self, server: &Server) -> Result<()> {
        let topics: Vec<_> = server.catalog.borrow().topics.after(TENANT, "").cloned().collect();
        for topic in topics {
            let mut selection = Selection::new(format!("{}/**", topic.name).parse().unwrap());
            for last in [false, true] {
                selection.last = last;
                self.cursor.set(None);
                self.read(server, &selection).await?;
            }
        }
        Ok(())
    }
}
