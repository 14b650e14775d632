//! Words a validator's error, without echoing more than a little of the value.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Fault};

use crate::misfit::{Misfit, brief, cut};
use crate::text::{Node, Sort};

pub fn error(error: &ValidationError<'_>, root: Node<'_>) -> Misfit {
    if let Fault::AnyOf { context } | Fault::OneOfNotValid { context } = error.kind() {
        // If only one alternative is meant for such a value, its complaint is the useful one.
        let mut meant =
            context.iter().filter(|faults| !faults.iter().any(|it| rules_out(it, error)));
        if let (Some([first, ..]), None) = (meant.next().map(Vec::as_slice), meant.next()) {
            return self::error(first, root);
        }
    }
    let (mut node, mut way) = (Some(root), Vec::new());
    for step in error.instance_path().as_str().split('/').skip(1) {
        let step = step.replace("~1", "/").replace("~0", "~");
        let is_index = node.is_some_and(|node| node.sort() == Sort::Array);
        node = node.and_then(|node| match is_index {
            true => node.parts().nth(step.parse().ok()?),
            false => node.get(&step),
        });
        way.push((step, is_index));
    }
    let misfit = reason(error.kind(), &node.map_or("something".into(), Node::shown));
    let wrap = |misfit: Misfit, (step, is_index): &(String, bool)| match is_index {
        true => misfit.at(step),
        false => misfit.under(step),
    };
    way.iter().rev().fold(misfit, wrap)
}

/// Whether `fault` shows that its alternative is for another type, or has another tag.
fn rules_out(fault: &ValidationError<'_>, whole: &ValidationError<'_>) -> bool {
    let depth = |error: &ValidationError<'_>| error.instance_path().as_str().matches('/').count();
    match fault.kind() {
        Fault::Type { .. } => depth(fault) == depth(whole),
        Fault::Constant { .. } => depth(fault) <= depth(whole) + 1,
        _ => false,
    }
}

fn reason(fault: &Fault, value: &str) -> Misfit {
    Misfit::new(match fault {
        Fault::Required { property } => {
            return Misfit::new("is missing").under(property.as_str().unwrap_or_default());
        }
        Fault::AdditionalProperties { unexpected }
        | Fault::UnevaluatedProperties { unexpected } => {
            return Misfit::new("is not in the schema")
                .under(unexpected.first().map_or("", |it| it));
        }
        Fault::Type { kind: TypeKind::Single(one) } => format!("is {value}, not of type {one}"),
        Fault::Type { kind: TypeKind::Multiple(many) } => {
            let names: Vec<_> = many.iter().map(|it| it.as_str()).collect();
            format!("is {value}, not of type {}", names.join(" or "))
        }
        Fault::Custom { message, .. } => format!("is {value}, which is {message}"),
        Fault::Constant { expected_value } => {
            format!("is {value}, not {}", brief(&expected_value.to_string()))
        }
        Fault::Enum { options } => {
            format!("is {value}, not one of {}", cut(&options.to_string(), 200))
        }
        Fault::Format { format } => format!("is {value}, not a valid {format}"),
        Fault::Pattern { pattern } => {
            format!("is {value}, which does not match {}", brief(pattern))
        }
        Fault::MaxLength { limit } => format!("is {value}, which has more than {limit} characters"),
        Fault::MinLength { limit } => {
            format!("is {value}, which has fewer than {limit} characters")
        }
        Fault::MaxItems { limit } => format!("has more than {limit} elements"),
        Fault::AdditionalItems { limit } => format!("has more than {limit} elements"),
        Fault::MinItems { limit } => format!("has fewer than {limit} elements"),
        Fault::MaxProperties { limit } => format!("has more than {limit} fields"),
        Fault::MinProperties { limit } => format!("has fewer than {limit} fields"),
        Fault::UniqueItems => "has an element twice".into(),
        Fault::FalseSchema => "is not allowed".into(),
        Fault::PropertyNames { error } => {
            format!(
                "has the name {}, which is not allowed",
                error.instance().as_str().unwrap_or("?")
            )
        }
        Fault::AnyOf { .. } | Fault::OneOfNotValid { .. } => {
            format!("is {value}, which fits none of the alternatives of {}", fault.keyword())
        }
        Fault::OneOfMultipleValid { .. } => {
            format!("is {value}, which fits more than one of the alternatives of oneOf")
        }
        _ => format!("is {value}, which fails the schema's {}", fault.keyword()),
    })
}
