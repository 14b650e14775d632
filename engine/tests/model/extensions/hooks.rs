//! A hook decides on each atomic append by itself, and a resend gets the first answer.

use std::collections::BTreeMap;

use strandlog_engine::catalog::Wish;
use strandlog_engine::{Batch, Receipt, Sender, WaitFor};
use strandlog_model::batch::{Item, Outcome, Terms};
use strandlog_model::bytes::Reader;
use strandlog_model::record::{Body, Stored};
use strandlog_model::{
    ErrorKind, GroupChange, SchemaFormat, SchemaSource, Selection, TopicChange, Version, limits,
};

use super::named;
use crate::rig::{self, Rig, TENANT, drafts, pattern};
use crate::seeds;

fn outcomes(receipt: &Receipt) -> Vec<Result<Outcome, ErrorKind>> {
    let mut input = Reader::new(&receipt.outcomes);
    let next = || (!input.is_empty()).then(|| Outcome::decode(&mut input).unwrap());
    let brief = |outcome| match outcome {
        Outcome::Refused(error) => Err(error.kind()),
        other => Ok(other),
    };
    std::iter::from_fn(next).map(brief).collect()
}

fn add_schema(rig: &mut Rig, text: &str) -> u32 {
    let newest = |rig: &Rig| Some(rig.catalog.sources.schemas.find(TENANT, "s")?.last()?.info.id);
    let source = SchemaSource::new(SchemaFormat::Json, text);
    rig.wish("s", &Wish::AddSchema { source, checked_against: newest(rig) });
    newest(rig).unwrap()
}

fn schemas(rig: &Rig) -> Vec<u32> {
    rig.finish(async {
        let (all, mut ids) = (Selection::new(pattern("t/**")), Vec::new());
        let mut read = rig.shard().read(TENANT, all, None).await.unwrap();
        loop {
            let Some(page) = read.next(1 << 20).await.unwrap() else { continue };
            ids.extend(Stored::each(&page.records).map(|it| it.unwrap().stamp.schema));
            if page.end {
                return ids;
            }
        }
    })
}

#[test]
fn hooked_appends_do_what_their_model_does() {
    seeds::each(12, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new().on_append(named("toy")));
        rig.create_group("t/a*", GroupChange::new());
        let (mut log, mut stamps, mut ids, mut schema) =
            (Vec::new(), Vec::new(), BTreeMap::new(), 0);
        for number in 1..150 {
            if rig.thread.below(30) == 0 {
                schema = add_schema(&mut rig, &number.to_string());
                let settings = TopicChange::new().schema(named("s"));
                rig.wish("t", &Wish::SetTopic { settings });
            }
            let below = |limit| rig.thread.below(limit);
            let groups = if below(4) == 0 { vec!["g".to_owned()] } else { Vec::new() };
            let (mut records, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..=below(6) {
                let key = ["t/a", "t/ab", "t/b"][below(3)];
                let id = (below(4) == 0).then_some([below(40) as u8]);
                let value = |_| vec![b"yyyyyddnx"[below(9)]; 1 + below(6)];
                let run: Vec<_> = (0..[1, 1, 3][below(3)]).map(value).collect();
                for (at, value) in run.iter().enumerate() {
                    let (id, value) = (id.as_ref().filter(|_| at == 0), Some(&**value));
                    let body = Body {
                        key: key.as_bytes(),
                        id: id.map(|id| &id[..]),
                        value,
                        ..Body::default()
                    };
                    Item::encode(Terms { joined: at > 0, expect: None }, &body, &mut records);
                }
                let ruled = run.iter().map(|value| match value[0] {
                    b'n' => Err(ErrorKind::BadInput),
                    b'x' => Err(ErrorKind::Failed),
                    b'd' if schema != 0 && value.len() > 4 => Err(ErrorKind::BadInput),
                    first => Ok((key.to_owned(), value.repeat(1 + usize::from(first == b'd')))),
                });
                let (ruled, places) = (ruled.collect::<Result<Vec<_>, _>>(), 0..run.len() as u64);
                match (ids.get(&(key, id)), ruled) {
                    _ if key == "t/b" && !groups.is_empty() => {
                        expected.extend(places.map(|_| Err(ErrorKind::BadInput)));
                    }
                    (Some(&first), _) => {
                        expected
                            .extend(places.map(|at| Ok(Outcome::Duplicate(Version(first + at)))));
                    }
                    (None, Err(kind)) => expected.extend(places.map(|_| Err(kind))),
                    (None, Ok(stored)) => {
                        rig::extend(&mut log, stored, rig.now());
                        let first = log[log.len() - run.len()].version;
                        ids.extend(id.map(|id| ((key, Some(id)), first)));
                        stamps.resize(log.len(), schema);
                        expected.extend(places.map(|at| Ok(Outcome::Stored(Version(first + at)))));
                    }
                }
            }
            let send = |rig: &Rig| {
                let topic = rig.catalog.topics.get(TENANT, "t").unwrap().id;
                let sender = Some(Sender { number, seen: number - 1, ..Sender::default() });
                let batch = Batch { tenant: TENANT, topic, sender, records: &records };
                let sent = rig.shard().append_waiting(&batch, WaitFor::Groups(&groups));
                let (receipt, _) = rig.finish(sent).unwrap();
                rig.finish(rig.shard().durable(receipt.ticket)).unwrap();
                outcomes(&receipt)
            };
            assert_eq!(send(&rig), expected);
            if rig.thread.below(12) == 0 {
                rig.crash();
                assert_eq!(send(&rig), expected, "a resend got another answer");
            }
        }
        rig.crash();
        assert_eq!((rig.records(), schemas(&rig)), (log, stamps));
    });
}

