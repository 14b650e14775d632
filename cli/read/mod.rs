//! `read`: history, and then live records.
//!
//! A saved or printed cursor never covers a record that is not in the output before it.

mod args;
mod cursor_file;

use std::slice;
use std::time::{Duration, Instant};

use strandlog_client::{Event, Reader};
use strandlog_model::Result;
use tokio::time::{MissedTickBehavior, interval};

pub use self::args::Args;
use self::cursor_file::CursorFile;
use crate::args::Global;
use crate::exit::{Done, Stop};
use crate::output::gap::Told;
use crate::output::record::{Form, RecordWriter, Shown};
use crate::output::{self, Facts, Out, Sheet};
use crate::schema::{Decoder, schemas};
use crate::signal::Quit;

/// How often a waiting read looks after its cursor and its pipe.
const TICK: Duration = Duration::from_millis(100);
/// How often a busy one saves its cursor, which takes a sync.
const BUSY_SAVE: Duration = Duration::from_secs(1);

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    let file = args.cursor.as_deref().map(CursorFile::open).transpose()?;
    let after = file.as_ref().map_or(&args.after, |file| &file.saved).clone();
    let client = global.connect().await?;
    let reader = args.describe(&client, global)?.after(after).await?;
    // Only a follower has no end of its own. Any other read that a signal cuts short is not done.
    let quit = if args.follow { Quit::on_signal()? } else { Quit::never() };
    let mut read = Read {
        reader,
        decoder: schemas().decoder(&client, args.raw),
        out: Out::open()?,
        lines: RecordWriter::new(Form::chosen(args.raw, global.json), output::is_terminal()),
        sheet: args.csv.then(|| Sheet::new(output::is_terminal())),
        streaming: !args.csv || args.pace.is_some(),
        headers: Vec::new(),
        file,
        gaps: Told::default(),
        saved_at: Instant::now(),
        marked_at: Instant::now(),
        args,
    };
    let outcome = read.print_all(quit).await?;
    read.finish()?;
    Ok(outcome.and(read.gaps.verdict())?)
}

struct Read {
    args: Args,
    reader: Reader,
    decoder: Decoder,
    out: Out,
    lines: RecordWriter,
    sheet: Option<Sheet>,
    /// False while a sheet holds its rows back to learn all their columns.
    streaming: bool,
    headers: Vec<u8>,
    file: Option<CursorFile>,
    gaps: Told,
    saved_at: Instant,
    marked_at: Instant,
}

impl Read {
    /// The outer error is the output's. After the inner, what was read is still good.
    async fn print_all(&mut self, mut quit: Quit) -> Done<Result<()>> {
        let period = self.args.mark_cursor.unwrap_or(TICK).clamp(Duration::from_millis(1), TICK);
        let mut tick = interval(period);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !quit.is_asked() {
            let event = match self.reader.try_next_event() {
                Ok(None) => {
                    self.flush(BUSY_SAVE)?;
                    tokio::select! {
                        biased;
                        event = self.reader.next_event() => event,
                        () = quit.asked() => break,
                        _ = tick.tick() => {
                            if output::is_closed() {
                                return Err(Stop::ClosedPipe);
                            }
                            self.flush(TICK)?;
                            continue;
                        }
                    }
                }
                event => event,
            };
            if let Ok(Some(Event::Record(record))) = &event
                && !self.decoder.knows(slice::from_ref(record))
                && let Err(error) = self.decoder.learn(slice::from_ref(record)).await
            {
                // The cursor is past this record already, so it must not be saved.
                self.out.flush()?;
                return Err(error.into());
            }
            match event {
                Ok(Some(event)) => self.print(&event)?,
                Ok(None) => break,
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(()))
    }

    #[inline]
    fn print(&mut self, event: &Event) -> Done {
        match (event, &mut self.sheet) {
            (Event::Record(record), None) => {
                let shown = Shown::of(record, &mut self.headers);
                self.decoder
                    .show(record, shown, |shown| self.lines.put(&mut self.out.buffer, shown));
            }
            (Event::Record(record), Some(sheet)) => {
                let shown = Shown::of(record, &mut self.headers);
                self.decoder.show(record, shown, |shown| sheet.put(&mut self.out.buffer, shown))?;
            }
            (Event::Gap(gap), _) => {
                // On a terminal, the line then stands where the records would have.
                self.out.flush()?;
                self.gaps.tell(gap);
            }
            (Event::CaughtUp, _) => {
                self.streaming |= self.args.follow;
                if self.args.mark_caught_up {
                    self.out.json(&Facts::default().with("caught_up", true));
                }
            }
            _ => {}
        }
        if self.out.is_full() { self.flush(BUSY_SAVE) } else { Ok(()) }
    }

    /// Writes all that was read, and saves the cursor if the saved one is `save_after` old.
    fn flush(&mut self, save_after: Duration) -> Done {
        if !self.streaming {
            return Ok(());
        }
        if let Some(sheet) = &mut self.sheet {
            sheet.settle(&mut self.out, true)?;
        }
        if self.args.mark_cursor.is_some_and(|period| self.marked_at.elapsed() >= period) {
            self.mark_cursor();
        }
        self.out.flush()?;
        if self.saved_at.elapsed() >= save_after { self.save_cursor() } else { Ok(()) }
    }

    fn finish(&mut self) -> Done {
        if let Some(sheet) = &mut self.sheet {
            sheet.settle(&mut self.out, false)?;
        }
        if self.args.mark_cursor.is_some() {
            self.mark_cursor();
        }
        self.out.flush()?;
        self.save_cursor()
    }

    fn mark_cursor(&mut self) {
        self.out.json(&Facts::default().with("cursor", self.reader.cursor().to_string()));
        self.marked_at = Instant::now();
    }

    fn save_cursor(&mut self) -> Done {
        let Some(file) = &mut self.file else { return Ok(()) };
        let cursor = self.reader.cursor();
        if file.saved.as_ref() != Some(&cursor) {
            self.out.sync()?;
            file.save(cursor)?;
            self.saved_at = Instant::now();
        }
        Ok(())
    }
}
