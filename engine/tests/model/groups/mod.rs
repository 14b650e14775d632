//! Groups, driven at random against a model.

mod backlog;
mod cases;
mod crowds;
mod model;
mod operator;
mod recovery;
mod world;

use strandlog_model::report::Stats;

use self::world::World;
use crate::seeds;

#[test]
fn a_group_does_what_its_model_does() {
    let mut totals = Stats::default();
    let is_usual = seeds::each(20, |seed| {
        let mut world = World::new(seed);
        (0..900).for_each(|_| world.step());
        world.drain();
        totals.add(&world.rig.stats());
        totals.add(&world.model.seen);
    });
    let paths = "checkpoints segments_packed index_compactions device_reads attempts_failed \
        cold_deliveries runs timeouts takeovers letters blocked given_up stale_answers rollbacks";
    for name in paths.split_whitespace().filter(|_| is_usual) {
        assert!(totals.get(name) > Some(0), "no case had any {name}: {totals:?}");
    }
}
