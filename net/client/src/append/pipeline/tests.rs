//! The rules of credit, resending and failure, against a scripted shard.

use std::time::Duration;

use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::Reader;
use strandlog_model::{TopicChange, TopicId, TopicSettings, Version};
use strandlog_wire::message::{Append, Appended, Want};
use strandlog_wire::{Inbox, Kind, encode};

use super::*;
use crate::NewRecord;
use crate::append::tally::Tally;

const SHARD: ShardId = ShardId(0);

struct Script {
    pipeline: Pipeline,
    tally: Arc<Tally>,
    tickets: Vec<Ticket>,
}

fn topic(name: &str, id: u32, order: Order) -> TopicInfo {
    let settings = TopicSettings::default().with(&TopicChange::new().order(order)).unwrap();
    TopicInfo::new(TopicId(id), name.to_owned(), SHARD, settings)
}

fn inbox(bytes: &[u8]) -> Inbox {
    let mut inbox = Inbox::new();
    inbox.space(bytes.len())[..bytes.len()].copy_from_slice(bytes);
    inbox.filled(bytes.len());
    inbox
}

impl Script {
    /// One shard that is connected, with the topics `a` and `b`.
    fn new(credit: u32, window: u32) -> Self {
        let pipeline = Pipeline::new([7; 16], 1, 1 << 20);
        let mut script = Self { pipeline, tally: Arc::default(), tickets: Vec::new() };
        script.pipeline.learn("a", topic("a", 1, Order::Key));
        script.pipeline.learn("b", topic("b", 2, Order::Key));
        script.connect(credit, window);
        script
    }

    fn ample() -> Self {
        Self::new(1 << 30, 1 << 30)
    }

    fn connect(&mut self, credit: u32, window: u32) {
        let (server, identity) = (String::new(), String::new());
        let welcome = Welcome {
            cluster: None,
            server,
            identity,
            shards: 1,
            shard: SHARD,
            credit,
            window,
            batch_bytes: None,
            tenant: None,
            role: None,
        };
        self.pipeline.connected(SHARD, &welcome);
    }

    fn offer(&mut self, record: NewRecord<'_>) -> bool {
        let sender = Some((&self.tally, self.tickets.len() as u64));
        let Offer::Taken(taken) = self.pipeline.offer(&record.unit().unwrap(), sender) else {
            return false;
        };
        self.tickets.push(taken.ticket);
        true
    }

    fn push(&mut self, keys: &str) {
        keys.split(' ').for_each(|key| assert!(self.offer(NewRecord::new(key))));
    }

    /// Sends each key in a batch of its own.
    fn send_each(&mut self, keys: &str) {
        for key in keys.split(' ') {
            self.push(key);
            assert!(self.sent().ends_with(key));
        }
    }

    /// The frames that go out now, as `number/seen/incarnation topic: keys`.
    fn sent(&mut self) -> String {
        let mut out = Vec::new();
        self.pipeline.write(SHARD, &mut out);
        let (mut inbox, mut lines) = (inbox(&out), Vec::new());
        while let Some(frame) = inbox.next_frame().unwrap() {
            if frame.kind == Kind::Want {
                let want = frame.open::<Want>().unwrap();
                lines.push(format!("want {} spare {}", want.need, want.spare));
                continue;
            }
            let append = frame.open::<Append>().unwrap();
            let (number, seen, topic) = (append.number, append.seen, append.topic);
            let mut line = format!("{number}/{seen}/{} {topic}:", append.incarnation);
            let mut items = Reader::new(&append.records);
            while !items.is_empty() {
                line += " ";
                line += str::from_utf8(Item::decode(&mut items).unwrap().body.key).unwrap();
            }
            lines.push(line);
        }
        lines.join("; ")
    }

    fn answer(&mut self, number: u64, credit: u32, each: &[Outcome]) -> Result<()> {
        let (mut outcomes, mut bytes) = (Vec::new(), Vec::new());
        each.iter().for_each(|outcome| outcome.encode(&mut outcomes));
        encode(&mut bytes, 1, &Appended { time: 1, first_offset: 0, credit, outcomes: &outcomes });
        let mut inbox = inbox(&bytes);
        let frame = inbox.next_frame().unwrap().unwrap();
        self.pipeline.answered(SHARD, number, frame.open::<Appended>().unwrap())
    }

    fn store(&mut self, number: u64, versions: &[u64]) {
        let each: Vec<_> = versions.iter().map(|&n| Outcome::Stored(Version(n))).collect();
        self.answer(number, 0, &each).unwrap();
    }

    fn refuse(&mut self, number: u64, kind: ErrorKind) {
        self.pipeline.refused(SHARD, number, 0, Error::new(kind, "refused")).unwrap();
    }

