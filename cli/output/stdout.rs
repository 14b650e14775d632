//! Buffered stdout, on which a closed pipe is an ordinary end.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use strandlog_model::Error;
use strandlog_text::output::csv::Paper;

use super::escape;
use crate::exit::{Done, Stop};

/// A buffer this full is worth a system call.
const FULL_BYTES: usize = 64 << 10;

/// Nothing is written when it is dropped, so a command ends with `flush`.
pub struct Out {
    /// What has not been written yet.
    pub buffer: Vec<u8>,
    // The standard library's handle would search every write for line ends.
    file: Arc<File>,
}

impl Out {
    /// Takes hold of stdout.
    pub fn open() -> Done<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned().map_err(refusal)?;
        Ok(Self { buffer: Vec::new(), file: Arc::new(file.into()) })
    }

    /// Adds one line of JSON.
    pub fn json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.buffer, value).expect("results hold only what JSON can");
        self.buffer.push(b'\n');
    }

    /// Adds one line for people.
    pub fn line(&mut self, text: impl Display) {
        escape::put(&mut self.buffer, text.to_string().as_bytes());
        self.buffer.push(b'\n');
    }

    /// Whether it is time to flush.
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= FULL_BYTES
    }

    /// Flushes if it is time to.
    pub fn flush_if_full(&mut self) -> Done {
        if self.is_full() { self.flush() } else { Ok(()) }
    }

    /// Hands all that was added to the operating system.
    pub fn flush(&mut self) -> Done {
        let written = self.file.write_all(&self.buffer);
        self.buffer.clear();
        written.map_err(refusal)
    }

    /// Starts a flush on another thread, for a caller with duties while a slow reader blocks it.
    pub fn flush_aside(&mut self) -> impl Future<Output = Done> + use<> {
        let next = Vec::with_capacity(self.buffer.len().min(2 * FULL_BYTES));
        let (bytes, mut file) = (std::mem::replace(&mut self.buffer, next), self.file.clone());
        let write = tokio::task::spawn_blocking(move || file.write_all(&bytes));
        async { write.await.unwrap_or_else(|error| Err(error.into())).map_err(refusal) }
    }

    /// Makes what was flushed durable, if stdout is a file.
    pub fn sync(&self) -> Done {
        let is_file = self.file.metadata().is_ok_and(|facts| facts.is_file());
        if is_file { self.file.sync_data().map_err(refusal) } else { Ok(()) }
    }
}

impl Paper for Out {
    type Error = Stop;

    fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    fn pass_on(&mut self) -> Done {
        self.flush_if_full()
    }
}

/// Whether stdout is a terminal, which users' bytes must not steer.
pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

/// Whether stdout's reader has gone, which a command with nothing to write would never learn.
pub fn is_closed() -> bool {
    let stdout = io::stdout();
    let mut asked = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut asked, Some(&Timespec::default())).is_ok()
        && asked[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

fn refusal(error: io::Error) -> Stop {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Stop::ClosedPipe,
        _ => Error::io("write the output", &error).into(),
    }
}
