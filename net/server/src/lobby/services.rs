//! What a node answers its peers, and how much of that it takes on at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::BoxFuture;
use serde_json::Value;
use strandlog_model::sync::lock;
use strandlog_model::{Error, Result};

use crate::core::Core;
use crate::peers::{self, OWN_SERVICES};

/// The calls that one service may have under way, and the bytes of their files. More are refused:
/// if they waited in the socket, so would the call that those under way are waiting for.
const CALLS: usize = 4096;
const FILE_BYTES: usize = 64 << 20;

type Handler = Arc<dyn Fn(Value, Arc<[u8]>) -> BoxFuture<'static, Result<Value>> + Send + Sync>;

/// Those that other parts of the process offer.
#[derive(Default)]
pub(crate) struct Services(Mutex<HashMap<&'static str, Handler>>);

impl Services {
    pub fn offer(&self, name: &'static str, handler: Handler) {
        debug_assert!(!name.starts_with(OWN_SERVICES));
        self.lock().insert(name, handler);
    }

    /// They may hold the server.
    pub fn withdraw_all(&self) {
        let _gone = std::mem::take(&mut *self.lock());
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<&'static str, Handler>> {
        lock(&self.0)
    }
}

/// The calls and bytes under way, for each service that has any.
#[derive(Default)]
pub(super) struct Loads(RefCell<HashMap<String, (usize, usize)>>);

/// One call's part of those, until it is dropped.
struct Load<'a>(&'a Loads, &'a str, usize);

impl Loads {
    fn add<'a>(&'a self, service: &'a str, len: usize) -> Result<Load<'a>> {
        let mut all = self.0.borrow_mut();
        let (calls, bytes) = all.entry(service.to_owned()).or_default();
        if *calls >= CALLS || *bytes + len > FILE_BYTES {
            return Err(Error::unavailable(format!(
                "the node is busy with other calls to {service}"
            )));
        }
        (*calls, *bytes) = (*calls + 1, *bytes + len);
        Ok(Load(self, service, len))
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        let mut all = self.0.0.borrow_mut();
        match all.get_mut(self.1) {
            Some((calls @ 2.., bytes)) => (*calls, *bytes) = (*calls - 1, *bytes - self.2),
            _ => _ = all.remove(self.1),
        }
    }
}

pub(super) async fn serve(
    core: &Rc<Core>,
    service: &str,
    question: Value,
    file: Arc<[u8]>,
) -> Result<Value> {
    let _load = core.lobby.loads.add(service, file.len())?;
    if service.starts_with(OWN_SERVICES) {
        return peers::reply(core.clone(), question, file).await;
    }
    let handler = core.post.services.lock().get(service).cloned();
    // Its gateway may be about to start.
    let lacking = || Error::unavailable(format!("the node does not offer {service:?}"));
    handler.ok_or_else(lacking)?(question, file).await
}
