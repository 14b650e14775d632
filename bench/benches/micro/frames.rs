//! Validating a frame that has arrived, in the receive buffer.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use strandlog_loadgen::data::random_keys;
use strandlog_model::batch::Item;
use strandlog_model::bytes::Reader;
use strandlog_wire::message::{Ack, Append, Settle};
use strandlog_wire::{Inbox, Message, encode};

use crate::{BATCH, KEYS, batch};

pub fn measure(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("frame");
    for records in [1, BATCH] {
        let batch = batch(random_keys(KEYS).take(records));
        let mut inbox = receive(&Append { records: &batch, ..Append::default() });
        let frame = inbox.next_frame().unwrap().unwrap();
        group.throughput(Throughput::Elements(records as u64));
        group.bench_function(format!("append of {records}"), |bencher| {
            bencher.iter(|| {
                let mut items = Reader::new(&black_box(frame).open::<Append>().unwrap().records);
                for _ in 0..records {
                    Item::decode(&mut items).unwrap().body.check().unwrap();
                }
                assert!(items.is_empty());
            });
        });
    }

    let acks = (0..1000).map(|delivery| Ack { delivery, records: 1 }).collect();
    let mut inbox = receive(&Settle { acks, ..Settle::default() });
    let frame = inbox.next_frame().unwrap().unwrap();
    group.throughput(Throughput::Elements(1000)).bench_function("1000 acks", |bencher| {
        bencher.iter(|| assert_eq!(black_box(frame).open::<Settle>().unwrap().acks.len(), 1000));
    });
    group.finish();
}

fn receive(message: &impl Message) -> Inbox {
    let (mut bytes, mut inbox) = (Vec::new(), Inbox::new());
    let size = encode(&mut bytes, 1, message);
    inbox.space(size)[..size].copy_from_slice(&bytes);
    inbox.filled(size);
    inbox
}
