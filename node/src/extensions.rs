//! The extensions of a server: those that this build comes with, and an embedding program's own.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use strandlog_engine::catalog::Catalog;
use strandlog_model::extension::Extension;
use strandlog_model::sink::Sink;
use strandlog_model::translation::Translator;
use strandlog_model::{Error, ErrorKind, Result, SchemaSource, SchemaVersion, check_name};
use strandlog_server::Loader;

/// Hooks, filters, folds and sinks under their names. The default has those of this build.
#[derive(Clone)]
pub struct Extensions {
    natives: BTreeMap<String, Arc<dyn Extension>>,
    pub(crate) sinks: BTreeMap<String, Arc<dyn Sink>>,
    #[cfg(feature = "wasm")]
    wasm: Arc<std::sync::OnceLock<Result<strandlog_wasm::Runtime>>>,
}

impl Default for Extensions {
    fn default() -> Self {
        let natives: &[(&str, Arc<dyn Extension>)] = &[
            #[cfg(feature = "standard")]
            ("last-value", Arc::new(strandlog_standard::LastValue)),
            #[cfg(feature = "standard")]
            ("merge-patch", Arc::new(strandlog_standard::MergePatch)),
        ];
        Self {
            natives: natives.iter().map(|(name, it)| ((*name).to_owned(), it.clone())).collect(),
            sinks: crate::tables::sinks(),
            #[cfg(feature = "wasm")]
            wasm: Arc::default(),
        }
    }
}

impl Extensions {
    /// Lets every tenant name `extension` as a topic's hook or fold, or as a filter.
    pub fn register(&mut self, name: &str, extension: impl Extension + 'static) -> &mut Self {
        self.natives.insert(name.to_owned(), Arc::new(extension));
        self
    }

    /// Lets tables name `sink`.
    pub fn register_sink(&mut self, name: &str, sink: impl Sink + 'static) -> &mut Self {
        self.sinks.insert(name.to_owned(), Arc::new(sink));
        self
    }

    /// What turns values under a schema into JSON and back, if this build has schemas.
    pub fn translator() -> Option<Arc<dyn Translator>> {
        #[cfg(feature = "schemas")]
        return Some(Arc::new(strandlog_schema::Languages));
        #[cfg(not(feature = "schemas"))]
        None
    }

    /// Checks the names, and that no tenant of `catalog` would go without its rates.
    pub(crate) fn check(&self, catalog: &Catalog) -> Result<()> {
        self.natives.keys().try_for_each(|name| check_name("extension", name))?;
        self.sinks.keys().try_for_each(|name| check_name("sink", name))?;
        for tenant in catalog.tenants.after("") {
            if let Some(bytes) = tenant.quotas.append_rate.or(tenant.quotas.read_rate) {
                let whose = format!("the tenant {:?} has a rate", tenant.name);
                self.rate(bytes).map_err(|error| error.at(whose))?;
            }
        }
        Ok(())
    }
}

/// The error of a build without `feature`. It takes the arguments that so go unused.
#[cfg_attr(
    all(feature = "schemas", feature = "standard", feature = "wasm"),
    expect(dead_code, reason = "the full build lacks nothing")
)]
fn lacking<T>(what: &str, feature: &str, _: impl Sized) -> Result<T> {
    let message = format!("this build has no {what}; use one with the feature {feature}");
    Err(Error::new(ErrorKind::Unsupported, message))
}

impl Loader for Extensions {
    fn natives(&self) -> Vec<(String, Arc<dyn Extension>)> {
        self.natives.clone().into_iter().collect()
    }

    fn tests(&self, tests: &[String]) -> Result<Arc<dyn Extension>> {
        #[cfg(feature = "standard")]
        return Ok(Arc::new(strandlog_standard::Tests::parse(tests)?));
        #[cfg(not(feature = "standard"))]
        lacking("--where", "standard", tests)
    }

    fn rate(&self, bytes: u64) -> Result<Arc<dyn Extension>> {
        #[cfg(feature = "standard")]
        return Ok(Arc::new(strandlog_standard::rates::Rate::new(bytes)));
        #[cfg(not(feature = "standard"))]
        lacking("rate limits", "standard", bytes)
    }

    fn module(&self, code: &[u8]) -> Result<Arc<dyn Extension>> {
        #[cfg(feature = "wasm")]
        return self
            .wasm
            .get_or_init(strandlog_wasm::Runtime::new)
            .as_ref()
            .map_err(Error::clone)?
            .load(code);
        #[cfg(not(feature = "wasm"))]
        lacking("WASM", "wasm", code)
    }

    fn schema(&self, versions: &[Arc<SchemaVersion>]) -> Result<Arc<dyn Extension>> {
        #[cfg(feature = "schemas")]
        return schemas::hook(versions);
        #[cfg(not(feature = "schemas"))]
        lacking("schemas", "schemas", versions)
    }

    fn check_schema(&self, new: &SchemaSource, earlier: &[Arc<SchemaVersion>]) -> Result<()> {
        #[cfg(feature = "schemas")]
        return schemas::check(new, earlier);
        #[cfg(not(feature = "schemas"))]
        lacking("schemas", "schemas", (new, earlier))
    }
}

#[cfg(feature = "schemas")]
pub(crate) mod schemas {
    use strandlog_schema::{Schema, Versions};

    use super::{Arc, Extension, Result, SchemaSource, SchemaVersion};

    pub fn hook(versions: &[Arc<SchemaVersion>]) -> Result<Arc<dyn Extension>> {
        let compile =
            |it: &Arc<SchemaVersion>| Ok((it.info.id, Arc::new(Schema::compile(&it.source)?)));
        Ok(Arc::new(Versions::new(versions.iter().map(compile).collect::<Result<_>>()?)))
    }

    pub fn check(new: &SchemaSource, earlier: &[Arc<SchemaVersion>]) -> Result<()> {
        let new = Schema::compile(new)?;
        earlier.iter().rev().try_for_each(|old| {
            let (name, version) = (&old.info.name, old.info.version);
            new.check_follows(&Schema::compile(&old.source)?).map_err(|error| {
                error.at(format_args!("it cannot follow version {version} of {name:?}"))
            })
        })
    }
}

impl fmt::Debug for Extensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.natives.keys().chain(self.sinks.keys())).finish()
    }
}
