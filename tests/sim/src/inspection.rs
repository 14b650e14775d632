//! What an operator does with a stopped shard: verify it, and repair what that finds.

use std::cell::RefCell;
use std::rc::Rc;

use strandlog_engine::verify::{Report, repair, repair_tiered, verify, verify_tiered};
use strandlog_model::Result;

use crate::world::{TENANT, World};
use crate::{say, weather};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Command {
    Verify,
    Repair,
}

/// Leaves a shard with no damage, and the model with its gaps.
pub fn inspect(world: &Rc<World>, at: usize) {
    let (site, count) = (&world.sites[at], |name| world.trace.count(name));
    let found = surely(world, at, Command::Verify);
    count("verifications");
    if found.findings.is_empty() {
        return;
    }
    assert!(site.has_met_damage(), "verify finds damage where there is none: {found:#?}");
    // Any number of repairs may fail or be cut short, as long as the last one is not.
    while world.misfortune(2) {
        weather::cast_faults(world, 3);
        match attempt(world, at, Command::Repair, world.up_to(4000)) {
            Some(Ok(_)) => {}
            Some(Err(error)) => world.excuse(at, &error),
            None => count("crashes_in_repair"),
        }
        if !world.one_in(4) {
            site.disk.lose_power();
        }
    }
    surely(world, at, Command::Repair);
    count("repairs");
    if world.one_in(2) {
        site.disk.lose_power();
    }
    let left = surely(world, at, Command::Verify);
    assert!(left.findings.is_empty(), "a repair leaves damage: {left:#?}");
    // Where the store has only a part of a segment, a repair may save more than was promised.
    for loss in
        found.losses.iter().filter(|it| !world.plan.tier.has_store && !it.offsets.is_empty())
    {
        let covers = |offset| {
            let mut gaps = left.gaps.iter().filter(|gap| gap.topic == loss.topic);
            gaps.any(|gap| gap.offsets.contains(&offset))
        };
        // Only the replay of a deletion shows that a lost record was among those that it took.
        let topic = world.catalog.borrow().topics.get(TENANT, &loss.topic).unwrap().id;
        let is_moot = site.model.borrow().may_be_deleted(topic, loss.offsets.start);
        assert!(
            covers(loss.offsets.start) || is_moot,
            "verify names a loss that leaves no gap: {loss:?}"
        );
    }
    for topic in world.catalog.borrow().topics.after(TENANT, "") {
        let gaps = left.gaps.iter().filter(|gap| gap.topic == topic.name);
        site.model.borrow_mut().repaired(topic.id, gaps.cloned().collect());
    }
    site.repaired();
    let mut model = site.model.borrow_mut();
    model.is_scarred = true;
    // A checkpoint may then be ahead of a group's deltas, and beside damage that looks like a lost reset.
    model.at_risk.has_acks |= site.has_lacked_room.get();
}

/// Runs a command to its end, with no fault but the rot that is there.
fn surely(world: &Rc<World>, at: usize, command: Command) -> Report {
    weather::cast_faults(world, 0);
    let was_full = world.sites[at].disk.faults.full.take();
    let outcome = attempt(world, at, command, usize::MAX).expect("it waits for ever");
    world.sites[at].disk.faults.full.set(was_full);
    outcome.unwrap_or_else(|error| panic!("verify or repair fails with no fault: {error}"))
}

/// Runs a command, and kills it if it has not ended after so many polls.
fn attempt(world: &Rc<World>, at: usize, command: Command, polls: usize) -> Option<Result<Report>> {
    let (site, outcome) = (&world.sites[at], Rc::new(RefCell::new(None)));
    let (options, disk, thread) = (site.options, site.disk.clone(), world.thread.clone());
    let (catalog, tiering, result) =
        (world.catalog.borrow().clone(), world.tiering(site), outcome.clone());
    say!(
        world,
        "shard {at} is {}",
        if command == Command::Verify { "verified" } else { "repaired" }
    );
    world.start(async move {
        result.replace(Some(match (command, tiering) {
            (Command::Verify, None) => verify(options, disk, thread, &catalog).await,
            (Command::Repair, None) => repair(options, disk, thread, &catalog).await,
            (Command::Verify, Some(it)) => {
                verify_tiered(options, (disk, thread), it, &catalog).await
            }
            (Command::Repair, Some(it)) => {
                repair_tiered(options, (disk, thread), it, &catalog).await
            }
        }));
    });
    world.drive(polls, || outcome.borrow().is_some());
    world.kill();
    say!(world, "that gives {:?}", outcome.borrow());
    outcome.take()
}
