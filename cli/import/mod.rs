//! `import`: files as people save them, into records.
//!
//! `text` makes text of bytes, `table` and `json` make rows of text, and `plan`
//! makes records of rows, which `typed` fits to their topic's schema. `rows` joins those. It runs
//! twice over a file: for `check`, and then for `upload`.

mod args;
mod bare;
mod check;
mod json;
mod plan;
mod rejects;
mod rows;
mod source;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod text;
#[cfg(feature = "schemas")]
mod typed;
#[cfg(not(feature = "schemas"))]
mod untyped;
mod upload;

use std::collections::HashMap;

use strandlog_model::{Error, Result};

pub use self::args::Args;
pub use self::bare::parse;
use self::plan::Plan;
use self::rejects::Rejects;
use self::source::Source;
#[cfg(feature = "schemas")]
pub use self::text::unmarked_utf16;
#[cfg(feature = "schemas")]
use self::typed::Typing;
#[cfg(not(feature = "schemas"))]
use self::untyped::Typing;
use crate::args::Global;
use crate::exit::Done;
use crate::output::{Facts, Print, count};

/// Runs the command.
pub async fn run(args: Args, global: &Global) -> Done {
    let plan = Plan::new(&args, &global.tz)?;
    let sources = args.files.iter().map(|path| Source::find(path)).collect::<Result<Vec<_>>>()?;
    refuse_shared_ids(&sources, &plan)?;
    let client = global.connect().await?;
    let mut typing = Typing::new(&client, &args, &global.tz)?;
    let mut rejects = Rejects::create(args.rejects.as_deref(), &args.files)?;
    let totals = tokio::task::block_in_place(|| {
        check::all(&sources, &plan, &mut typing, args.skip_bad, &mut rejects)?;
        upload::all(&client, &sources, &plan, &mut typing, &args, &mut rejects)
    })?;

    let mut facts =
        Facts::default().with("records", totals.records).with("rejected", rejects.count);
    let mut sentence = format!("imported {}", count(totals.records, "record"));
    if let Some(duplicates) = totals.duplicates {
        facts = facts.with("duplicates", duplicates);
        sentence += &format!("; {duplicates} already there");
    }
    if rejects.count > 0 {
        sentence += &format!("; skipped {}", count(rejects.count, "bad row"));
    }
    facts.print_or(global.json, sentence)
}

/// Rows of two files that got the same ids would be dropped as each other's duplicates.
fn refuse_shared_ids(sources: &[Source], plan: &Plan) -> Result<()> {
    let Some(by_file) = plan.id.as_ref().and_then(|id| id.by_place()) else { return Ok(()) };
    let mut seen = HashMap::new();
    for source in sources {
        let other = seen.insert(by_file.then_some(&source.stem), &source.name);
        if let Some(other) = other.filter(|&other| *other != source.name) {
            let fix = if by_file { "rename one, or put a field" } else { "put {_file}" };
            let name = &source.name;
            return Err(Error::bad_input(format!(
                "{other} and {name} would get the same ids; {fix} in --id"
            )));
        }
    }
    Ok(())
}