    /// Each pushed record's version, error or `?`.
    fn results(&self) -> String {
        let show = |ticket: &Ticket| match ticket.try_result() {
            None => "?".to_owned(),
            Some(Ok(appended)) => appended.version.to_string(),
            Some(Err(error)) => format!("{:?}", error.kind()),
        };
        self.tickets.iter().map(show).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn what_gathers_forms_one_batch_for_each_topic() {
    let mut script = Script::ample();
    script.push("a/1 b/1 a/2");
    assert_eq!(script.sent(), "1/0/1 1: a/1 a/2; 2/0/1 2: b/1");
    script.store(2, &[5]);
    script.send_each("a/3");
    script.store(1, &[6, 7]);
    script.push("a/4");
    assert_eq!(script.sent(), "4/2/1 1: a/4");
    assert_eq!(script.results(), "6 5 7 ? ?");
}

#[test]
fn credit_is_asked_for_once_and_only_below_the_window() {
    let mut script = Script::new(100, 200);
    script.send_each("a/1");
    script.push("a/2");
    assert_eq!(script.sent(), "want 80 spare 20");
    script.push("a/3");
    assert_eq!(script.sent(), "");
    script.pipeline.granted(SHARD, 120);
    assert_eq!(script.sent(), "2/0/1 1: a/2");
    assert_eq!(script.sent(), "");
    script.answer(1, 80, &[Outcome::Stored(Version(1))]).unwrap();
    assert_eq!(script.sent(), "3/1/1 1: a/3");
}

#[test]
fn a_full_buffer_takes_nothing_until_an_answer_comes() {
    let mut script = Script::ample();
    assert!(script.offer(NewRecord::new("a/1").value(vec![0; 2 << 20])));
    assert!(!script.offer(NewRecord::new("a/2")));
    script.sent();
    script.store(1, &[1]);
    assert!(script.pipeline.is_empty());
    script.push("a/2");
}

#[test]
fn a_new_connection_gets_the_unanswered_batches_under_their_numbers() {
    let mut script = Script::ample();
    script.send_each("a/1 a/2 b/1 a/3");
    script.store(1, &[1]);
    script.store(3, &[1]);
    script.push("a/4");
    script.connect(1 << 20, 1 << 20);
    assert_eq!(script.sent(), "2/1/2 1: a/2; 4/1/2 1: a/3; 5/1/2 1: a/4");
}

#[test]
fn a_failed_batch_takes_its_topic_along_and_no_other() {
    let mut script = Script::ample();
    script.send_each("a/1 b/1 a/2");
    script.refuse(1, ErrorKind::DiskFull);
    script.push("a/3 b/2");
    script.refuse(3, ErrorKind::EarlierBatchFailed);
    assert_eq!(script.sent(), "");
    script.refuse(2, ErrorKind::EarlierBatchFailed);
    assert_eq!(script.sent(), "4/3/1 2: b/1; 5/3/1 2: b/2");
    assert_eq!(script.results(), "DiskFull ? EarlierBatchFailed EarlierBatchFailed ?");

    let progress = script.tally.progress(5);
    assert_eq!((progress.failed, progress.first_failure.unwrap().0), (3, 0));
    assert!(script.tally.halted_by().is_some());
    assert!(script.pipeline.check_since(0, "a").is_err());
    assert!(script.pipeline.check_since(0, "b").is_ok());
    assert_eq!(script.tally.tell().unwrap_err().kind(), ErrorKind::DiskFull);
    assert!(script.tally.halted_by().is_none());
}

#[test]
fn a_refused_batch_is_resent_if_its_successor_has_to_be() {
    let mut script = Script::ample();
    script.send_each("a/1 a/2");
    script.refuse(1, ErrorKind::DiskFull);
    script.connect(1 << 20, 1 << 20);
    assert_eq!(script.sent(), "1/0/2 1: a/1; 2/0/2 1: a/2");
}

#[test]
fn a_moved_topic_is_routed_again_in_order() {
    let mut script = Script::ample();
    script.send_each("a/1 a/2");
    script.refuse(1, ErrorKind::Moved);
    script.push("a/3");
    script.refuse(2, ErrorKind::EarlierBatchFailed);
    assert!(!script.offer(NewRecord::new("a/4")));
    let [name] = &script.pipeline.take_moved()[..] else { panic!("one topic moved") };
    script.pipeline.finish_move(name, Ok(topic("a", 9, Order::Total)));
    assert_eq!(script.sent(), "3/2/1 9: a/1 a/2 a/3");
    script.store(3, &[4, 5, 6]);
    assert_eq!(script.results(), "4 5 6");
    assert_eq!(script.tally.progress(3).stored, 3);
    assert!(script.pipeline.is_empty());
}

#[test]
fn giving_up_tells_what_was_sent_from_what_was_not() {
    let mut script = Script::ample();
    script.send_each("a/1");
    script.push("b/1");
    let down = Error::unavailable("down");
    script.pipeline.unreachable(SHARD, Duration::from_secs(3600), &down);
    assert_eq!(script.results(), "? ?");
    script.pipeline.unreachable(SHARD, Duration::ZERO, &down);
    assert_eq!(script.results(), "OutcomeUnknown Unavailable");
    assert!(script.pipeline.is_empty());
}

#[test]
fn a_conflict_names_its_own_record_and_stops_nothing() {
    let mut script = Script::ample();
    script.push("a/1");
    script.offer(NewRecord::new("a/2").expect_version(4));
    script.push("a/3");
    script.sent();
    let [one, two] = [Version(1), Version(2)];
    let each = [Outcome::Duplicate(one), Outcome::Conflict(two), Outcome::Stored(one)];
    script.answer(1, 0, &each).unwrap();
    let progress = script.tally.progress(3);
    let (place, error) = progress.first_failure.unwrap();
    assert_eq!((progress.stored, progress.duplicates, progress.failed, place), (1, 1, 1, 1));
    assert_eq!(error, Error::conflict("a/2", Version(4), two));
    assert!(script.tally.halted_by().is_none());
}

#[test]
fn a_short_or_unasked_answer_is_an_error_and_changes_nothing() {
    let mut script = Script::ample();
    script.send_each("a/1");
    for number in [0, 1, 2, u64::MAX] {
        assert_eq!(script.answer(number, 0, &[]).unwrap_err().kind(), ErrorKind::Protocol);
    }
    script.store(1, &[1]);
    assert_eq!(script.results(), "1");
}
