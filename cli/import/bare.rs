//! One pass over a file with no server, which is what `bench import` holds an import against.

use std::path::Path;

use clap::{Args as _, FromArgMatches};
use jiff::tz::TimeZone;
use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version};

use super::plan::Plan;
use super::rows::{self, Sink, fault_on};
use super::source::Source;
use super::{Args, Typing};
use crate::output::Progress;

/// Gives `each` the records that `import FILE --key KEY` would append. A bad row is an error.
pub fn parse(file: &Path, key: &str, each: &mut dyn FnMut(&Body<'_>)) -> Result<()> {
    let words =
        ["import".as_ref(), "--key".as_ref(), key.as_ref(), "--".as_ref(), file.as_os_str()];
    let args = Args::augment_args(clap::Command::new("import"))
        .try_get_matches_from(words)
        .and_then(|matches| Args::from_arg_matches(&matches))
        .map_err(|error| Error::bad_input(error.to_string()))?;
    let (plan, source) = (Plan::new(&args, &TimeZone::UTC)?, Source::find(file)?);
    let stream = source.stream(&Progress::hidden());
    let read = stream
        .and_then(|stream| rows::read(stream, &plan, &mut Typing::default(), &mut Each(each)));
    read.map_err(|error| error.at(&source.name))
}

struct Each<'a>(&'a mut dyn FnMut(&Body<'_>));

impl Sink for Each<'_> {
    fn wants_values(&self) -> bool {
        true
    }

    fn record(&mut self, _: u64, _: Option<Version>, body: &Body<'_>) -> Result<()> {
        (self.0)(body);
        Ok(())
    }

    fn bad(&mut self, line: u64, cause: Error, _: &[u8]) -> Result<()> {
        Err(fault_on(line, cause))
    }

    fn note(&mut self, _: String) {}
}
