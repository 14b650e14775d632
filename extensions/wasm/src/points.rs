//! A module as a hook, a filter and a fold: what the numbers that it returns mean at each.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use strandlog_model::extension::{Accepted, AppendHook, Extension, Filter, Fold, Point};
use strandlog_model::record::{Body, Stored};
use strandlog_model::{Error, ErrorKind, Result};
use wasmtime::Module;

use crate::abi::{Entry, Input};
use crate::failure::Failure;
use crate::instance::Instance;
use crate::pool::Slot;

/// A hook's or a fold's: the value or the state stays, or becomes the output.
const KEEP: i32 = 0;
const REPLACE: i32 = 1;
/// A hook's, with the output as its reason.
const REJECT: i32 = 2;
/// Any point's, with the output as its reason.
const FAIL: i32 = -1;

/// A compiled module.
pub(crate) struct Loaded {
    id: u64,
    module: Module,
    points: Vec<Point>,
}

impl Loaded {
    pub(crate) fn new(module: Module, points: Vec<Point>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), module, points }
    }

    fn caller(&self, point: Point) -> Result<Box<Caller>> {
        if !self.points.contains(&point) {
            return Err(point.lacking());
        }
        Ok(Box::new(Caller { slot: Slot::of(self.id, &self.module), state: None }))
    }
}

impl Extension for Loaded {
    fn points(&self) -> &[Point] {
        &self.points
    }

    fn hook(&self) -> Result<Box<dyn AppendHook>> {
        Ok(self.caller(Point::Hook)?)
    }

    fn filter(&self) -> Result<Box<dyn Filter>> {
        Ok(self.caller(Point::Filter)?)
    }

    fn fold(&self) -> Result<Box<dyn Fold>> {
        Ok(self.caller(Point::Fold)?)
    }
}

struct Caller {
    slot: Rc<Slot>,
    /// A fold's. It is kept outside the instance, so a snapshot holds all that a fold knows.
    state: Option<Vec<u8>>,
}

impl AppendHook for Caller {
    fn check(&mut self, record: &Body<'_>) -> Result<Accepted> {
        self.slot.call(Entry::Hook, &Input::new(record), |code, instance| match code {
            KEEP => Ok(Ok(Accepted::default())),
            REPLACE => Ok(Ok(Accepted::with_value(instance.output()?.map(<[u8]>::to_vec)))),
            REJECT => Ok(Err(Error::bad_input(reason(instance)))),
            _ => failed(code, instance).map(Err),
        })?
    }
}

impl Filter for Caller {
    fn keeps(&mut self, record: &Stored<'_>) -> Result<bool> {
        self.slot.call(
            Entry::Filter,
            &Input::stored(record, None),
            |code, instance| match code {
                0 | 1 => Ok(Ok(code == 1)),
                _ => failed(code, instance).map(Err),
            },
        )?
    }
}

impl Fold for Caller {
    fn resume(&mut self, state: Option<&[u8]>) -> Result<()> {
        self.state = state.map(<[u8]>::to_vec);
        Ok(())
    }

    fn add(&mut self, record: &Stored<'_>) -> Result<()> {
        let input = Input::stored(record, self.state.as_deref());
        let changed = self.slot.call(Entry::Fold, &input, |code, instance| match code {
            KEEP => Ok(Ok(None)),
            REPLACE => Ok(Ok(Some(instance.output()?.map(<[u8]>::to_vec)))),
            _ => failed(code, instance).map(Err),
        })??;
        self.state = changed.unwrap_or_else(|| self.state.take());
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Option<Vec<u8>>> {
        Ok(self.state)
    }
}

/// The error that the module reports with `code`, unless that means nothing.
#[cold]
fn failed(code: i32, instance: &Instance) -> Result<Error, Failure> {
    match code {
        FAIL => Ok(Error::new(ErrorKind::Failed, reason(instance))),
        _ => Err(Failure::Breach(format!("returned {code}, which has no meaning in the ABI"))),
    }
}

fn reason(instance: &Instance) -> String {
    let reason = instance.reason();
    if reason.is_empty() { "the module gives no reason".to_owned() } else { reason }
}
