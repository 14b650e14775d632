//! One seed's run: some lives under faults, and then calm ones in which all must come right.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::host::Runtime;

use crate::actors::{self, Actor};
use crate::host::{Counts, Operation, Thread};
use crate::plan::Plan;
use crate::server::Server;
use crate::world::World;
use crate::{disaster, failover, inspection, say, weather};

/// What a sample of seeds must have counted at least once, or it has not tested it.
pub const REACHED: &str = "
    power_losses kills kills_then_power_losses clean_stops crashes_in_recovery failed_starts
    torn_pages lost_pages lost_directory_edits torn_tails
    failed_reads short_reads flipped_reads failed_writes short_writes failed_syncs failed_calls
    full_disks full_disk_refusals slow_operations rotten_bits clock_jumps_back clock_jumps_ahead
    errors_diskfull errors_damaged errors_failed errors_outcomeunknown failed_shards
    segments_started segments_packed segments_reused segments_cleaned checkpoints
    index_compactions index_lookups device_reads
    records_appended records_read records_delivered batches_resent
    reconnections atomic_appends conflicts duplicates lost_records
    lost_buffered_records lost_acked_records resumed_cursors lost_cursors live_pages
    confirmed_acks repeated_records attempts_failed stale_answers takeovers operator_skips
    dead_letters dead_letters_across topic_deletions group_deletions
    verifications repairs crashes_in_repair records_given_up damage_told_to_readers
    damage_told_to_groups gaps_told_to_readers gaps_told_to_groups
    store_errors store_lost_replies store_timeouts store_late_requests store_stalls
    manifests_uploaded tails_uploaded files_evicted files_healed cold_chunks_fetched
    cold_cache_hits objects_deleted orphans_deleted flushes store_appends stored_acks
    restores fenced_owners moves_to_empty_directories moves_back zombie_links fenced_zombies
    records_hidden records_removed records_forgotten owed_records_dropped keys_started_again
    keys_deleted snapshots_stored snapshots_read removals_told segments_thinned purges_checked
    waits_refused waits_acked waits_missed waits_resumed waits_by_default replies
    coded_lives recoding_lives";

/// The shards' own counters among those.
const COUNTERS: [&str; 24] = [
    "keys_deleted",
    "snapshots_stored",
    "segments_thinned",
    "records_appended",
    "records_read",
    "records_delivered",
    "batches_resent",
    "attempts_failed",
    "segments_started",
    "segments_packed",
    "segments_reused",
    "segments_cleaned",
    "checkpoints",
    "index_compactions",
    "index_lookups",
    "device_reads",
    "failed_shards",
    "manifests_uploaded",
    "tails_uploaded",
    "files_evicted",
    "files_healed",
    "cold_chunks_fetched",
    "cold_cache_hits",
    "orphans_deleted",
];

/// More time and more polls than a calm life needs, unless something is withheld for ever.
const PATIENCE: Duration = Duration::from_secs(48 * 3600);
const POLLS: usize = 1_000_000;
/// What the stalls of one start or stop may add up to.
const STALLS: Duration = Duration::from_secs(120);

/// Prints how to replay a run that fails.
struct Witness(u64);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let command = "cargo run --profile sim -p strandlog-sim --";
            eprintln!("seed {0} fails; replay it with: {command} {0} --trace", self.0);
        }
    }
}

