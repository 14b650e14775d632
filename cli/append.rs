//! `append`: one record.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use strandlog_client::NewRecord;
use strandlog_model::{Error, ErrorKind, Key, Result, limits};

use crate::args::Global;
use crate::exit::Done;
use crate::notation::duration;
use crate::output::{self, Facts};

/// The flags of `append`.
#[derive(clap::Args)]
pub struct Args {
    /// Levels joined by /, of which the first is the topic
    key: Key,
    /// The value; without it, all of stdin
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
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
    /// Give up after this long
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
    record = record.value(args.value.map_or_else(read_stdin, |value| Ok(value.into_vec()))?);
    record.check()?;

    let mut sent = false;
    let append = async {
        let mut producer = global.connect().await?.producer();
        let ticket = producer.push(record).await?;
        sent = true;
        ticket.await
    };
    let limit = args.timeout.unwrap_or(limits::DURATION);
    let Ok(appended) = tokio::time::timeout(limit, append).await else {
        let fate = match sent {
            true => {
                "the record may or may not be stored; read the key, or use --id to retry safely"
            }
            false => "nothing was stored",
        };
        let message =
            format!("the server did not answer within {}; {fate}", duration::exact(limit));
        return Err(Error::new(ErrorKind::TimedOut, message).into());
    };
    let (key, appended) = (args.key.as_str(), appended?);
    let done = if appended.duplicate { "already had this id at" } else { "is at" };
    Facts::default()
        .with("key", key)
        .with("version", appended.version.0)
        .with("duplicate", appended.duplicate)
        .print_or(global.json, format_args!("{key} {done} version {}", appended.version))
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|pair| !pair.0.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn read_stdin() -> Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::tell("note", "reading the value from the terminal; Ctrl-D ends it");
    }
    let mut value = Vec::new();
    let read = io::stdin().take(limits::VALUE_BYTES as u64 + 1).read_to_end(&mut value);
    if read.map_err(|error| Error::io("read stdin", &error))? > limits::VALUE_BYTES {
        return Err(Error::bad_input(format!(
            "the value on stdin is over the limit of {} bytes; for a file of rows, use import",
            limits::VALUE_BYTES
        )));
    }
    Ok(value)
}
