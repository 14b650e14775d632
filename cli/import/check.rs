//! The first pass, which finds what would stop an import before anything is appended.

use strandlog_model::record::Body;
use strandlog_model::{Error, Result, Version};

use super::Typing;
use super::plan::Plan;
use super::rejects::Rejects;
use super::rows::{self, Sink, fault_on};
use super::source::Source;
use crate::output::Progress;
use crate::output::count;

/// Reads every file to its end. Stdin cannot be read twice, and is left alone.
pub fn all(
    sources: &[Source],
    plan: &Plan,
    typing: &mut Typing,
    skip_bad: bool,
    rejects: &mut Rejects,
) -> Result<()> {
    let progress = Progress::new("checking", Some(sources.iter().map(|source| source.len).sum()));
    let mut first_bad = None;
    for (index, source) in sources.iter().enumerate().filter(|(_, source)| !source.is_live()) {
        typing.survey(index, plan, || source.stream(&Progress::hidden()));
        typing.begin(index);
        let rejects = (!skip_bad).then_some(&mut *rejects);
        let mut check =
            Check { source, progress: &progress, rejects, first_bad: &mut first_bad, empty: true };
        let read = source
            .stream(&progress)
            .and_then(|stream| rows::read(stream, plan, typing, &mut check));
        if let Err(error) = read {
            // A bad row before it may well be its cause.
            return Err(first_bad.unwrap_or_else(|| error.at(&source.name)));
        }
        if check.empty {
            // Often what a failed export leaves.
            check.note("has no rows".to_owned());
        }
    }
    first_bad.map_or(Ok(()), |first| {
        Err(Error::bad_input(format!(
            "{first}. Nothing was stored; --skip-bad would leave out {}",
            count(rejects.count, "bad row")
        )))
    })
}

struct Check<'a> {
    source: &'a Source,
    progress: &'a Progress,
    /// `None` if bad rows will be skipped, and so reported by the second pass.
    rejects: Option<&'a mut Rejects>,
    first_bad: &'a mut Option<Error>,
    empty: bool,
}

impl Sink for Check<'_> {
    fn wants_values(&self) -> bool {
        false
    }

    fn record(&mut self, _: u64, _: Option<Version>, _: &Body<'_>) -> Result<()> {
        self.empty = false;
        Ok(())
    }

    fn bad(&mut self, line: u64, cause: Error, row: &[u8]) -> Result<()> {
        self.empty = false;
        let Some(rejects) = &mut self.rejects else { return Ok(()) };
        self.first_bad.get_or_insert_with(|| fault_on(line, &cause).at(&self.source.name));
        rejects.add(&self.source.name, line, &cause, Some(row))
    }

    fn note(&mut self, text: String) {
        self.progress.note(format_args!("{} {text}", self.source.name));
    }
}
