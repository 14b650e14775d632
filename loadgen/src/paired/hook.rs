//! `append-hook`: appends through a WASM hook that accepts them all.

use strandlog_client::{ErrorKind, NewRecord, TopicChange};
use strandlog_model::Result;

use super::Run;
use super::plain::Plain;
use crate::ledger::broken;
use crate::report::{Bound, Verdict};

/// It rejects only a null value, which the load never has, so that it can be shown to run.
pub const MODULE: &[u8] = br#"(module
  (memory (export "memory") 1)
  (func (export "strandlog_abi") (result i32) (i32.const 1))
  (func (export "strandlog_hook") (param $frame i32) (result i32)
    (select (i32.const 2) (i32.const 0)
      (i32.eq (i32.load offset=12 (local.get $frame)) (i32.const -1)))))"#;

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let (name, topic) = ("accept", &run.options.topic);
    run.client.add_extension(name, MODULE).await?;
    run.client.create_topic(topic, TopicChange::new().on_append(Some(name.into()))).await?;
    let (mut feed, names) = (run.feed(run.keys), ["appends through the hook", "plain appends"]);
    let sides = Plain::beside(run).await?.race(run, &mut feed, names).await?;
    let (figure, speeds) =
        ("speed over that of plain appends", (sides[0].speed(), sides[1].speed()));
    run.verdicts.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(0.6)));
    run.sides.extend(sides);

    // A server that never called it would be the fastest.
    let key = format!("{topic}/null");
    let null = run.client.send(NewRecord::new(&key)).await;
    if !null.is_err_and(|error| error.kind() == ErrorKind::BadInput) {
        return Err(broken("the hook did not see a record that it would have rejected".into()));
    }
    run.held.push("a null value, which alone the hook rejects, was refused".into());
    Ok(())
}
