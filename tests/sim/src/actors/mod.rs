//! The server's users. They outlive its crashes, and show the model all that it tells them.

mod consumer;
mod flusher;
mod operator;
mod producer;
mod reader;
mod remover;
mod waiter;

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use strandlog_model::Pattern;

use self::{consumer::Consumer, operator::Operator, producer::Producer, reader::Reader};
use self::{flusher::Flusher, remover::Remover, waiter::Waiter};
use crate::server::Server;
use crate::world::World;

/// The topic that dead letters go to.
const DEAD: &str = "dead";

pub trait Actor {
    /// What a failure calls it.
    fn name(&self) -> &'static str;

    /// Uses one life of the server. A crash drops the future wherever it stands.
    fn act(self: Rc<Self>, server: Rc<Server>) -> LocalBoxFuture<'static, ()>;

    /// Once the faults have ended, waits until it has got all that it was promised.
    /// Every actor still acts meanwhile.
    fn settle(self: Rc<Self>, _: Rc<Server>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// The actors of a run, in the order in which they settle.
pub fn cast(world: &World) -> Vec<Rc<dyn Actor>> {
    let (plan, mut cast) = (&world.plan, Vec::<Rc<dyn Actor>>::new());
    let on_each_shard =
        |count| (0..count).flat_map(|n| (0..world.sites.len()).map(move |at| (n, at)));
    for (number, shard) in on_each_shard(plan.producers) {
        cast.push(Rc::new(Producer::new(number, shard)));
    }
    for (number, shard) in on_each_shard(plan.groups * plan.consumers) {
        let (group, is_first) = (group_name(number % plan.groups), number < plan.groups);
        cast.push(Rc::new(Consumer { group, shard, is_first }));
    }
    cast.push(Rc::new(Operator));
    for (_, shard) in on_each_shard(plan.has_waits.into()) {
        cast.push(Rc::new(Waiter::new(shard)));
    }
    for (_, shard) in on_each_shard(plan.removal.is_on.into()) {
        cast.push(Rc::new(Remover(shard)));
    }
    for (_, shard) in on_each_shard(plan.readers) {
        cast.push(Rc::new(Reader::follower(world, shard)));
    }
    for (_, shard) in on_each_shard(1) {
        cast.push(Rc::new(Reader::auditor(shard)));
    }
    for (_, shard) in on_each_shard(plan.tier.has_store.into()) {
        cast.push(Rc::new(Flusher(shard)));
    }
    cast
}

fn topic_name(number: usize) -> String {
    format!("t{number}")
}

fn group_name(number: usize) -> String {
    format!("g{number}")
}

fn any_key(world: &World, topic: &str) -> String {
    let number = world.up_to(world.plan.keys).max(world.up_to(world.plan.keys));
    format!("{topic}/{}/{number}", ["a", "b", "b"][number % 3])
}

/// A pattern of a topic that producers write, or now and then of the dead letters.
fn any_pattern(world: &World) -> Pattern {
    let topic = topic_name(world.below(world.plan.topics));
    let text = match world.below(12) {
        0 => format!("{DEAD}/**"),
        1 => any_key(world, &topic),
        2 => format!("{topic}/*/1*"),
        3..6 => format!("{topic}/a/*"),
        _ => format!("{topic}/**"),
    };
    text.parse().unwrap()
}
