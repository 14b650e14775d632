//! When the faults of the plan come and go.

use std::rc::Rc;

use strandlog_engine::host::Runtime;

use crate::host::Fault;
use crate::world::{Site, World};
use crate::{rot, say};

/// The furthest that the clock jumps at once, in milliseconds.
const JUMP: usize = 1_200_000;

/// Turns on each of the plan's faults of single operations, on each disk with these odds.
pub fn cast_faults(world: &World, odds: usize) {
    for faults in world.sites.iter().map(|site| &site.disk.faults) {
        Fault::ALL.iter().for_each(|&(fault, _)| faults.set(fault, 0));
        for &(fault, rate) in world.plan.disk_odds.iter().filter(|_| world.misfortune(odds)) {
            faults.set(fault, rate);
        }
    }
    let plan = &world.plan.tier;
    for site in world.sites.iter().filter(|_| plan.has_store) {
        let rate = |rate| if world.misfortune(odds) { rate } else { 0 };
        site.store.failure_odds.set(rate(plan.failure_odds));
        site.store.stall_odds.set(rate(plan.stall_odds));
        site.store.is_down.set(false);
    }
}

/// Lets the disks age and the clock be set while the server is down. A backup may mend the rot.
pub fn night(world: &World) {
    (0..6).for_each(|_| gust(world));
    world.sites.iter().filter(|_| world.one_in(world.plan.backup_odds)).for_each(rot::mend);
}

/// Sets the faults for a start, which must often get through.
pub fn dawn(world: &World) {
    cast_faults(world, 4);
    world.sites.iter().for_each(Site::begin_life);
}

/// Sets the faults for a server that has started.
pub fn noon(world: &World) {
    cast_faults(world, 2);
    let files = world.sites.iter().flat_map(|site| site.disk.names());
    if files.into_iter().any(|name| name.ends_with(".torn")) {
        world.trace.count("torn_tails");
    }
}

/// Upsets the server now and then, until it is calm.
pub async fn blow(world: Rc<World>) {
    while !world.is_calm() {
        gust(&world);
        for _ in 0..2 {
            world.nap().await;
        }
    }
}

fn gust(world: &World) {
    let (plan, at) = (&world.plan, world.below(world.sites.len()));
    let full = &world.sites[at].disk.faults.full;
    if world.misfortune(if full.get() { plan.full_disk_odds.min(12) } else { plan.full_disk_odds })
    {
        full.set(!full.get());
        say!(world, "the disk of shard {at} is full: {}", full.get());
        world.trace.add("full_disks", full.get().into());
    }
    let is_down = &world.sites[at].store.is_down;
    if world.misfortune(plan.tier.outage_odds.min(if is_down.get() { 8 } else { usize::MAX })) {
        is_down.set(!is_down.get());
        say!(world, "the store of shard {at} is down: {}", is_down.get());
    }
    if world.misfortune(plan.clock_jump_odds) {
        let (name, sign) = world.choose(&[("clock_jumps_back", -1), ("clock_jumps_ahead", 1)]);
        let millis = sign * (1 + world.up_to(JUMP)) as i64;
        say!(world, "the clock jumps by {millis} ms");
        world.jump(millis * 1_000_000);
        world.trace.count(name);
    }
    if world.misfortune(plan.rot_odds) {
        rot::strike(world, &world.sites[at]);
    }
}

/// Ends every fault for good, but for the rot that is left for a repair.
pub fn calm(world: &World) {
    say!(world, "the faults end");
    world.calm_since.set(Some(world.uptime()));
    cast_faults(world, 0);
    for site in &world.sites {
        site.disk.faults.full.set(false);
        if world.one_in(world.plan.backup_odds) {
            rot::mend(site);
        }
    }
}
