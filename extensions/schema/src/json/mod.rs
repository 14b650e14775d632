//! JSON Schema. The `jsonschema` crate validates, on our own view of a value's text, with our own
//! arithmetic. `graph` is the schema with its references resolved, for all other questions.

mod explain;
mod follow;
mod graph;
mod instance;
mod keywords;
mod numbers;
mod portable;
mod shape;
mod view;

use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::Value;
use strandlog_model::{Error, Result};

use self::graph::Graph;
use self::instance::Text;
use self::numbers::Literals;
use crate::limits;
use crate::misfit::{Fit, Misfit, brief, cut, misfit};
use crate::text::{Buffers, Document};

/// The longest path that a refusal spells out. The validator copies it for each fault it finds.
const EXPLAINED_PATH: usize = 4096;

/// A compiled JSON Schema.
pub struct Rules {
    validator: Validator<Text>,
    graph: Graph,
}

pub fn compile(text: &str) -> Result<Rules> {
    let mut buffers = Buffers::default();
    let document = crate::parse_schema(&mut buffers, text)?;
    let tree: Value = serde_json::from_str(text)
        .map_err(|error| Error::bad_input(format!("the schema is not valid JSON: {error}")))?;
    let draft = match Draft::default().detect(&tree) {
        Draft::Unknown if tree["$schema"].as_str().is_some_and(is_latest) => Draft::default(),
        Draft::Unknown => {
            return Err(Error::bad_input(format!(
                "$schema is {}; name draft 4, 6, 7, 2019-09 or 2020-12, or leave it out",
                brief(&tree["$schema"].to_string())
            )));
        }
        draft => draft,
    };
    let literals = Arc::new(Literals::of(document.root())?);
    // First, since it bounds what the validator would have to compile.
    let graph = Graph::new(&tree, document.root(), draft, literals.clone())?;
    let options = jsonschema::options_for::<Text>()
        .with_draft(draft)
        .offline()
        .should_validate_formats(true)
        // To check it would be to compile what a producer sends.
        .with_format("regex", |_: &str| true)
        .with_pattern_options(PatternOptions::regex().size_limit(limits::PATTERN_BYTES));
    let validator = numbers::judge_exactly(options, &literals).build(&tree).map_err(invalid)?;
    Ok(Rules { validator, graph })
}

fn is_latest(uri: &str) -> bool {
    uri.trim_end_matches('#').ends_with("://json-schema.org/schema")
}

fn invalid(error: ValidationError<'_>) -> Error {
    let place = cut(error.instance_path().as_str(), 200);
    let cause = match error.kind() {
        ValidationErrorKind::Format { format } if format == "regex" => format!(
            "{} is no regular expression that matches in linear time; it may have no \
             look-around, no back-reference and no huge repetition",
            brief(&error.instance().to_string())
        ),
        // The first alternative is the usual one, such as the list of types.
        ValidationErrorKind::AnyOf { context }
            if context.first().is_some_and(|it| !it.is_empty()) =>
        {
            cut(&context[0][0].to_string(), 300)
        }
        _ => cut(&error.to_string(), 300),
    };
    Error::bad_input(format!("the schema is not valid JSON Schema: at #{place}, {cause}"))
}

impl Rules {
    #[inline]
    pub fn check(&self, document: &Document<'_>) -> Fit {
        instance::begin(document);
        let is_valid = self.validator.is_valid(document.root());
        match (document.steps.get(), is_valid) {
            (0, _) => Err(Misfit::too_costly()),
            (_, true) => Ok(()),
            (_, false) => self.refuse(document),
        }
    }

    #[cold]
    fn refuse(&self, document: &Document<'_>) -> Fit {
        instance::begin(document);
        if document.longest_path <= EXPLAINED_PATH
            && let Err(error) = self.validator.validate(document.root())
        {
            return Err(explain::error(&error, document.root()));
        }
        misfit("does not fit, and is too large to say where")
    }
}
