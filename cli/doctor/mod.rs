//! `doctor`: checks what a server needs of this machine, and says how to mend what it lacks.

mod disk;
mod system;

use std::path::PathBuf;

use serde::Serialize;
use strandlog_model::{Error, ErrorKind};

use crate::exit::Done;
use crate::output::{Out, count};

/// The flags of `doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// The data directory whose disk is checked; it need not exist yet
    #[arg(long, env = "STRANDLOG_DATA", value_name = "DIR", default_value = "strandlog-data")]
    data: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// A server runs, but slower or less safely than it could.
    Warn,
    /// A server does not start.
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    found: String,
    advice: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, found: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, found: found.into(), advice: None }
    }

    fn warn_if(self, is_bad: bool, advice: impl Into<String>) -> Self {
        self.unless_good(is_bad, Status::Warn, advice.into())
    }

    fn fail_if(self, is_bad: bool, advice: impl Into<String>) -> Self {
        self.unless_good(is_bad, Status::Fail, advice.into())
    }

    fn unless_good(self, is_bad: bool, status: Status, advice: String) -> Self {
        if is_bad { Self { status, advice: Some(advice), ..self } } else { self }
    }
}

/// Runs the command.
pub fn run(args: &Args, json: bool) -> Done {
    let findings: Vec<_> = system::check().into_iter().chain(disk::check(&args.data)).collect();
    let mut out = Out::open()?;
    for finding in &findings {
        if json {
            out.json(finding);
            continue;
        }
        let status = format!("{:?}", finding.status).to_lowercase();
        out.line(format_args!("{status:<6}{:<15}{}", finding.check, finding.found));
        finding.advice.iter().for_each(|advice| out.line(format_args!("{:21}{advice}", "")));
    }
    out.flush()?;
    match findings.iter().filter(|finding| finding.status == Status::Fail).count() {
        0 => Ok(()),
        failed => {
            let message =
                format!("{} failed, so a server would not start", count(failed as u64, "check"));
            Err(Error::new(ErrorKind::Failed, message).into())
        }
    }
}