/// Runs one seed, and gives how often each thing happened. Every fourth from 1 has an object store,
/// every eighth from 7 is a cluster's, every third from 2 has records leave their topics, every fifth has appends that wait, and
/// every seventh from 2 has a codec.
///
/// # Panics
///
/// If the engine breaks a promise.
pub fn run(seed: u64, is_traced: bool) -> Counts {
    let (_witness, thread) = (Witness(seed), Thread::new(seed));
    if is_traced {
        thread.trace.print();
    }
    let plan = Plan::draw(&thread);
    let plan = if seed.is_multiple_of(5) { plan.with_waits() } else { plan };
    let plan = if seed % 3 == 2 { plan.with_removals(&thread) } else { plan };
    let plan = if seed % 4 == 1 { plan.with_store(&thread) } else { plan };
    let plan = if seed % 8 == 7 { plan.in_cluster(&thread) } else { plan };
    let plan = Plan { codec: (seed % 7 == 2).then_some(seed / 7 / 3), ..plan };
    let world = World::new(thread, plan);
    let (was_killed, lives) = Default::default();
    let run = Run { cast: actors::cast(&world), world, was_killed, lives };
    for _ in 1..run.world.plan.lives {
        run.end(run.live_in_storm());
    }
    // The calm comes to a running server, which must get over the faults without a restart.
    let last = run.live_in_storm();
    weather::calm(&run.world);
    if last.is_open() && !run.world.sites.iter().any(|site| site.has_rot.get()) {
        run.settle(&last);
    }
    run.end(last);
    let server = run.begin();
    assert!(run.settle(&server), "a shard has failed with no fault");
    run.kill(&server);
    run.world.trace.counts()
}

struct Run {
    world: Rc<World>,
    cast: Vec<Rc<dyn Actor>>,
    /// The disks' caches hold what a former life wrote.
    was_killed: Cell<bool>,
    lives: Cell<u64>,
}

impl Run {
    /// Starts a server, which recovers and is then used.
    fn begin(&self) -> Rc<Server> {
        say!(self.world, "the server starts");
        let coding = self.world.plan.coding(self.lives.replace(self.lives.get() + 1));
        self.world.sites.iter().for_each(|site| _ = site.disk.coding.replace(coding.clone()));
        if !coding.is_plain() {
            self.world.trace.count(if coding.recodes() { "recoding_lives" } else { "coded_lives" });
        }
        let (server, cast) = (Server::new(self.world.clone()), self.cast.clone());
        weather::dawn(&self.world);
        let own = server.clone();
        for at in (0..self.world.sites.len()).filter(|_| self.world.is_restoring.get()) {
            self.world.start(disaster::haunt(server.clone(), at));
        }
        self.world.start(async move {
            own.start(weather::blow(own.world.clone()));
            if own.open().await {
                weather::noon(&own);
                cast.into_iter().for_each(|actor| own.start(actor.act(own.clone())));
            } else {
                own.trace.count("failed_starts");
                own.is_stopping.set(true);
            }
        });
        server
    }

    /// Runs a life up to the moment at which it is to end.
    fn live_in_storm(&self) -> Rc<Server> {
        let (world, plan, server) = (&self.world, &self.world.plan, self.begin());
        if !world.one_in(plan.early_crash_odds) {
            let has_started = || server.is_open() || server.is_stopping.get();
            assert!(self.outlast_stalls(has_started), "a start never ends");
            self.world.drive(world.below(2 * plan.polls / plan.lives), || !server.is_open());
        } else if world.one_in(2) {
            self.world.drive(world.below(200), || false);
            return server;
        }
        // Most moments are dull, so go on to one just after a change to a disk.
        let faults = &world.sites[world.below(world.sites.len())].disk.faults;
        let operation =
            if world.one_in(3) { Operation::Write } else { world.choose(&Operation::ALL) };
        let wanted = faults.done(operation) + 1 + world.up_to(4) as u64;
        self.world.drive(1000, || faults.done(operation) >= wanted || server.is_stopping.get());
        self.world.drive(if world.one_in(2) { 0 } else { world.up_to(30) }, || false);
        server
    }

    /// Drives until `is_done`. Busy actors can use up [`POLLS`] while one request to the store stalls.
    fn outlast_stalls(&self, is_done: impl Fn() -> bool) -> bool {
        let start = self.world.uptime();
        loop {
            let before = self.world.uptime();
            if self.world.drive(POLLS, &is_done) {
                return true;
            }
            if self.world.uptime() == before || self.world.uptime() - start > STALLS {
                return false;
            }
        }
    }