#[test]
fn the_largest_batch_can_be_refused_record_by_record_and_sent_again() {
    let mut rig = Rig::with_memory(0, TopicChange::new().on_append(named("toy")), 64 << 20);
    let mut all = vec![("t/a".to_owned(), vec![b'n'; 130]); limits::BATCH_RECORDS - 1];
    all.extend(drafts("a", "y"));
    let sender = Some(Sender { number: 1, ..Sender::default() });
    let first = rig.append(sender, &all).unwrap();
    let mut expected = vec![Err(ErrorKind::BadInput); limits::BATCH_RECORDS - 1];
    expected.push(Ok(Outcome::Stored(Version(1))));
    assert!(outcomes(&first) == expected && first.outcomes.len() < limits::BATCH_BYTES);
    // Clients know one form of refusal: a 3 and an error.
    let mut answer = Reader::new(&first.outcomes);
    assert!(expected[1..].iter().all(|_| answer.u8() == Ok(3) && answer.sized().is_ok()));
    rig.crash();
    assert!(rig.append(sender, &all).unwrap().outcomes == first.outcomes);
    rig.restart();
    assert!(rig.append(sender, &all).unwrap().outcomes == first.outcomes);
}

#[test]
fn a_hook_cannot_take_a_value_or_a_batch_past_its_limit() {
    let rig = Rig::with_memory(0, TopicChange::new().on_append(named("toy")), 64 << 20);
    let of = |mebibytes: usize| ("t/a".to_owned(), vec![b'd'; mebibytes << 20]);
    let append = |drafts: &[_]| outcomes(&rig.append(None, drafts).unwrap());
    assert_eq!(append(&[of(5)]), [Err(ErrorKind::BadInput)]);
    assert_eq!(append(&[of(2), of(3)]), [Ok(Outcome::Stored(Version(1))), Err(ErrorKind::Limit)]);
    assert_eq!(rig.records()[0].value.len(), 4 << 20);
}

#[test]
fn reasons_push_out_no_answer_that_a_resend_may_need() {
    let rig = Rig::with_memory(0, TopicChange::new().on_append(named("toy")), 64 << 20);
    let all = vec![(format!("t/{}", "k".repeat(500)), b"n".to_vec()); 60];
    let send = |number| rig.append(Some(Sender { number, ..Sender::default() }), &all).unwrap();
    let first = send(1);
    (2..200).for_each(|number| _ = send(number));
    assert_eq!(send(1).outcomes, first.outcomes);
}
