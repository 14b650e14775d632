//! `consume`: a member of a group. A record is acknowledged only after it was dealt with.

mod exec;
mod idle;
mod manual;
mod print;
mod shell;
mod stdin;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use strandlog_client::Delivery;
use strandlog_model::{Error, ErrorKind};

use self::idle::Idle;
use crate::args::{Global, name_of};
use crate::exit::{Done, Stop};
use crate::notation::duration;
use crate::output::gap::Told;
use crate::output::record::{Form, RecordWriter, Shown};
use crate::output::{self, count};
use crate::schema::{Decoder, schemas};
use crate::signal::Interrupts;

/// Enough to hide a round trip at full speed, and little beside what a group usually owes.
const PRINT_PREFETCH: usize = 2048;
const MANUAL_PREFETCH: usize = 256;

/// The flags of `consume`.
#[derive(clap::Args)]
pub struct Args {
    /// The group to join
    #[arg(value_parser = name_of("group"))]
    group: String,
    /// Run this shell command for each record, with the value on stdin and STRANDLOG_KEY,
    /// STRANDLOG_VERSION and STRANDLOG_ATTEMPT set; exit 0 acknowledges
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::OsStringValueParser::new())]
    exec: Option<OsString>,
    /// How many commands run at once, each for another key [default: 1]
    #[arg(long, value_name = "N", requires = "exec", value_parser = at_least_one())]
    jobs: Option<usize>,
    /// Kill a command after this long, and count that as a failure
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Send what the command writes to stdout, up to 4096 bytes, to the append that waits for
    /// its record, and do not print it
    #[arg(long, requires = "exec")]
    reply: bool,
    /// Print one record of a key at a time as JSON, and take answers on stdin, like
    /// {"op":"ack","key":"orders/42","version":1}
    #[arg(long, conflicts_with = "exec")]
    manual: bool,
    /// Print values only, one a line; with --exec, pass binary values on as bytes, not as JSON
    #[arg(long, conflicts_with = "manual")]
    raw: bool,
    /// How many keys to fetch ahead; with --manual, how many may await an answer
    /// [default: 2048, with --manual 256, with --exec the jobs]
    #[arg(long, value_name = "KEYS", value_parser = at_least_one())]
    prefetch: Option<usize>,
    /// End after this many records, failed ones included
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// End after this long with nothing to do
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    idle_exit: Option<Duration>,
}

fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u32::MAX.into())
}

/// What ends a consumer, whichever way it works.
struct Ends {
    /// The records that it may still take on.
    left: u64,
    idle: Idle,
    interrupts: Interrupts,
}

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    let (jobs, left) = (args.jobs.unwrap_or(1), args.limit.unwrap_or(u64::MAX));
    let keys = args.prefetch.unwrap_or(match args.exec {
        Some(_) => jobs,
        None if args.manual => MANUAL_PREFETCH,
        None => PRINT_PREFETCH,
    });
    let ahead = if args.manual { keys.min(PRINT_PREFETCH) } else { keys };
    let ahead = ahead.min(usize::try_from(left).unwrap_or(usize::MAX));
    let client = global.connect().await?;
    let (gaps, consumer) = (Arc::new(Told::default()), client.consumer(&args.group));
    let decoder = schemas().decoder(&client, args.raw);
    let teller = gaps.clone();
    let mut consumer = consumer.prefetch(ahead).on_gap(move |gap| teller.tell(&gap)).await?;

    let idle = Idle::new(args.idle_exit);
    let mut ends = Ends { left, idle, interrupts: Interrupts::catch()? };
    let done = if let Some(script) = args.exec {
        let shell = shell::Shell { script, timeout: args.timeout, replies: args.reply };
        exec::run(&mut consumer, &mut ends, &shell, &decoder, jobs).await
    } else if args.manual {
        manual::run(&mut consumer, &mut ends, Lines::new(Form::Json, decoder), keys).await
    } else {
        let lines = Lines::new(Form::chosen(args.raw, global.json), decoder);
        print::run(&mut consumer, &mut ends, lines).await
    };

    let closed = tokio::select! {
        closed = consumer.close() => closed,
        () = ends.interrupts.next() => Err(unconfirmed("the last answers")),
    };
    if let Err(Stop::Failed(_)) = done {
        return done;
    }
    let flushed = closed?;
    if flushed.stale > 0 {
        let times = count(flushed.stale, "time");
        output::tell(
            "note",
            format_args!(
                "{times}, the server took records back before their answer, to deliver them again"
            ),
        );
    }
    if flushed.unconfirmed > 0 {
        let doubt = unconfirmed(&count(flushed.unconfirmed, "answer"));
        // It has carried on and been offered them again, unless its limit came first.
        if flushed.rejoined < flushed.unconfirmed || ends.left == 0 {
            return Err(doubt.into());
        }
        output::tell("note", format_args!("a connection was lost, and {doubt}"));
    }
    gaps.verdict()?;
    done
}

fn unconfirmed(answers: &str) -> Error {
    let message = format!("the server did not confirm {answers}; those records may come again");
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// Writes the lines of delivered records.
struct Lines {
    writer: RecordWriter,
    decoder: Decoder,
    headers: Vec<u8>,
}

impl Lines {
    fn new(form: Form, decoder: Decoder) -> Self {
        let writer = RecordWriter::new(form, output::is_terminal());
        Self { writer, decoder, headers: Vec::new() }
    }

    /// Must come before the first line of `delivery`.
    #[inline]
    async fn prepare(&self, delivery: &Delivery) -> Done {
        if !self.decoder.knows(delivery.records()) {
            self.decoder.learn(delivery.records()).await?;
        }
        Ok(())
    }

    #[inline]
    fn put(&mut self, out: &mut Vec<u8>, delivery: &Delivery, index: usize) {
        let record = &delivery.records()[index];
        let shown = Shown::delivered(delivery, index, &mut self.headers);
        self.decoder.show(record, shown, |shown| self.writer.put(out, shown));
    }
}
