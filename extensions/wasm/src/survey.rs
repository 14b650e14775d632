//! Validates a module in linear time, and refuses one that would be too costly to compile.
//!
//! A compiler cannot be stopped halfway, and a few bytes can make much work for it: it follows
//! each of a function's values across each of its branches.

use strandlog_model::{Error, Result};
use wasmtime::wasmparser::{
    BinaryReaderError, ConstExpr, DataKind, ElementItems, ElementKind, Encoding, FuncValidator,
    FunctionBody, Operator, OperatorsReader, Parser, Payload, ValidPayload, Validator,
    ValidatorResources,
};

use crate::failure::clipped;
use crate::{FEATURES, limits};

const FUNCTIONS: usize = 8192;
/// Types, globals, and the segments of data and of elements, each.
const DEFINITIONS: usize = 1024;
/// The parameters and results of a type.
const SIGNATURE: usize = 64;
const CONSTANT_BYTES: usize = 64;
const FUNCTION_BYTES: usize = 128 << 10;
const LOCALS: usize = 2048;
/// Blocks within blocks.
const NESTING: usize = 1024;
/// A function's branches and calls, times the locals and operands that there are at each.
const FUNCTION_COMPLEXITY: usize = 1_000_000;
const MODULE_COMPLEXITY: usize = 16_000_000;
/// The values that are counted at a branch even if there are none.
const LEAST_VALUES: usize = 32;

enum Refusal {
    Invalid(BinaryReaderError),
    /// It completes "the module …".
    Unfit(String),
}

impl From<BinaryReaderError> for Refusal {
    fn from(error: BinaryReaderError) -> Self {
        Self::Invalid(error)
    }
}

pub(crate) fn check(binary: &[u8]) -> Result<()> {
    survey(binary).map_err(|refusal| match refusal {
        Refusal::Invalid(error) => {
            Error::bad_input(format!("the module is not valid WASM: {}", clipped(&error)))
        }
        Refusal::Unfit(what) => Error::bad_input(format!("the module {what}")),
    })
}

fn survey(binary: &[u8]) -> Result<(), Refusal> {
    let (mut validator, mut complexity) = (Validator::new_with_features(FEATURES), 0);
    for payload in Parser::new(0).parse_all(binary) {
        let payload = payload?;
        check_section(&payload)?;
        if let ValidPayload::Func(function, body) = validator.payload(&payload)? {
            complexity += complexity_of(function.into_validator(Default::default()), &body)?;
            at_most(complexity, MODULE_COMPLEXITY, "points of complexity")?;
        }
    }
    Ok(())
}

fn check_section(payload: &Payload<'_>) -> Result<(), Refusal> {
    match payload {
        Payload::Version { encoding: Encoding::Component, .. } => {
            return Err(Refusal::Unfit("is a component; build it as a core module".into()));
        }
        Payload::ImportSection(imports) => {
            if let Some(import) = imports.clone().into_imports().next().transpose()? {
                let name = clipped(&format_args!("{}.{}", import.module, import.name));
                return Err(Refusal::Unfit(format!(
                    "imports {name}, and there is nothing to import; build it for \
                     wasm32-unknown-unknown, without WASI or JavaScript"
                )));
            }
        }
        Payload::TypeSection(types) => {
            at_most(types.count() as usize, DEFINITIONS, "types")?;
            for signature in types.clone().into_iter_err_on_gc_types() {
                let values = signature.map(|it| it.params().len() + it.results().len())?;
                at_most(values, SIGNATURE, "parameters and results in a type")?;
            }
        }
        Payload::FunctionSection(all) => at_most(all.count() as usize, FUNCTIONS, "functions")?,
        Payload::TableSection(tables) => at_most(tables.count() as usize, 1, "tables")?,
        Payload::GlobalSection(globals) => {
            at_most(globals.count() as usize, DEFINITIONS, "globals")?;
            globals.clone().into_iter().try_for_each(|it| check_constant(&it?.init_expr))?;
        }
        Payload::ElementSection(segments) => {
            at_most(segments.count() as usize, DEFINITIONS, "element segments")?;
            let mut entries = 0;
            for segment in segments.clone() {
                let segment = segment?;
                if let ElementKind::Active { offset_expr, .. } = &segment.kind {
                    check_constant(offset_expr)?;
                }
                entries += match segment.items {
                    ElementItems::Functions(items) => items.count() as usize,
                    ElementItems::Expressions(_, items) => items.count() as usize,
                };
                at_most(entries, limits::TABLE_ENTRIES, "elements")?;
            }
        }
        Payload::DataSection(segments) => {
            at_most(segments.count() as usize, DEFINITIONS, "data segments")?;
            for segment in segments.clone() {
                if let DataKind::Active { offset_expr, .. } = &segment?.kind {
                    check_constant(offset_expr)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// All of a module's constants are compiled into one function.
fn check_constant(constant: &ConstExpr<'_>) -> Result<(), Refusal> {
    let bytes = constant.get_binary_reader().bytes_remaining();
    at_most(bytes, CONSTANT_BYTES, "bytes in a constant expression")
}

fn complexity_of(
    mut validator: FuncValidator<ValidatorResources>,
    body: &FunctionBody<'_>,
) -> Result<usize, Refusal> {
    let index = validator.index();
    let at_most = |count, limit, what| {
        if count <= limit {
            Ok(())
        } else {
            at_most(count, limit, &format!("{what} in function {index}"))
        }
    };
    at_most(body.as_bytes().len(), FUNCTION_BYTES, "bytes")?;
    let mut reader = body.get_binary_reader();
    validator.read_locals(&mut reader)?;
    let locals = validator.len_locals() as usize;
    at_most(locals, LOCALS, "locals")?;

    let (mut operators, mut complexity) = (OperatorsReader::new(reader), locals);
    while !operators.eof() {
        let (operator, offset) = operators.read_with_offset()?;
        validator.op(offset, &operator)?;
        at_most(validator.control_stack_height() as usize, NESTING, "levels of blocks")?;
        let values = locals + validator.operand_stack_height() as usize;
        complexity += branches(&operator) * values.max(LEAST_VALUES);
        at_most(complexity, FUNCTION_COMPLEXITY, "points of complexity")?;
    }
    operators.finish()?;
    Ok(complexity)
}

/// About how many branches and calls `operator` is compiled to, with its checks of fuel and bounds.
fn branches(operator: &Operator<'_>) -> usize {
    use Operator::*;
    match operator {
        BrTable { targets } => targets.len() as usize + 1,
        Block { .. } | If { .. } | Else | Br { .. } | BrIf { .. } | Return => 1,
        Call { .. } | ReturnCall { .. } | RefFunc { .. } | DataDrop { .. } | ElemDrop { .. } => 1,
        Loop { .. } | CallIndirect { .. } | ReturnCallIndirect { .. } | TableGet { .. } => 4,
        MemoryGrow { .. } | MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } => 4,
        TableGrow { .. } | TableCopy { .. } | TableFill { .. } | TableInit { .. } => 16,
        _ => 0,
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    let refusal = || format!("is too large to compile: it has more than {limit} {what}");
    if count <= limit { Ok(()) } else { Err(Refusal::Unfit(refusal())) }
}
