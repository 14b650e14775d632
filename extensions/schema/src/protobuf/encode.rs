//! Makes a Protobuf value of JSON.

use std::collections::HashSet;

use super::{Count, DELIMITED, Member, Message, Messages, Of, Style, VARINT};
use crate::misfit::{Fit, Misfit, cut, misfit};
use crate::printer::SECOND;
use crate::text::{Buffers, Node, Sort};
use crate::varint::{put_varint, zigzag};

impl Messages {
    pub fn encode(&self, json: Node<'_>, out: &mut Vec<u8>) -> Fit {
        self.object(&self.list[0], json, out)
    }

    fn object(&self, message: &Message, node: Node<'_>, out: &mut Vec<u8>) -> Fit {
        let (mut given, mut oneofs) = (Vec::with_capacity(node.count()), HashSet::new());
        for (name, value) in node.must_be(Sort::Object, "an object")?.members() {
            let place = message.by_name.get(name);
            let place = *place.ok_or_else(|| Misfit::new("is not in the schema").under(name))?;
            given.extend((value.sort() != Sort::Null).then_some((place, value)));
        }
        given.sort_unstable_by_key(|it| message.fields[it.0].number);
        if let Some(&place) =
            message.required.iter().find(|&&place| given.iter().all(|it| it.0 != place))
        {
            return Err(Misfit::new("is missing").under(&message.fields[place].name));
        }
        for (index, &(place, value)) in given.iter().enumerate() {
            let field = &message.fields[place];
            match &field.oneof {
                _ if index > 0 && given[index - 1].0 == place => misfit("is given twice"),
                Some(oneof) if !oneofs.insert(oneof) => {
                    misfit(format_args!("is a second field of the oneof {oneof}"))
                }
                _ => self.field(field, value, out),
            }
            .map_err(|it| it.under(&field.name))?;
        }
        Ok(())
    }

    fn field(&self, field: &Member, node: Node<'_>, out: &mut Vec<u8>) -> Fit {
        if let Some((key, value)) = self.entry(field) {
            for (name, node) in node.must_be(Sort::Object, "an object")?.members() {
                put_tag(out, field, DELIMITED);
                let entry = delimited(out, |out| {
                    let mut buffers = Buffers::default();
                    let name = match key.of {
                        Of::String => buffers.string(name),
                        _ => buffers.parse(name.as_bytes())?,
                    };
                    self.tagged(key, name.root(), out)
                        .and_then(|_| self.tagged(value, node, out).map(drop))
                });
                entry.map_err(|it| it.under(name))?;
            }
            return Ok(());
        }
        let Count::Repeated { is_packed } = field.count else {
            let start = out.len();
            if self.tagged(field, node, out)? && field.count == Count::Implicit {
                out.truncate(start);
            }
            return Ok(());
        };
        let mut elements = node.must_be(Sort::Array, "an array")?.parts().enumerate();
        if is_packed && node.count() > 0 {
            put_tag(out, field, DELIMITED);
            return delimited(out, |out| {
                elements.try_for_each(|(index, node)| {
                    self.value(field.of, node, out).map_err(|it| it.at(index))
                })
            });
        }
        elements.try_for_each(|(index, node)| {
            self.tagged(field, node, out).map(drop).map_err(|it| it.at(index))
        })
    }

    /// Returns whether the value is zero or empty.
    fn tagged(&self, field: &Member, node: Node<'_>, out: &mut Vec<u8>) -> Fit<bool> {
        put_tag(out, field, field.of.wire_type());
        let start = out.len();
        self.value(field.of, node, out)?;
        Ok(out[start..].iter().all(|&byte| byte == 0))
    }

    fn value(&self, of: Of, node: Node<'_>, out: &mut Vec<u8>) -> Fit {
        match of {
            Of::Double => out.extend(node.to_fraction::<f64>()?.to_le_bytes()),
            Of::Float => out.extend(node.to_fraction::<f32>()?.to_le_bytes()),
            Of::Int32 => put_varint(out, i64::from(node.to_whole::<i32>()?) as u64),
            Of::Int64 => put_varint(out, node.to_whole::<i64>()? as u64),
            Of::Uint32 => put_varint(out, node.to_whole::<u32>()?.into()),
            Of::Uint64 => put_varint(out, node.to_whole()?),
            Of::Sint32 => put_varint(out, zigzag(node.to_whole::<i32>()?.into())),
            Of::Sint64 => put_varint(out, zigzag(node.to_whole()?)),
            Of::Fixed32 => out.extend(node.to_whole::<u32>()?.to_le_bytes()),
            Of::Fixed64 => out.extend(node.to_whole::<u64>()?.to_le_bytes()),
            Of::Sfixed32 => out.extend(node.to_whole::<i32>()?.to_le_bytes()),
            Of::Sfixed64 => out.extend(node.to_whole::<i64>()?.to_le_bytes()),
            Of::Bool => out.push(node.to_boolean()?.into()),
            Of::String => put_bytes(out, node.to_text()?.as_bytes()),
            Of::Bytes => put_bytes(out, &node.to_bytes()?),
            Of::Enum(id) => {
                let listed = &self.enums[id];
                let is_allowed = |number: &i32| listed.is_open || listed.names.contains_key(number);
                let named = node.string().and_then(|name| listed.numbers.get(name)).copied();
                let Some(number) = named.or_else(|| node.number()?.whole().filter(is_allowed))
                else {
                    let mut names: Vec<_> = listed.numbers.keys().map(String::as_str).collect();
                    names.sort_unstable_by_key(|&name| (listed.numbers[name], name));
                    return node.is_not(format_args!("one of {}", cut(&names.join(", "), 200)));
                };
                put_varint(out, i64::from(number) as u64);
            }
            Of::Message(id) => delimited(out, |out| self.message(&self.list[id], node, out))?,
        }
        Ok(())
    }

    fn message(&self, message: &Message, node: Node<'_>, out: &mut Vec<u8>) -> Fit {
        match message.style {
            Style::Object => self.object(message, node, out),
            Style::Wrapper => self.field(&message.fields[0], node, out),
            Style::Instant => {
                let nanos = node.to_instant()?;
                let parts = [nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND)];
                for (field, part) in message.fields.iter().zip(parts).filter(|it| it.1 != 0) {
                    put_tag(out, field, VARINT);
                    put_varint(out, part as u64);
                }
                Ok(())
            }
        }
    }
}

fn put_tag(out: &mut Vec<u8>, field: &Member, wire_type: u64) {
    put_varint(out, u64::from(field.number) << 3 | wire_type);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Puts its length before what `write` appends.
fn delimited(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Fit) -> Fit {
    let start = out.len();
    write(out)?;
    let len = out.len() - start;
    put_varint(out, len as u64);
    let prefix = out.len() - start - len;
    out[start..].rotate_right(prefix);
    Ok(())
}
