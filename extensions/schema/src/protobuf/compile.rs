//! Reads a `.proto` file, which may import only Google's well-known types.

use std::collections::{HashMap, HashSet};

use prost_reflect::{
    Cardinality, EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, Syntax,
};
use protox::file::{File, FileResolver, GoogleFileResolver};
use strandlog_model::{Error, Result};

use super::{Count, Enum, Member, Message, Messages, Of, Style};
use crate::limits;
use crate::misfit::{brief, cut};

const FILE: &str = "schema.proto";

pub fn compile(text: &str, message: Option<&str>) -> Result<Messages> {
    check_depth(text)?;
    let mut compiler = protox::Compiler::with_file_resolver(OneFile(text.into()));
    compiler.open_file(FILE).map_err(|error| {
        let fault = cut(&format!("{error:?}").replacen(&format!("{FILE}:"), "at ", 1), 300);
        let advice = match error.is_file_not_found() {
            true => {
                "; only google/protobuf/*.proto can be imported, so copy its types into this file"
            }
            false => "",
        };
        Error::bad_input(format!("the schema is not valid Protobuf: {fault}{advice}"))
    })?;
    let file = compiler.descriptor_pool().get_file_by_name(FILE).expect("it was just compiled");
    let mut lowering = Lowering::default();
    lowering.message_id(root(&file, message)?);
    while let Some(next) = lowering.found.get(lowering.done.list.len()).cloned() {
        let message = lowering.message(&next)?;
        lowering.done.list.push(message);
    }
    Ok(lowering.done)
}

struct OneFile(String);

impl FileResolver for OneFile {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match name {
            FILE => File::from_source(name, &self.0),
            _ => GoogleFileResolver::new().open_file(name),
        }
    }
}

/// The compiler recurses without a limit into the values and the dotted names of options.
fn check_depth(mut text: &str) -> Result<()> {
    let (mut depth, mut dots) = (0usize, 0);
    while let Some(at) = text.find(['{', '<', '}', '>', '.', ';', '=', ',', '/', '"', '\'', '#']) {
        let (mark, rest) = (text.as_bytes()[at], &text[at + 1..]);
        let after = |end| rest.get(1..).and_then(|it| it.split_once(end)).map_or("", |it| it.1);
        text = rest;
        match mark {
            b'{' | b'<' => depth += 1,
            b'}' | b'>' => depth = depth.saturating_sub(1),
            b'.' => dots += 1,
            b'/' if rest.starts_with('*') => text = after("*/"),
            b'/' if rest.starts_with('/') => text = after("\n"),
            b'#' => text = rest.split_once('\n').map_or("", |it| it.1),
            b'"' | b'\'' => {
                let mut is_escaped = false;
                let end = rest.bytes().position(|byte| {
                    let ends = byte == b'\n' || byte == mark && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    ends
                });
                text = end.map_or("", |end| &rest[end + 1..]);
            }
            _ => dots = 0,
        }
        if depth.max(dots) > limits::DEPTH {
            let most = limits::DEPTH;
            return Err(Error::bad_input(format!(
                "the schema is nested more than {most} levels deep"
            )));
        }
    }
    Ok(())
}

/// The message called `name`, or else the only one that no other uses.
fn root(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let own = |message: &MessageDescriptor| message.parent_file() == *file;
    let all: Vec<_> = file.parent_pool().all_messages().filter(own).collect();
    let mut used = HashSet::new();
    for user in &all {
        let kinds = user.fields().filter_map(|field| field.kind().as_message().cloned());
        let others =
            kinds.filter(|it| !user.full_name().starts_with(&format!("{}.", it.full_name())));
        used.extend(others.filter(|it| it != user).map(|it| it.full_name().to_owned()));
    }
    let is_meant = |it: &&MessageDescriptor| match name.map(|name| name.trim_start_matches('.')) {
        Some(name) if all.iter().any(|it| it.full_name() == name) => it.full_name() == name,
        Some(name) => it.full_name().strip_suffix(name).is_some_and(|it| it.ends_with('.')),
        None => it.parent_message().is_none() && !used.contains(it.full_name()),
    };
    let meant: Vec<_> =
        all.iter().filter(|it| !it.is_map_entry()).filter(is_meant).take(2).collect();
    if let [only] = meant[..] {
        return Ok(only.clone());
    }
    let names: Vec<_> = file.messages().take(20).map(|it| brief(it.full_name())).collect();
    let names = names.join(", ");
    Err(Error::bad_input(match name {
        _ if all.is_empty() => "the schema has no message".into(),
        Some(name) => {
            format!("{:?} names no one message of the schema, which has {names}", brief(name))
        }
        None => {
            format!("the schema has the messages {names}; say with --message which one values are")
        }
    }))
}

