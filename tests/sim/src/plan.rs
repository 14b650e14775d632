//! What one seed turns on, and how much of it.
//!
//! Each seed leaves out about half of the faults and features. With all of them on, every
//! run would look alike, and one would keep the engine from the states that another needs.

use std::time::Duration;

use strandlog_model::codec::Coding;

use crate::host::{Fault, Scrambler, Thread};

/// A field that is called odds is for [`Thread::one_in`], so 0 means never.
#[derive(Clone, Debug)]
pub struct Plan {
    pub shards: u16,
    pub memory: usize,
    pub segment_bytes: u32,
    pub replay_bytes: u64,

    /// The lives of the server while there are faults, and their length in polls of all tasks.
    pub lives: usize,
    pub polls: usize,
    /// The time that a poll takes.
    pub tick: Duration,
    /// The actors work in bursts of about so many steps, which begin together on this beat.
    pub burst: usize,
    pub beat: Duration,

    pub disk_odds: Vec<(Fault, usize)>,
    pub full_disk_odds: usize,
    pub clock_jump_odds: usize,
    pub rot_odds: usize,
    /// That rot is mended from a backup, and that a stopped shard is verified and repaired.
    pub backup_odds: usize,
    pub inspection_odds: usize,
    /// That a life ends with a kill and no loss of power, or with a clean stop.
    pub kill_odds: usize,
    pub stop_odds: usize,
    /// That the logs take no write for a while before a crash.
    pub hang_odds: usize,
    /// That a life ends while it still recovers.
    pub early_crash_odds: usize,

    pub topics: usize,
    pub buffered_odds: usize,
    pub total_odds: usize,
    pub keys: usize,
    pub producers: usize,
    /// The most batches that a producer has unanswered, and the most records in one.
    pub window: usize,
    pub batch_records: usize,
    pub value_bytes: usize,
    pub atomic_odds: usize,
    pub condition_odds: usize,
    pub id_odds: usize,
    pub reconnect_odds: usize,

    pub groups: usize,
    pub consumers: usize,
    pub nack_odds: usize,
    pub silence_odds: usize,
    /// That a consumer stays away for a life, so that a backlog grows cold.
    pub absence_odds: usize,
    pub readers: usize,
    /// Some appends wait for a group, and some acks have a reply.
    pub has_waits: bool,
    /// That the operator's next step is to delete a topic or a group, or to change a topic.
    pub deletion_odds: usize,
    pub change_odds: usize,

    /// The server has a codec in some or all of its lives; see [`Plan::coding`].
    pub codec: Option<u64>,

    pub tier: TierPlan,
    pub removal: RemovalPlan,
}

/// All is 0 where no record leaves its topic.
#[derive(Clone, Debug, Default)]
pub struct RemovalPlan {
    pub is_on: bool,
    /// That a topic has each of the limits, and that they take what groups are owed.
    pub limit_odds: [usize; 3],
    pub drop_odds: usize,
    /// That the next step on a shard is to delete a key, or to give one a snapshot.
    pub deletion_odds: usize,
    pub snapshot_odds: usize,
}

/// All is 0 for a server without a store.
#[derive(Clone, Debug, Default)]
pub struct TierPlan {
    pub has_store: bool,
    pub local_bytes: Option<u64>,
    pub cache_bytes: u64,
    pub upload_after: Duration,
    pub grace: Duration,
    pub failure_odds: usize,
    pub stall_odds: usize,
    pub outage_odds: usize,
    pub store_topic_odds: usize,
    pub flush_odds: usize,
    /// That the machine is lost between two lives.
    pub disaster_odds: usize,
    /// The shards are a cluster's, and what is lost is a node, whose directories may come back.
    pub is_cluster: bool,
    pub replay_links: u64,
}

