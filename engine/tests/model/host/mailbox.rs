//! Neighbours that keep the dead letters they are sent, and have the extensions of the tests.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use strandlog_engine::catalog::Source;
use strandlog_engine::host::Neighbours;
use strandlog_engine::signal::Signal;
use strandlog_model::batch::Item;
use strandlog_model::bytes::Reader;
use strandlog_model::extension::Extension;
use strandlog_model::{Error, Result, TenantId};

/// A dead letter that has been answered.
#[derive(Debug)]
pub struct Letter {
    pub key: String,
    pub value: Vec<u8>,
    pub headers: BTreeMap<String, String>,
    pub refused: bool,
}

#[derive(Default)]
struct State {
    letters: RefCell<Vec<Letter>>,
    refusing: Cell<bool>,
    stalled: Cell<bool>,
    changed: Signal,
}

#[derive(Clone, Default)]
pub struct Mailbox(Rc<State>);

impl Mailbox {
    /// The letters since the last call.
    pub fn take(&self) -> Vec<Letter> {
        self.0.letters.take()
    }

    pub fn refuse(&self, refusing: bool) {
        self.0.refusing.set(refusing);
    }

    /// Has letters wait for their answer, or go on.
    pub fn stall(&self, stalled: bool) {
        self.0.stalled.set(stalled);
        self.0.changed.notify();
    }
}

impl Neighbours for Mailbox {
    fn extension(&self, source: Source) -> LocalBoxFuture<'static, Result<Arc<dyn Extension>>> {
        Box::pin(async move { Ok(crate::extensions::toy(&source)) })
    }

    fn append(&self, _: TenantId, batch: Vec<u8>) -> LocalBoxFuture<'static, Result<()>> {
        let state = self.0.clone();
        Box::pin(async move {
            state.changed.until(|| !state.stalled.get()).await;
            let body = Item::decode(&mut Reader::new(&batch))?.body;
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let headers = body.headers().map(|(name, value)| (name.into(), text(value.unwrap())));
            let (value, refused) = (body.value.unwrap_or_default().to_vec(), state.refusing.get());
            let letter = Letter { key: text(body.key), value, headers: headers.collect(), refused };
            state.letters.borrow_mut().push(letter);
            if refused { Err(Error::bad_input("no letters today")) } else { Ok(()) }
        })
    }
}
