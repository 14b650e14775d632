//! What those who print and write values need of schemas: `show` for the one, `fit` for the other.

mod fit;
mod show;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use strandlog_model::sync::lock;
use strandlog_model::translation::{Fitter, Printer, Translator};
use strandlog_model::{Error, ErrorKind, Result};

pub use self::fit::{Demand, Fitting, sources};
pub use self::show::Decoder;

/// The compiled versions of each kind that are kept. With more, all are compiled anew.
const KEPT: usize = 256;

/// The schemas of one server that have been compiled. Clones share them.
///
/// They are found by the id of a version, which a caller has first to get through its own client.
/// The default is that of a build without schemas, where values stay as they are.
#[derive(Clone, Default)]
pub struct Schemas {
    translator: Option<Arc<dyn Translator>>,
    printers: Arc<Mutex<HashMap<u32, Arc<dyn Printer>>>>,
    fitters: Arc<Mutex<HashMap<u32, Box<dyn Fitter>>>>,
}

impl Schemas {
    /// Has `translator` compile them, if there is one.
    pub fn new(translator: Option<Arc<dyn Translator>>) -> Self {
        Self { translator, ..Self::default() }
    }

    /// Runs `work` on a thread that may block.
    async fn compile<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Translator) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lack = || Error::new(ErrorKind::Unsupported, "this build has no schemas");
        let translator = self.translator.clone().ok_or_else(lack)?;
        let compiled = tokio::task::spawn_blocking(move || work(&*translator)).await;
        compiled.unwrap_or_else(|error| Err(Error::io("compile a schema", &error.into())))
    }
}

fn keep<T>(kept: &Mutex<HashMap<u32, T>>, id: u32, compiled: T) {
    let mut kept = lock(kept);
    if kept.len() >= KEPT {
        kept.clear();
    }
    kept.insert(id, compiled);
}
