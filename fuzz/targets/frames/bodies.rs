//! The body of each kind of frame.

use std::hint::black_box;

use strandlog_fuzz::sample::batch;
use strandlog_model::batch::Outcome;
use strandlog_model::record::{Body, Stamp};
use strandlog_model::{Error, Result};
use strandlog_wire::call::{self, Request};
use strandlog_wire::message::*;
use strandlog_wire::{Frame, Kind, Message, encode};

use crate::contents;

/// A frame of each kind.
pub fn samples() -> Vec<Vec<u8>> {
    fn frame(message: &impl Message) -> Vec<u8> {
        written(|out| _ = encode(out, 1, message))
    }
    fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::new();
        write(&mut out);
        out
    }
    let body =
        written(|out| Body { key: b"t/k", value: Some(b"v"), ..Body::default() }.encode(out));
    let records = &written(|out| Stamp::default().put_record(&body, out));
    let outcomes = [Outcome::Stored(1.into()), Outcome::Refused(Error::bad_input("no"))];
    let outcomes = &written(|out| outcomes.iter().for_each(|outcome| outcome.encode(out)));
    let nacks = vec![Nack { delivery: 2, delay_nanos: Some(3), reason: "a longer reason".into() }];
    let (acks, releases) = (vec![Ack { delivery: 1, records: 1 }], vec![4]);
    let deliveries = vec![Delivery { id: 1, attempt: 1, records: 1 }];
    vec![
        written(|out| call::put_call(out, 1, &Request::Hello { client: "c".into(), token: None })),
        written(|out| call::put_reply(out, 1, &call::Joined { epoch: Some(1) })),
        written(|out| call::put_failed(out, 1, 2, &Error::conflict("t/k", 1.into(), 2.into()))),
        frame(&Upload { json: br#"{"op":"peer","service":"s","question":1}"#, file: b"file" }),
        frame(&Append { records: &batch("t", 1), ..Append::default() }),
        frame(&Appended { time: 1, first_offset: 2, credit: 3, outcomes }),
        frame(&Want { need: 1, spare: 2 }),
        frame(&Grant { credit: 1 }),
        frame(&Credit { bytes: 1 }),
        frame(&Cancel {}),
        frame(&Gap { json: b"{}" }),
        frame(&Records { records, ..Records::default() }),
        frame(&Deliveries { ack_wait_nanos: 1, total: true, deliveries, records }),
        frame(&Settle { acks, nacks, releases, ..Settle::default() }),
        frame(&Settled { stale: vec![1, 2] }),
    ]
}

/// Validates the body, and then follows every pointer in it.
pub fn check(frame: &Frame<'_>) -> Result<()> {
    match frame.kind {
        Kind::Call => contents::json(&frame.open::<Call>()?.json),
        Kind::Reply => contents::json(&frame.open::<Reply>()?.json),
        Kind::Gap => contents::json(&frame.open::<Gap>()?.json),
        Kind::Failed => _ = frame.open::<Failed>()?.error(),
        Kind::Append => _ = contents::items(&frame.open::<Append>()?.records),
        Kind::Appended => _ = contents::outcomes(&frame.open::<Appended>()?.outcomes),
        Kind::Want => _ = frame.open::<Want>()?,
        Kind::Grant => _ = frame.open::<Grant>()?,
        Kind::Credit => _ = frame.open::<Credit>()?,
        Kind::Cancel => _ = frame.open::<Cancel>()?,
        Kind::Records => contents::stored(&frame.open::<Records>()?.records),
        Kind::Deliveries => {
            let body = frame.open::<Deliveries>()?;
            body.deliveries.iter().for_each(|delivery| _ = black_box(delivery.records));
            contents::stored(&body.records);
        }
        Kind::Settle => {
            let body = frame.open::<Settle>()?;
            body.acks.iter().for_each(|ack| _ = black_box(ack.delivery));
            black_box([body.extends.to_vec(), body.releases.to_vec()]);
            assert!(body.nacks.iter().all(|nack| str::from_utf8(nack.reason.as_bytes()).is_ok()));
        }
        Kind::AppendAndWait => {
            let body = frame.open::<AppendAndWait>()?;
            _ = (contents::items(&body.append.records), black_box(body.groups.to_vec()));
        }
        Kind::Relayed => {
            let body = &frame.open::<Relayed>()?.batch;
            _ = (contents::items(&body.append.records), black_box(body.groups.to_vec()));
        }
        Kind::Pending => {
            let body = frame.open::<Pending>()?;
            body.groups.iter().for_each(|group| _ = black_box(group.name.to_string()));
            _ = contents::outcomes(&body.appended.outcomes);
        }
        Kind::Verdicts => {
            let mut told = strandlog_model::bytes::Reader::new(&frame.open::<Verdicts>()?.told);
            while strandlog_model::wait::Told::decode(&mut told).is_ok() {}
        }
        Kind::Acks => {
            let replies = frame.open::<Acks>()?.acks.iter().flat_map(|ack| ack.reply.as_ref());
            replies.for_each(|reply| _ = black_box(reply.to_vec()));
        }
        Kind::Upload => {
            let body = frame.open::<Upload>()?;
            _ = call::parse_upload(&body.json, &body.file);
        }
        Kind::Snapshot => _ = contents::items(&frame.open::<Snapshot>()?.record),
        Kind::Settled => _ = black_box(frame.open::<Settled>()?.stale.to_vec()),
    }
    Ok(())
}
