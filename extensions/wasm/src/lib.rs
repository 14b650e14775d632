//! Runs WASM modules as Strandlog hooks, filters and folds.
//!
//! A module imports nothing, so all that it can do is answer. Every call has a bound on its fuel,
//! memory and stack, and one that fails takes only its own instance with it.

mod abi;
mod failure;
mod instance;
mod limits;
mod points;
mod pool;
mod source;
mod survey;

use std::sync::Arc;

use strandlog_model::extension::Extension;
use strandlog_model::{Error, ErrorKind, Result};
use wasmtime::{Config, Engine, Module, OptLevel, WasmFeatures};

use self::instance::Instance;
use self::points::Loaded;

/// What a module may use. All of it is deterministic.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::GC_TYPES)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::TAIL_CALL);

/// Compiles modules. It has no threads.
#[derive(Clone, Debug)]
pub struct Runtime(Engine);

impl Runtime {
    /// One for this machine's processor.
    pub fn new() -> Result<Self> {
        let mut config = Config::new();
        config
            .wasm_features(WasmFeatures::all(), false)
            .wasm_features(FEATURES, true)
            .cranelift_nan_canonicalization(true)
            // A module's own compiler has done that, and the time that it takes has no bound.
            .cranelift_opt_level(OptLevel::None)
            .consume_fuel(true)
            .operator_cost(limits::fuel_costs())
            .max_wasm_stack(limits::STACK_BYTES)
            // Addresses are checked by the code, which saves 4 GiB of address space an instance.
            .memory_reservation(limits::MEMORY_BYTES as u64)
            .memory_guard_size(64 << 10)
            .memory_may_move(false)
            // It would hold a file descriptor for each module.
            .memory_init_cow(false)
            .wasm_backtrace_max_frames(None)
            .generate_address_map(false)
            .native_unwind_info(false);
        let failed = |error| Error::new(ErrorKind::Failed, format!("cannot run WASM: {error:#}"));
        Engine::new(&config).map(Self).map_err(failed)
    }

    /// Compiles the bytes of a `.wasm` or `.wat` file, and checks that the module starts.
    ///
    /// That may take seconds, so it is no work for a shard's core. The extension's own methods
    /// are quick.
    pub fn load(&self, module: &[u8]) -> Result<Arc<dyn Extension>> {
        let binary = source::binary(module)?;
        survey::check(&binary)?;
        let module = Module::from_binary(&self.0, &binary).map_err(|error| {
            Error::bad_input(format!("cannot compile the module: {}", failure::clipped(&error)))
        })?;
        let points = abi::points(&module)?;
        Instance::start(&module).map_err(|failure| {
            Error::from(failure).with_kind(ErrorKind::BadInput).at("the module does not start")
        })?;
        Ok(Arc::new(Loaded::new(module, points)))
    }
}
