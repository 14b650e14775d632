//! Readers, against a filter over a list of records.

mod history;
mod live;

use strandlog_model::{Clock, Selection, Version};

use crate::rig::{Draft, Record, Rig, SECOND, pattern};

/// Keys, patterns that the index answers, and patterns for which the log is scanned.
const PATTERNS: [&str; 10] = [
    "t/**",
    "t/busy/*",
    "t/*/1",
    "t/busy/0",
    "t/rare/1",
    "t/rare/*",
    "t/rare/**",
    "t/ra*/1*",
    "t/absent",
    "t/absent/**",
];

fn some_drafts(rig: &Rig, most: usize) -> Vec<Draft> {
    let below = |limit| rig.thread.below(limit);
    let draft = |_| {
        let key = match below(100) {
            0 => "t/rare".to_owned(),
            1..8 => format!("t/rare/{}", below(12)),
            _ => format!("t/busy/{}", below(6)),
        };
        (key, below(usize::MAX).to_le_bytes().repeat(below(4)))
    };
    (0..=below(most)).map(draft).collect()
}

/// Some terms for a read of history.
fn some_selection(rig: &Rig, seconds: usize) -> Selection {
    let below = |limit| rig.thread.below(limit);
    let mut selection = Selection::new(pattern(PATTERNS[below(PATTERNS.len())]));
    let mut times =
        [(); 2].map(|()| rig.now().after(SECOND).before(below(seconds + 3) as u32 * SECOND));
    times.sort();
    [selection.since, selection.until] = times.map(|time| (below(3) == 0).then_some(time));
    selection.clock = [Clock::Broker, Clock::Broker, Clock::Event][below(3)];
    selection.from_version = Version([0, 0, 2, 40][below(4)]);
    selection.last = below(4) == 0;
    selection
}

fn admits(selection: &Selection, record: &Record) -> bool {
    selection.pattern.matches(&record.key)
        && record.version >= selection.from_version.0
        && selection.since.is_none_or(|since| record.time >= since)
        && selection.until.is_none_or(|until| record.time < until)
}

/// What `selection` gives of the history `log`.
fn expected(selection: &Selection, log: &[Record]) -> Vec<Record> {
    // By the broker's clock, `last` gives each key as it stood at `until`.
    let until = selection.until.filter(|_| selection.clock == Clock::Broker);
    let log = &log[..log.partition_point(|record| until.is_none_or(|until| record.time < until))];
    let is_last = |record: &Record| log[record.offset + 1..].iter().all(|r| r.key != record.key);
    let wanted =
        |record: &&Record| admits(selection, record) && (!selection.last || is_last(record));
    log.iter().filter(wanted).cloned().collect()
}
