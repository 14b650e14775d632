//! `append`: one record.

use std::ffi::OsString;
use std::pin::pin;
use std::time::Duration;

use strandlog_client::{NewRecord, Replied, Reply};
use strandlog_model::translation::Written;
use strandlog_model::{Error, ErrorKind, Key, limits};
use strandlog_text::input::append::header;
use tokio::time::{Instant, timeout, timeout_at};

use crate::args::Global;
use crate::exit::Done;
use crate::notation::duration;
use crate::output::{self, Out, escape, results};
use crate::schema::schemas;
use crate::value;
use crate::wait::Wait;

/// How long it waits for a group before it says so.
const QUIET: Duration = Duration::from_secs(3);

/// The flags of `append`.
#[derive(clap::Args)]
pub struct Args {
    /// Levels joined by /, of which the first is the topic
    key: Key,
    /// The value; without it, all of stdin
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Store the value as it is, even if it is JSON and the topic's schema is Avro or Protobuf
    #[arg(long)]
    raw: bool,
    /// A header; may be given many times
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// When the event happened
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    event_time: Option<String>,
    /// Append only if the key is at this version; 0 means that it must be new
    #[arg(long, value_name = "N")]
    expect_version: Option<u64>,
    /// Makes a repeat harmless: the key stores one record with this id
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    wait: Wait,
    /// Give up after this long, and say whether the record is stored
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
}

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    let mut record = NewRecord::new(&args.key);
    for (name, value) in &args.header {
        record = record.header(name, value);
    }
    if let Some(time) = global.time("--event-time", args.event_time.as_deref())? {
        record = record.event_time(time);
    }
    if let Some(version) = args.expect_version {
        record = record.expect_version(version);
    }
    if let Some(id) = &args.id {
        record = record.id(id);
    }
    record = args.wait.apply(record);
    let value = value::take(args.value, "for a file of rows, use import")?;
    record.clone().value(&value[..]).check()?;

    let limit = args.timeout.unwrap_or(limits::DURATION).min(limits::DURATION);
    let (deadline, mut sent) = (Instant::now() + limit, false);
    let store = async {
        let client = global.connect().await?;
        let written = if args.raw { Written::Bytes } else { Written::Text(None) };
        record = schemas().encode_for(&client, record, &args.header, value, written).await?;
        let mut producer = client.producer();
        if args.timeout.is_some() {
            record = record.wait_timeout(deadline - Instant::now());
        }
        let mut ticket = producer.push(record).await?;
        sent = true;
        Ok::<_, Error>((ticket.stored().await?.version, ticket))
    };
    let Ok(stored) = timeout_at(deadline, store).await else {
        let fate = match sent {
            true => {
                "the record may or may not be stored; read the key, or use --id to retry safely"
            }
            false => "nothing was stored",
        };
        let why = output::trouble::present().map(|why| format!(" ({why})")).unwrap_or_default();
        let message =
            format!("the server did not answer within {}{why}; {fate}", duration::exact(limit));
        return Err(Error::new(ErrorKind::TimedOut, message).into());
    };
    let (key, (version, ticket)) = (args.key.as_str(), stored?);
    let mut replied = pin!(ticket.replied());
    let replied = match timeout(QUIET, &mut replied).await {
        Ok(replied) => replied,
        Err(_) => {
            output::tell(
                "note",
                format_args!("{key} is stored at version {version}; waiting for its ack"),
            );
            replied.await
        }
    };
    print(key, &replied?, global.json)
}

fn print(key: &str, replied: &Replied, json: bool) -> Done {
    let Replied { appended, replies, .. } = replied;
    for Reply { group, .. } in replies.iter().filter(|reply| !reply.is_known) {
        let note = format_args!("the server no longer has the reply of {group:?}, if it gave one");
        output::tell("note", note);
    }
    let mut out = Out::open()?;
    if json {
        out.json(&results::appended(key, replied));
    } else {
        let done = if appended.duplicate { "already had this id at" } else { "is at" };
        out.line(format_args!("{key} {done} version {}", appended.version));
        for Reply { group, value, .. } in replies {
            let Some(value) = value else { continue };
            escape::put(&mut out.buffer, &[group.as_bytes(), b" replied: ", value].concat());
            out.buffer.push(b'\n');
        }
    }
    out.flush()
}
