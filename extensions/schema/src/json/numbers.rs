//! The keywords that compare numbers, on their digits and not on doubles.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::json::Node as _;
use jsonschema::{Keyword, Retrieve, ValidationError, ValidationOptions};
use serde_json::{Number, Value};
use strandlog_model::{Error, Result};

use super::instance::Text;
use crate::misfit::brief;
use crate::number::{Exact, Step};
use crate::text::Node;

type Options<'a> = ValidationOptions<'a, Arc<dyn Retrieve>, Text>;

const KEYWORDS: [&str; 5] =
    ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"];

/// How a schema wrote each limit, by what `serde_json` makes of it.
#[derive(Default)]
pub struct Literals(HashMap<Number, String>);

impl Literals {
    pub fn of(schema: Node<'_>) -> Result<Self> {
        let mut literals = Self::default();
        literals.gather("", schema).map(|()| literals)
    }

    fn gather(&mut self, name: &str, node: Node<'_>) -> Result<()> {
        if let (Some(exact), Ok(rounded)) = (node.number(), node.raw().parse::<Number>()) {
            let known = match name {
                "const" | "enum" => rounded.to_string(),
                _ if KEYWORDS.contains(&name) => {
                    self.0.entry(rounded).or_insert_with(|| node.raw().into()).clone()
                }
                _ => return Ok(()),
            };
            if Exact::parse(&known) != Some(exact) {
                let (number, known) = (brief(node.raw()), brief(&known));
                return Err(Error::bad_input(format!(
                    "the schema's {name} {number} has too many digits to be told from {known}"
                )));
            }
        }
        match node.members().next() {
            Some(_) => node.members().try_for_each(|(name, node)| self.gather(name, node)),
            None => node.parts().try_for_each(|node| self.gather(name, node)),
        }
    }

    pub fn text(&self, value: &Value) -> Option<String> {
        let number = value.as_number()?;
        Some(self.0.get(number).cloned().unwrap_or_else(|| number.to_string()))
    }

    pub fn exact(&self, value: &Value) -> Option<Exact<'static>> {
        Exact::parse(&self.text(value)?).map(Exact::into_owned)
    }
}

enum Test {
    /// Draft 4 has flags where later drafts have limits.
    Nothing,
    Compares(Exact<'static>, [Ordering; 2]),
    Divides(Step),
}

struct Limit {
    test: Test,
    /// What a number that fails is.
    fault: String,
}

/// Replaces the validator's keywords for numbers.
pub fn judge_exactly<'a>(options: Options<'a>, literals: &Arc<Literals>) -> Options<'a> {
    KEYWORDS.into_iter().fold(options, |options, keyword| {
        let literals = literals.clone();
        options.with_keyword(keyword, move |parent, value, _| {
            let is_set = |flag| parent.get(flag) == Some(&Value::Bool(true));
            let keyword = match keyword {
                "minimum" if is_set("exclusiveMinimum") => "exclusiveMinimum",
                "maximum" if is_set("exclusiveMaximum") => "exclusiveMaximum",
                _ => keyword,
            };
            let (test, fault) = match (keyword, literals.exact(value)) {
                (_, None) => (Test::Nothing, ""),
                ("minimum", Some(it)) => {
                    (Test::Compares(it, [Greater, Equal]), "below the minimum of")
                }
                ("maximum", Some(it)) => {
                    (Test::Compares(it, [Less, Equal]), "above the maximum of")
                }
                ("exclusiveMinimum", Some(it)) => (Test::Compares(it, [Greater; 2]), "not above"),
                ("exclusiveMaximum", Some(it)) => (Test::Compares(it, [Less; 2]), "not below"),
                (_, Some(it)) => {
                    let fault = "multipleOf must be above zero, and have at most 19 digits";
                    let step = it.as_step().ok_or_else(|| ValidationError::schema(fault))?;
                    (Test::Divides(step), "not a multiple of")
                }
            };
            let fault = format!("{fault} {}", brief(&literals.text(value).unwrap_or_default()));
            Ok(Box::new(Limit { test, fault }))
        })
    })
}

impl<'i> Keyword<'i, Text> for Limit {
    fn validate(&self, node: Node<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(node) { Ok(()) } else { Err(ValidationError::custom(&self.fault)) }
    }

    #[inline]
    fn is_valid(&self, node: Node<'i>) -> bool {
        node.as_number().and_then(|it| it.exact()).is_none_or(|number| match &self.test {
            Test::Nothing => true,
            Test::Compares(limit, allowed) => allowed.contains(&number.cmp(limit)),
            Test::Divides(step) => number.is_multiple_of(*step),
        })
    }
}
