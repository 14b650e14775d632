//! Reads an Avro schema.

use std::collections::{HashMap, HashSet};

use strandlog_model::{Error, Result};

use super::{Form, Member, Names, Type, Types};
use crate::limits;
use crate::misfit::{Fit, Misfit, brief, misfit};
use crate::text::{Buffers, Node, Sort};

pub fn compile(text: &str) -> Result<Types> {
    let mut buffers = Buffers::default();
    let document = crate::parse_schema(&mut buffers, text)?;
    let mut parser = Parser::default();
    let root =
        parser.any(document.root(), "").and_then(|root| parser.set_defaults().map(|()| root));
    let root = root.map_err(|misfit| {
        let fault = misfit.to_string();
        let fault = fault.strip_prefix("the value").map_or(fault.clone(), |it| format!("it{it}"));
        Error::bad_input(format!("the schema is not valid Avro: {fault}"))
    })?;
    let mut types = Types { root, ..parser.types };
    types.layout = types.layout_text();
    Ok(types)
}

#[derive(Default)]
struct Parser<'a> {
    types: Types,
    named: HashMap<String, usize>,
    /// Each with its record and its place there, inner records first.
    defaults: Vec<(usize, usize, &'a str, Node<'a>)>,
}

impl<'a> Parser<'a> {
    fn add(&mut self, form: Form, label: &str) -> usize {
        self.types.list.push(Type { form, label: label.into(), logical: None });
        self.types.list.len() - 1
    }

    fn any(&mut self, node: Node<'a>, space: &str) -> Fit<usize> {
        match (node.sort(), node.string()) {
            (_, Some(name)) => self.by_name(name, space),
            (Sort::Array, _) => self.union(node, space),
            (Sort::Object, _) => self.object(node, space),
            _ => misfit(format_args!("has {} for a type", node.shown())),
        }
    }

    fn by_name(&mut self, name: &str, space: &str) -> Fit<usize> {
        if let Some(form) = primitive(name) {
            return Ok(self.add(form, name));
        }
        let known = self.named.get(&format!("{space}.{name}")).or(self.named.get(name));
        known.copied().ok_or_else(|| {
            let name = brief(name);
            Misfit::new(format_args!(
                "has the type {name:?}, which is not defined above it in this file"
            ))
        })
    }

    fn union(&mut self, node: Node<'a>, space: &str) -> Fit<usize> {
        let branches = node.parts().map(|node| self.any(node, space)).collect::<Fit<Vec<_>>>()?;
        let mut labels = HashSet::new();
        for Type { form, label, .. } in branches.iter().map(|&id| &self.types.list[id]) {
            if matches!(form, Form::Union(_)) || !labels.insert(label) {
                return misfit(format_args!("has a union with another {label} in it"));
            }
        }
        if branches.is_empty() {
            return misfit("has an empty union");
        }
        Ok(self.add(Form::Union(branches), "union"))
    }

    fn object(&mut self, node: Node<'a>, space: &str) -> Fit<usize> {
        let (kind, first_new) = (needed(node, "type")?, self.types.list.len());
        let id = match kind.string() {
            Some("array") => {
                let items = self.any(needed(node, "items")?, space)?;
                self.add(Form::Array(items), "array")
            }
            Some("map") => {
                let values = self.any(needed(node, "values")?, space)?;
                self.add(Form::Map(values), "map")
            }
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                self.definition(kind, node, space)?
            }
            _ => self.any(kind, space)?,
        };
        if let Some(logical) =
            node.get("logicalType").and_then(Node::string).filter(|_| id >= first_new)
        {
            let defined = &mut self.types.list[id];
            if let Some(form) = logical_form(logical, &defined.form, node)? {
                defined.form = form;
            }
            defined.logical = Some(brief(logical));
        }
        Ok(id)
    }

    fn definition(&mut self, kind: &str, node: Node<'a>, space: &str) -> Fit<usize> {
        let name = needed(node, "name")?.string().unwrap_or_default();
        let space = node.get("namespace").and_then(Node::string).unwrap_or(space);
        let full = if name.contains('.') || space.is_empty() {
            name.into()
        } else {
            format!("{space}.{name}")
        };
        full.split('.').try_for_each(check_name)?;
        let id = self.add(Form::Null, &full);
        if full.len() > 1024
            || primitive(&full).is_some()
            || self.named.insert(full.clone(), id).is_some()
        {
            return misfit(format_args!(
                "defines {:?}, a name that is taken or too long",
                brief(&full)
            ));
        }
        self.types.list[id].form = match kind {
            "fixed" => {
                let size = needed(node, "size")?.number().and_then(|it| it.whole::<u32>());
                Form::Bytes(Some(size.ok_or_else(|| Misfit::new("has a bad size"))? as usize))
            }
            "enum" => enumeration(node)?,
            _ => self.record(id, node, full.rsplit_once('.').map_or("", |it| it.0))?,
        };
        Ok(id)
    }

    fn record(&mut self, id: usize, node: Node<'a>, space: &str) -> Fit<Form> {
        let (mut names, mut fields) = (Names::default(), Vec::new());
        for field in list(node, "fields")? {
            let name = needed(field, "name")?.string().unwrap_or_default();
            check_name(name)?;
            if !names.push(name) {
                return Err(Misfit::new("is defined twice").under(name));
            }
            let of = needed(field, "type").and_then(|node| self.any(node, space));
            self.defaults.extend(field.get("default").map(|node| (id, fields.len(), name, node)));
            fields.push(Member { of: of.map_err(|it| it.under(name))?, default: None });
        }
        Ok(Form::Record { names, fields })
    }

    /// A default may be of a type that is complete only now.
    fn set_defaults(&mut self) -> Fit {
        let mut total = 0;
        for &(record, place, name, node) in &self.defaults {
            let Form::Record { fields, .. } = self.types.form(record) else { continue };
            let encoded = self.types.encode_default(fields[place].of, node);
            let encoded = encoded
                .map_err(|it| Misfit::new(format_args!("has a bad default: {it}")).under(name))?;
            total += encoded.len();
            if total > limits::SCHEMA_BYTES {
                return misfit(format_args!("has over {} bytes of defaults", limits::SCHEMA_BYTES));
            }
            if let Form::Record { fields, .. } = &mut self.types.list[record].form {
                fields[place].default = Some(encoded);
            }
        }
        Ok(())
    }
}

