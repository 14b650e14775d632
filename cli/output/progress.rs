//! A progress bar on stderr, which is drawn only on a terminal.

use std::io::Read;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const FILES: &str = "{msg} {wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left";
const STREAM: &str = "{msg} {binary_bytes} in {elapsed}";

/// How much of a pass's input has been read. It clears itself when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    /// For a pass over `bytes`, if their number is known.
    pub fn new(doing: &'static str, bytes: Option<u64>) -> Self {
        let (bar, layout) = match bytes {
            Some(bytes) => (ProgressBar::new(bytes), FILES),
            None => (ProgressBar::no_length(), STREAM),
        };
        let style = ProgressStyle::with_template(layout).expect("the layouts are well formed");
        Self(bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear))
    }

    /// One that is never drawn.
    pub fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    /// `bytes`, counted as they are read.
    pub fn watch(&self, bytes: Box<dyn Read>) -> Box<dyn Read> {
        Box::new(self.0.wrap_read(bytes))
    }

    /// Counts `bytes` more as read.
    pub fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    /// Prints a note above the bar.
    pub fn note(&self, text: impl std::fmt::Display) {
        self.0.suspend(|| super::tell("note", text));
    }
}
