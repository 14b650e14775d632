//! The instances of one core.
//!
//! All users of a module on a core share one instance, which starts at their first call and ends
//! with the last of them. Past the core's limits, those that have been idle are dropped, and
//! start anew when they are next called. So no module can keep another from running.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::{Rc, Weak};

use wasmtime::Module;

use crate::abi::{Entry, Input};
use crate::failure::Failure;
use crate::instance::Instance;
use crate::limits;

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

#[derive(Default)]
struct Pool {
    /// By their modules' ids.
    slots: HashMap<u64, Weak<Slot>>,
    /// Those that may have an instance, each once. The front is the first to lose it.
    started: VecDeque<Weak<Slot>>,
}

/// A module's place on this core.
pub(crate) struct Slot {
    id: u64,
    module: Module,
    instance: RefCell<Option<Instance>>,
    /// It was called since the pool last looked for an instance to drop.
    is_busy: Cell<bool>,
}

impl Slot {
    /// That of the module with `id`.
    pub(crate) fn of(id: u64, module: &Module) -> Rc<Self> {
        POOL.with_borrow_mut(|pool| {
            pool.slots.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
                let (instance, is_busy) = Default::default();
                let slot = Rc::new(Self { id, module: module.clone(), instance, is_busy });
                pool.slots.insert(id, Rc::downgrade(&slot));
                slot
            })
        })
    }

    /// Calls `entry`, and has `read` make the answer of what that returns.
    #[inline]
    pub(crate) fn call<T>(
        self: &Rc<Self>,
        entry: Entry,
        input: &Input<'_>,
        mut read: impl FnMut(i32, &Instance) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.is_busy.set(true);
        let mut held = self.instance.borrow_mut();
        loop {
            let before = held.as_ref().map(Instance::bytes);
            let instance = match &mut *held {
                Some(instance) => instance,
                None => held.insert(Instance::start(&self.module)?),
            };
            match instance.call(entry, input).and_then(|code| read(code, instance)) {
                Ok(answer) => {
                    if before != Some(instance.bytes()) {
                        drop(held);
                        self.make_room();
                    }
                    return Ok(answer);
                }
                Err(failure) => {
                    *held = None;
                    // What earlier calls have left behind is not this one's fault, and may show
                    // as any failure: a full arena traps, and a large cache takes fuel to grow.
                    let was_long =
                        matches!(failure, Failure::Fuel(fuel) if fuel > limits::RETRY_FUEL);
                    if before.is_none() || was_long {
                        return Err(failure);
                    }
                }
            }
        }
    }

    /// Drops other instances until the core is within its limits, now that this one has grown.
    #[cold]
    fn make_room(self: &Rc<Self>) {
        POOL.with_borrow_mut(|Pool { started, .. }| {
            let mut bytes = self.bytes().unwrap_or_default();
            started.retain(|other| {
                let other = other.upgrade().filter(|other| other.id != self.id);
                other.and_then(|other| other.bytes()).inspect(|other| bytes += other).is_some()
            });
            while (bytes > limits::CORE_BYTES || started.len() >= limits::CORE_INSTANCES)
                && let Some(other) = started.pop_front().and_then(|other| other.upgrade())
            {
                if other.is_busy.take() {
                    started.push_back(Rc::downgrade(&other));
                } else {
                    bytes -= other.instance.take().map_or(0, |instance| instance.bytes());
                }
            }
            started.push_back(Rc::downgrade(self));
        });
    }

    fn bytes(&self) -> Option<usize> {
        self.instance.borrow().as_ref().map(Instance::bytes)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // At the end of a thread, its pool may be gone already.
        POOL.try_with(|pool| pool.borrow_mut().slots.remove(&self.id)).ok();
    }
}
