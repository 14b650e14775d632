//! The server's log, on stderr.

use std::str::FromStr;

use strandlog_model::{Error, Result};
use tracing::level_filters::LevelFilter;

/// How an event is written.
#[derive(Clone, Copy, Debug, Default)]
pub enum Format {
    /// Its time, level and message, and then `name=value` for each field.
    #[default]
    Text,
    /// One object with `timestamp`, `level`, `message` and its fields.
    Json,
}

impl FromStr for Format {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match &*text.to_ascii_lowercase() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(Error::bad_input("use text or json")),
        }
    }
}

/// What is logged, and how.
pub struct Logs {
    pub level: LevelFilter,
    pub format: Format,
}

impl Logs {
    pub fn start(&self) {
        let logs = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(self.level)
            .with_target(false)
            // It would report a closed stderr on stderr, and panic.
            .log_internal_errors(false);
        match self.format {
            Format::Text => logs.init(),
            Format::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        }
    }
}