#[derive(Default)]
struct Lowering {
    done: Messages,
    found: Vec<MessageDescriptor>,
    ids: HashMap<String, usize>,
}

impl Lowering {
    fn message_id(&mut self, message: MessageDescriptor) -> usize {
        *self.ids.entry(message.full_name().into()).or_insert_with(|| {
            self.found.push(message);
            self.found.len() - 1
        })
    }

    fn enum_id(&mut self, described: &EnumDescriptor) -> usize {
        *self.ids.entry(described.full_name().into()).or_insert_with(|| {
            let values = &described.enum_descriptor_proto().value;
            self.done.enums.push(Enum {
                names: values.iter().rev().map(|it| (it.number(), it.name().into())).collect(),
                numbers: values.iter().map(|it| (it.name().into(), it.number())).collect(),
                first: values.first().map_or(0, |it| it.number()),
                is_open: described.parent_file().syntax() == Syntax::Proto3,
            });
            self.done.enums.len() - 1
        })
    }

    fn message(&mut self, described: &MessageDescriptor) -> Result<Message> {
        let in_order = described.descriptor_proto().field.iter();
        let in_order: Vec<_> =
            in_order.filter_map(|it| described.get_field(it.number() as u32)).collect();
        let fields = in_order.iter().map(|it| self.field(it)).collect::<Result<Vec<_>>>()?;
        let mut by_number: Vec<_> = fields.iter().map(|it| it.number).zip(0..).collect();
        by_number.sort_unstable();
        let camel = in_order.iter().map(|it| it.json_name().to_owned()).zip(0..);
        let by_name = camel.chain(fields.iter().map(|it| it.name.clone()).zip(0..)).collect();
        let style = match (described.parent_file().name(), described.name()) {
            ("google/protobuf/timestamp.proto", _) => Style::Instant,
            ("google/protobuf/wrappers.proto", _) => Style::Wrapper,
            _ => Style::Object,
        };
        let places = |test: fn(Count) -> bool| {
            (0..fields.len()).filter(|&it| test(fields[it].count)).collect()
        };
        let (required, never_absent) =
            (places(|it| it == Count::Required), places(|it| it != Count::Optional));
        let name = described.name().into();
        Ok(Message { name, style, fields, by_number, by_name, required, never_absent })
    }

    fn field(&mut self, field: &FieldDescriptor) -> Result<Member> {
        if field.is_group() {
            let name = brief(field.name());
            return Err(Error::bad_input(format!(
                "the field {name:?} is a group; make it a message"
            )));
        }
        let count = match field.cardinality() {
            Cardinality::Repeated if field.is_map() => Count::Map,
            Cardinality::Repeated => Count::Repeated { is_packed: field.is_packed() },
            Cardinality::Required => Count::Required,
            Cardinality::Optional if field.supports_presence() => Count::Optional,
            Cardinality::Optional => Count::Implicit,
        };
        let of = match field.kind() {
            Kind::Double => Of::Double,
            Kind::Float => Of::Float,
            Kind::Int32 => Of::Int32,
            Kind::Int64 => Of::Int64,
            Kind::Uint32 => Of::Uint32,
            Kind::Uint64 => Of::Uint64,
            Kind::Sint32 => Of::Sint32,
            Kind::Sint64 => Of::Sint64,
            Kind::Fixed32 => Of::Fixed32,
            Kind::Fixed64 => Of::Fixed64,
            Kind::Sfixed32 => Of::Sfixed32,
            Kind::Sfixed64 => Of::Sfixed64,
            Kind::Bool => Of::Bool,
            Kind::String => Of::String,
            Kind::Bytes => Of::Bytes,
            Kind::Enum(described) => Of::Enum(self.enum_id(&described)),
            Kind::Message(described) => Of::Message(self.message_id(described)),
        };
        let is_own_oneof = field.field_descriptor_proto().proto3_optional();
        let oneof = field.containing_oneof().filter(|_| !is_own_oneof).map(|it| it.name().into());
        Ok(Member { name: field.name().into(), number: field.number(), of, count, oneof })
    }
}