fn primitive(name: &str) -> Option<Form> {
    Some(match name {
        "null" => Form::Null,
        "boolean" => Form::Boolean,
        "int" => Form::Int,
        "long" => Form::Long,
        "float" => Form::Float,
        "double" => Form::Double,
        "bytes" => Form::Bytes(None),
        "string" => Form::String,
        _ => return None,
    })
}

/// `None` leaves the type as it is, which is what Avro asks for a logical type that is not known.
fn logical_form(logical: &str, base: &Form, node: Node<'_>) -> Fit<Option<Form>> {
    Ok(match (logical, base) {
        ("date", Form::Int) => Some(Form::Date),
        ("timestamp-millis", Form::Long) => Some(Form::Instant(1_000_000)),
        ("timestamp-micros", Form::Long) => Some(Form::Instant(1000)),
        ("timestamp-nanos", Form::Long) => Some(Form::Instant(1)),
        ("decimal", &Form::Bytes(size)) => {
            let number = |node: Node<'_>| node.number()?.whole::<u8>();
            match (
                node.get("precision").and_then(number),
                node.get("scale").map_or(Some(0), number),
            ) {
                (Some(precision @ 1..=38), Some(scale)) if scale <= precision => {
                    let bits = (10u128.pow(precision.into()) - 1).ilog2() as usize + 2;
                    if size.is_some_and(|size| size * 8 < bits || size > 64) {
                        return misfit("has a decimal whose size does not suit its precision");
                    }
                    Some(Form::Decimal { size, precision, scale })
                }
                _ => {
                    return misfit(
                        "has a decimal without a precision of 1 to 38 and a scale within it",
                    );
                }
            }
        }
        _ => None,
    })
}

fn enumeration(node: Node<'_>) -> Fit<Form> {
    let mut symbols = Names::default();
    for symbol in list(node, "symbols")? {
        let symbol = symbol.string().unwrap_or_default();
        check_name(symbol)?;
        if !symbols.push(symbol) {
            return misfit(format_args!("has the symbol {:?} twice", brief(symbol)));
        }
    }
    let default = node.get("default");
    if default.is_some_and(|it| it.string().is_none_or(|it| !symbols.places.contains_key(it))) {
        return misfit("has an enum whose default is none of its symbols");
    }
    Ok(Form::Enum { symbols, has_default: default.is_some() })
}

fn needed<'a>(node: Node<'a>, name: &str) -> Fit<Node<'a>> {
    node.get(name).ok_or_else(|| Misfit::new(format_args!("has a definition without {name:?}")))
}

fn list<'a>(node: Node<'a>, name: &str) -> Fit<impl Iterator<Item = Node<'a>>> {
    match needed(node, name)? {
        list if list.sort() == Sort::Array => Ok(list.parts()),
        _ => misfit(format_args!("has {name} that are no array")),
    }
}

fn check_name(name: &str) -> Fit {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    misfit(format_args!(
        "has the name {:?}; a name has letters, digits and _, and starts with no digit",
        brief(name)
    ))
}
