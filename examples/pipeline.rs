//! Consumes, transforms and appends, and stores each result once however often it is killed.
//!
//! ```sh
//! cargo run --example pipeline &
//! strandlog append fahrenheit/kitchen 68
//! strandlog read 'celsius/**' --follow
//! ```
//!
//! A record is acknowledged only after its result is stored, so none is lost. After a kill
//! between the two it comes again, and its result's id, which names it, makes that a duplicate.
//! This holds as long as the pipeline is back within the result topic's `--dedupe-window`.

use std::time::Duration;

use strandlog_client::{Client, DEFAULT_SERVER, Fault, GroupChange, Job, NewRecord};

const GROUP: &str = "to-celsius";

async fn convert(client: &Client, job: Job) -> Result<(), Fault> {
    // What is no temperature holds up its own sensor, and `strandlog group stuck` lists it.
    let fahrenheit: f64 = job.text().ok_or("the reading is not text")?.trim().parse()?;
    let sensor = job.key().trim_start_matches("fahrenheit/");
    // With its time, since a key that has been forgotten starts at version 1 again.
    let id = format!("{}@{}", job.version(), job.time());
    let result = NewRecord::new(format!("celsius/{sensor}"))
        .value(format!("{:.1}", (fahrenheit - 32.0) / 1.8))
        .event_time(job.event_time().unwrap_or(job.time()))
        .id(id);
    client.send(result).await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Fault> {
    let address = std::env::var("STRANDLOG_SERVER");
    let client = Client::connect(address.as_deref().unwrap_or(DEFAULT_SERVER)).await?;
    let settings = GroupChange::new().backoff(Duration::from_millis(10));
    client.create_group(GROUP, "fahrenheit/*", settings).await?;
    let consumer = client.consumer(GROUP).await?;
    println!("ready");
    consumer.run(64, |job| convert(&client, job), tokio::signal::ctrl_c()).await?;
    Ok(())
}