impl Plan {
    pub fn draw(dice: &Thread) -> Self {
        let maybe = |odds: &[usize]| if dice.one_in(2) { dice.choose(odds) } else { 0 };
        let disk_odds = Fault::ALL.map(|(fault, _)| match fault {
            Fault::ShortRead | Fault::ShortWrite => (fault, maybe(&[2, 16])),
            Fault::Slow => (fault, maybe(&[30, 300])),
            _ if dice.one_in(3) => (fault, 0),
            Fault::FailedWrite => (fault, maybe(&[100, 1000])),
            _ => (fault, maybe(&[15, 60, 300])),
        });
        let tick = Duration::from_micros(dice.choose(&[5, 20, 100]));
        let rot_odds = maybe(&[0, 10, 40, 120]);
        Self {
            shards: dice.choose(&[1, 1, 2, 2, 3]),
            memory: dice.choose(&[64 << 10, 128 << 10, 512 << 10, 4 << 20]),
            segment_bytes: dice.choose(&[48 << 10, 64 << 10, 128 << 10, 256 << 10]),
            replay_bytes: dice.choose(&[16 << 10, 48 << 10, 128 << 10, 512 << 10]),

            lives: 1 + dice.below(8),
            polls: dice.choose(&[1_500, 3_000, 6_000]),
            tick,
            burst: dice.choose(&[2, 6, 30]),
            beat: dice.choose(&[300 * tick, 2500 * tick, Duration::from_secs(1)]),

            disk_odds: disk_odds.into_iter().filter(|&(_, odds)| odds > 0).collect(),
            full_disk_odds: maybe(&[0, 8, 40]),
            clock_jump_odds: maybe(&[8, 40]),
            rot_odds,
            backup_odds: maybe(&[1, 2]),
            inspection_odds: if rot_odds > 0 { dice.choose(&[2, 4, 8]) } else { maybe(&[0, 8]) },
            kill_odds: maybe(&[2, 3]),
            stop_odds: maybe(&[2, 5]),
            hang_odds: maybe(&[1, 3]),
            early_crash_odds: maybe(&[2, 4]),

            topics: 1 + dice.below(3),
            buffered_odds: maybe(&[1, 2, 3]),
            total_odds: maybe(&[1, 3]),
            keys: dice.choose(&[3, 12, 60, 500]),
            producers: 1 + dice.below(3),
            window: dice.choose(&[1, 3, 12]),
            batch_records: dice.choose(&[1, 4, 12, 60]),
            value_bytes: dice.choose(&[16, 100, 1000, 12_000]),
            atomic_odds: maybe(&[2, 6]),
            condition_odds: maybe(&[2, 8]),
            id_odds: maybe(&[2, 8]),
            reconnect_odds: maybe(&[6, 30]),

            groups: dice.choose(&[0, 1, 1, 2]),
            consumers: 1 + dice.below(2),
            nack_odds: maybe(&[2, 6]),
            silence_odds: maybe(&[4, 20]),
            absence_odds: maybe(&[2, 3]),
            readers: dice.below(3),
            has_waits: false,
            deletion_odds: maybe(&[8, 40]),
            change_odds: maybe(&[0, 8]),
            codec: None,
            tier: TierPlan::default(),
            removal: RemovalPlan::default(),
        }
    }

    /// The codec of a life, counted from 0. By the plan's number, it comes in the first life
    /// or a later one, its key changes at every other start, and some lives recode.
    pub fn coding(&self, life: u64) -> Coding {
        let Some((number, age)) = self.codec.and_then(|it| Some((it, life.checked_sub(it % 3)?)))
        else {
            return Coding::PLAIN;
        };
        let coding = Coding::new(Scrambler(0..=age / 2));
        if (number / 3 + life).is_multiple_of(2) { coding.recoding() } else { coding }
    }

    /// The same with appends that wait for a group.
    pub fn with_waits(self) -> Self {
        Self { has_waits: true, groups: self.groups.max(1), ..self }
    }

    /// The same with retention, deletions and snapshots. Their stages take seconds, so it is slower.
    pub fn with_removals(self, dice: &Thread) -> Self {
        let maybe = |odds: &[usize]| if dice.one_in(2) { dice.choose(odds) } else { 0 };
        let removal = RemovalPlan {
            is_on: true,
            limit_odds: [(); 3].map(|()| maybe(&[1, 2])),
            drop_odds: maybe(&[1, 2]),
            deletion_odds: maybe(&[2, 10]),
            snapshot_odds: maybe(&[2, 10]),
        };
        let beat = Duration::from_millis(dice.choose(&[500, 1000, 3000]));
        Self { removal, beat, burst: dice.choose(&[2, 3, 8]), polls: 2 * self.polls, ..self }
    }

    /// The same for shards that move between three nodes.
    pub fn in_cluster(self, dice: &Thread) -> Self {
        let plan = Self { rot_odds: 0, lives: self.lives + 2, ..self }.with_store(dice);
        let (disaster_odds, replay_links) = (dice.choose(&[1, 2, 3]), dice.choose(&[2, 8, 128]));
        Self {
            tier: TierPlan { is_cluster: true, disaster_odds, replay_links, ..plan.tier },
            ..plan
        }
    }

    /// The same with an object store.
    pub fn with_store(self, dice: &Thread) -> Self {
        let maybe = |odds: &[usize]| if dice.one_in(2) { dice.choose(odds) } else { 0 };
        let spans = [Duration::ZERO, self.beat, 8 * self.beat, Duration::from_secs(60)];
        let tier = TierPlan {
            has_store: true,
            local_bytes: dice.choose(&[None, Some(3 << 20), Some(1 << 30), Some(1 << 30)]),
            cache_bytes: dice.choose(&[0, 0, 64 << 10, 512 << 10]),
            upload_after: dice.choose(&spans),
            grace: dice.choose(&spans),
            failure_odds: maybe(&[10, 60]),
            stall_odds: maybe(&[0, 40, 400]),
            outage_odds: maybe(&[0, 20]),
            store_topic_odds: maybe(&[1, 2]),
            flush_odds: maybe(&[4, 20]),
            // The model does not know what becomes of rot, and of its repair, in a restore.
            disaster_odds: if self.rot_odds == 0 { dice.choose(&[0, 2, 3]) } else { 0 },
            is_cluster: false,
            replay_links: 1024,
        };
        // A backup of the disk would not mend rot that has been uploaded.
        Self { tier, backup_odds: 0, polls: 2 * self.polls, ..self }
    }
}
