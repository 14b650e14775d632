//! A running module, and one call of it. After a [`Failure`] it must not be called again.

use strandlog_model::limits::VALUE_BYTES;
use wasmtime::{Memory, Module, ResourceLimiter, Store, TypedFunc, WasmParams, WasmResults};

use crate::abi::{self, Entry, Input};
use crate::failure::{self, Failure};
use crate::limits;

const PAGE: usize = 64 << 10;

pub(crate) struct Instance {
    store: Store<Allowance>,
    memory: Memory,
    entries: [Option<TypedFunc<u32, i32>>; 3],
    get_buffer: Option<TypedFunc<u32, u32>>,
    /// Where inputs go, and the room there. All of that lies in the memory, which cannot shrink.
    address: u32,
    room: usize,
    /// How much of that the last input took.
    used: usize,
}

/// What the memory may grow to in this call, and what it has grown to.
struct Allowance {
    limit: usize,
    bytes: usize,
}

impl Instance {
    /// `module` must have passed [`abi::points`].
    #[cold]
    pub(crate) fn start(module: &Module) -> Result<Self, Failure> {
        let failed = |error| Failure::of(error, limits::START_FUEL);
        let allowance = Allowance { limit: limits::memory(0), bytes: 0 };
        let mut store = Store::try_new(module.engine(), allowance).map_err(failed)?;
        store.limiter(|allowance| allowance);
        store.set_fuel(limits::START_FUEL).map_err(failed)?;
        let instance = wasmtime::Instance::new(&mut store, module, &[]).map_err(failed)?;
        if let Ok(initialize) = instance.get_typed_func::<(), ()>(&mut store, abi::INITIALIZE) {
            initialize.call(&mut store, ()).map_err(failed)?;
        }
        let version = instance.get_typed_func(&mut store, abi::GET_VERSION).map_err(failed)?;
        let version: i32 = version.call(&mut store, ()).map_err(failed)?;
        if version != abi::VERSION {
            let known = abi::VERSION;
            let what = format!("is for version {version} of the ABI; this server has {known}");
            return Err(Failure::Breach(what));
        }
        Ok(Self {
            memory: instance.get_memory(&mut store, abi::MEMORY).expect("it exports one"),
            entries: abi::ENTRIES.map(|(name, _)| instance.get_typed_func(&mut store, name).ok()),
            get_buffer: instance.get_typed_func(&mut store, abi::GET_BUFFER).ok(),
            store,
            address: 0,
            room: 0,
            used: 0,
        })
    }

    /// The size of its memory.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.store.data().bytes
    }

    /// Gives what `entry`, which the module must export, returns for `input`.
    #[inline]
    pub(crate) fn call(&mut self, entry: Entry, input: &Input<'_>) -> Result<i32, Failure> {
        let len = input.len();
        self.store.data_mut().limit = limits::memory(len);
        if len > self.room {
            self.make_room(len)?;
        }
        let buffer = &mut self.memory.data_mut(&mut self.store)[self.address as usize..];
        let used = input.write(buffer, self.address);
        // The last input may be another user's, and a module may read past the end of this one.
        if used < self.used {
            buffer[used..self.used].fill(0);
        }
        self.used = used;
        let entry = self.entries[entry as usize].as_ref().expect("it exports that");
        call(&mut self.store, entry, self.address, len).map_err(|failure| match failure {
            Failure::Trap(trap, _) => Failure::Trap(trap, self.reason()),
            other => other,
        })
    }

    /// The output of the last call.
    pub(crate) fn output(&self) -> Result<Option<&[u8]>, Failure> {
        let memory = self.memory.data(&self.store);
        let Some((address, len)) = abi::output(&memory[self.address as usize..]) else {
            return Ok(None);
        };
        match memory.get(address..address + len) {
            None => Err(Failure::Breach("gave an output that lies outside its memory".into())),
            Some(_) if len > VALUE_BYTES => Err(Failure::Output(len)),
            output => Ok(output),
        }
    }

    /// The output of the last call as text for a person, which may be empty.
    #[cold]
    pub(crate) fn reason(&self) -> String {
        failure::reason(self.output().ok().flatten().unwrap_or_default())
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> Result<(), Failure> {
        let used = std::mem::take(&mut self.used);
        self.memory.data_mut(&mut self.store)[self.address as usize..][..used].fill(0);
        // It grows seldom, and is never much too large.
        let room = len.next_power_of_two().min(len.next_multiple_of(1 << 20)).max(4096);
        let address = match &self.get_buffer {
            Some(get_buffer) => call(&mut self.store, get_buffer, room as u32, len)? as usize,
            None => self.add_pages(room)?,
        };
        if address + room > self.memory.data_size(&self.store) {
            return Err(Failure::Breach(format!("gave no buffer of {room} bytes in its memory")));
        }
        (self.address, self.room) = (address as u32, room);
        Ok(())
    }

    /// Grows the memory for a buffer of `room` bytes, and gives its address.
    fn add_pages(&mut self, room: usize) -> Result<usize, Failure> {
        let end = self.memory.data_size(&self.store);
        let is_last =
            self.room > 0 && self.address as usize + self.room.next_multiple_of(PAGE) == end;
        let address = if is_last { self.address as usize } else { end };
        let pages = (address + room).saturating_sub(end).div_ceil(PAGE);
        self.memory.grow(&mut self.store, pages as u64).map(|_| address).map_err(|error| {
            let what = format!("has a memory that cannot grow by a buffer of {room} bytes");
            error.downcast().unwrap_or(Failure::Breach(what))
        })
    }
}

/// Calls `function` with the fuel for `len` bytes of input.
#[inline]
fn call<Params: WasmParams, Results: WasmResults>(
    store: &mut Store<Allowance>,
    function: &TypedFunc<Params, Results>,
    params: Params,
    len: usize,
) -> Result<Results, Failure> {
    let fuel = limits::fuel(len);
    let called = store.set_fuel(fuel).and_then(|()| function.call(store, params));
    called.map_err(|error| Failure::of(error, fuel))
}

// Past a limit the call ends. A refusal would show only as a trap of the module's allocator.
impl ResourceLimiter for Allowance {
    fn memory_growing(
        &mut self,
        _: usize,
        wanted: usize,
        declared: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if wanted > self.limit.max(self.bytes) {
            return Err(Failure::Memory { wanted, limit: self.limit }.into());
        }
        let fits = declared.is_none_or(|declared| wanted <= declared);
        self.bytes = if fits { wanted } else { self.bytes };
        Ok(fits)
    }

    fn table_growing(
        &mut self,
        _: usize,
        wanted: usize,
        declared: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if wanted > limits::TABLE_ENTRIES {
            return Err(Failure::Table { wanted }.into());
        }
        Ok(declared.is_none_or(|declared| wanted <= declared))
    }
}