    /// Has each actor finish its work. Says whether they could, which a failed shard prevents.
    fn settle(&self, server: &Rc<Server>) -> bool {
        let (own, cast) = (server.clone(), self.cast.clone());
        let stage = Rc::new(Cell::new(Some("the start")));
        let reached = stage.clone();
        assert!(self.outlast_stalls(|| server.is_open()), "a start never ends");
        self.world.start(async move {
            // For the operations that were under way when the faults ended.
            own.sleep(Duration::from_secs(10)).await;
            if !own.shards().any(|shard| shard.stats().get("failed_shards") > Some(0)) {
                for actor in cast {
                    say!(own, "{} settles", actor.name());
                    reached.set(Some(actor.name()));
                    actor.settle(own.clone()).await;
                }
            }
            reached.set(None);
        });
        let deadline = self.world.uptime() + PATIENCE;
        self.world.drive(POLLS, || stage.get().is_none() || self.world.uptime() > deadline);
        if let Some(stage) = stage.get() {
            panic!("long after the last fault, {stage} still cannot finish");
        }
        server.shards().all(|shard| shard.stats().get("failed_shards") == Some(0))
    }

    /// Ends every task, and keeps the shards' counters.
    fn kill(&self, server: &Server) {
        server.shards().for_each(|shard| _ = server.look(shard.options().id.0.into()));
        for (name, figure) in server.shards().flat_map(|shard| shard.stats().shard) {
            if COUNTERS.contains(&name.as_str()) {
                self.world.trace.add(&name, figure);
            }
        }
        self.world.kill();
    }

    /// Ends a life where it stands, or after some of a clean stop.
    fn end(&self, server: Rc<Server>) {
        let (world, count) = (&self.world, |name| self.world.trace.count(name));
        if server.is_open() && world.one_in(world.plan.stop_odds) {
            say!(world, "the server stops");
            let (own, has_stopped) = (server.clone(), Rc::new(Cell::new(false)));
            let stopped = has_stopped.clone();
            world.start(async move {
                own.stop().await;
                stopped.set(true);
            });
            if world.one_in(4) {
                self.world.drive(world.up_to(400), || has_stopped.get());
            } else {
                assert!(self.outlast_stalls(|| has_stopped.get()), "a stop never ends");
                count("clean_stops");
            }
        } else if !server.is_open() && !server.is_stopping.get() {
            count("crashes_in_recovery");
        } else if server.is_open() && world.misfortune(world.plan.hang_odds) {
            say!(world, "the disks hang");
            let stall = |hangs| world.sites.iter().for_each(|it| it.disk.faults.stalled.set(hangs));
            stall(true);
            world.drive(world.below(world.plan.polls / 4), || false);
            stall(false);
        }
        self.kill(&server);
        if world.one_in(world.plan.kill_odds) {
            say!(world, "the server is killed");
            count("kills");
            self.was_killed.set(true);
        } else {
            say!(world, "the power fails");
            count(if self.was_killed.take() { "kills_then_power_losses" } else { "power_losses" });
            for site in &world.sites {
                let others = site.others.iter().filter(|_| world.plan.tier.is_cluster);
                others.chain([&site.disk]).for_each(|disk| disk.lose_power());
            }
        }
        world.advance(world.span(Duration::from_secs(20)));
        weather::night(world);
        if world.one_in(world.plan.tier.disaster_odds) {
            match world.plan.tier.is_cluster {
                true => failover::strike(world),
                false => disaster::strike(world),
            }
        }
        for (at, site) in world.sites.iter().enumerate().filter(|_| !world.is_restoring.get()) {
            if world.misfortune(world.plan.inspection_odds)
                || world.is_calm() && site.has_met_damage()
            {
                inspection::inspect(world, at);
            }
        }
    }
}
