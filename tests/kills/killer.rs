//! When the server is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::{PATIENCE, Server, wait_until};
use crate::model::Pace;

/// About how long a server is left alive, unless its starts show that the machine is slow.
const LIFE: Duration = Duration::from_millis(250);
/// How the names end of the files that show upkeep at work: a segment being begun, a
/// flush or a compaction, a map, a checkpoint, and a segment being packed or cleaned.
const SIGNS: [&str; 5] = [".log", ".table", "next-4", "next-6", "packed"];

/// What the kills so far have hit.
#[derive(Debug, Default)]
pub struct Tally {
    pub kills: u64,
    /// Those at a random moment of a start.
    starting: u64,
    /// Those that came as such a file appeared.
    aimed: BTreeMap<&'static str, u64>,
    /// The records that were acknowledged and found again.
    pub records: u64,
    /// How long the last start took.
    start: Duration,
}

pub struct Killer {
    pub server: Server,
    pub random: Rng,
    pub pace: Arc<Pace>,
    pub tally: Tally,
}

impl Killer {
    /// Kills the running server so often, and leaves it running.
    pub fn run(mut self, kills: u64) -> Self {
        let end = self.tally.kills + kills;
        while self.tally.kills < end && !self.pace.over.load(Relaxed) {
            // However slow the machine, a directory lives until a kill has hit a flush.
            let is_last = self.tally.kills + 1 == end;
            self.pace.bulk.store(is_last || self.random.u8(..3) > 0, Relaxed);
            let answers = self.pace.answers.load(Relaxed);
            let is_serving =
                || self.pace.answers.load(Relaxed) > answers || self.pace.over.load(Relaxed);
            match self.random.usize(..10) {
                _ if is_last => assert!(self.aim(&[".table"], PATIENCE), "no table is written"),
                0 => self.linger(LIFE / 20),
                1..4 => {
                    wait_until("an append is answered", is_serving);
                    self.linger(LIFE);
                }
                _ => {
                    let skipped = self.random.usize(..SIGNS.len());
                    // Much upkeep follows a start at once.
                    if self.random.bool() {
                        wait_until("an append is answered", is_serving);
                    }
                    self.aim(&SIGNS[skipped..], (3 * self.tally.start).clamp(LIFE, 8 * LIFE));
                }
            }
            self.kill();
            while self.tally.kills + 1 < end && self.random.u8(..5) == 0 {
                self.kill_starting();
            }
            let started = Instant::now();
            self.server.restart();
            self.tally.start = started.elapsed();
        }
        self.pace.over.store(true, Relaxed);
        self
    }

    /// Starts the server, and kills it about before it is ready.
    pub fn kill_starting(&mut self) {
        self.server.launch();
        self.linger(self.tally.start.max(Duration::from_millis(10)));
        self.kill();
        self.tally.starting += 1;
    }

    fn kill(&mut self) {
        let log = self.server.log();
        assert!(!log.contains("ERROR") && !log.contains("panicked"), "{log}");
        self.server.kill();
        self.tally.kills += 1;
    }

    fn linger(&mut self, most: Duration) {
        sleep(most.mul_f64(self.random.f64()));
    }

    /// Waits until a file appears whose name ends in one of `signs`, and says whether one did.
    fn aim(&mut self, signs: &[&'static str], patience: Duration) -> bool {
        let (start, before) = (Instant::now(), self.files());
        while start.elapsed() < patience && !self.pace.over.load(Relaxed) {
            let now = self.files();
            let mut new = now.difference(&before).filter_map(|path| path.to_str());
            if let Some(sign) =
                new.find_map(|name| signs.iter().find(|sign| name.ends_with(**sign)))
            {
                *self.tally.aimed.entry(sign).or_default() += 1;
                self.linger(Duration::from_millis(2));
                return true;
            }
            sleep(Duration::from_millis(1));
        }
        false
    }

    fn files(&self) -> BTreeSet<PathBuf> {
        let list = |path: PathBuf| {
            path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        };
        list(self.server.data()).flat_map(list).collect()
    }
}
