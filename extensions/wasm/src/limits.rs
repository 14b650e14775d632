//! What a module may use while it runs. [`crate::survey`] has the limits on compiling it.

use wasmtime::OperatorCost;

/// The fuel of a call with no input.
const FUEL: u64 = 4_000_000;
/// What each byte of input adds to that.
const FUEL_PER_BYTE: u64 = 256;
/// Where that ends.
const MOST_FUEL: u64 = 1_000_000_000;
/// A call that has used up more than this is not made again, as its shard has waited enough.
pub(crate) const RETRY_FUEL: u64 = 100_000_000;
/// The fuel of a start: enough to copy the module's data, and to compile a regular expression.
pub(crate) const START_FUEL: u64 = 50_000_000;

/// What a call with no input may grow the memory to. Fuel does not pay for page faults.
const BASE_MEMORY_BYTES: usize = 16 << 20;
/// What each byte of input adds to that.
const MEMORY_PER_BYTE: usize = 16;
/// Where that ends.
pub(crate) const MEMORY_BYTES: usize = 64 << 20;

/// Entries in a module's table.
pub(crate) const TABLE_ENTRIES: usize = 8192;
/// What a call may take of its thread's stack.
pub(crate) const STACK_BYTES: usize = 256 << 10;

/// The instances that a core keeps between calls.
pub(crate) const CORE_INSTANCES: usize = 256;
/// The memory of all those.
pub(crate) const CORE_BYTES: usize = 256 << 20;

/// The fuel of a call with `input` bytes.
pub(crate) fn fuel(input: usize) -> u64 {
    (FUEL + FUEL_PER_BYTE * input as u64).min(MOST_FUEL)
}

/// What a call with `input` bytes may grow the memory to.
pub(crate) fn memory(input: usize) -> usize {
    (BASE_MEMORY_BYTES + MEMORY_PER_BYTE * input).min(MEMORY_BYTES)
}

/// One for most instructions and for each byte of a bulk operation. Those that take much longer
/// cost more, so that a loop of them ends about as soon as any other.
pub(crate) fn fuel_costs() -> OperatorCost {
    let mut costs = OperatorCost::new();
    macro_rules! set {
        ($cost:literal: $($($field:ident).+),+) => { $(costs.$($field).+ = $cost;)+ };
    }
    set!(4: Call, ReturnCall, BrTable);
    set!(8: CallIndirect, ReturnCallIndirect, I32DivS, I32DivU, I32RemS, I32RemU);
    set!(8: I64DivS, I64DivU, I64RemS, I64RemU, F32Div, F64Div, F32Sqrt, F64Sqrt);
    set!(8: F32x4Div, F64x2Div, F32x4Sqrt, F64x2Sqrt);
    set!(16: MemoryCopy, MemoryFill, MemoryInit, DataDrop);
    set!(32: RefFunc, TableGet, TableCopy, TableFill, TableInit, ElemDrop);
    set!(32: variable.table_copy_per_element, variable.table_init_per_element);
    set!(255: MemoryGrow, TableGrow);
    costs
}
