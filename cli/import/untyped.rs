//! In a build without schemas, rows are appended as they are.

use jiff::tz::TimeZone;
use strandlog_client::Client;
use strandlog_model::record::Body;
use strandlog_model::translation::Written;
use strandlog_model::{Error, ErrorKind, Result};

use super::Args;
use super::plan::Plan;
use super::rows::Stream;
use super::table::TableRow;

/// Changes nothing.
#[derive(Default)]
pub struct Typing {}

impl Typing {
    pub fn new(_: &Client, args: &Args, _: &TimeZone) -> Result<Self> {
        if args.decimal.is_some() || args.drop_unknown {
            let message = "this build has no schemas, which --decimal and --drop-unknown are for; \
                           use one with the feature schemas";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self {})
    }

    pub fn survey<'a>(&mut self, _: usize, _: &Plan, _: impl FnOnce() -> Result<Stream<'a>>) {}

    pub fn begin(&mut self, _: usize) {}

    pub fn json<'a>(&mut self, body: Body<'a>, _: Written) -> Result<Result<Body<'a>>> {
        Ok(Ok(body))
    }

    pub fn row<'a>(&mut self, body: Body<'a>, _: TableRow<'_>) -> Result<Result<Body<'a>>> {
        Ok(Ok(body))
    }
}
