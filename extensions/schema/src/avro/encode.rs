//! Makes an Avro value of JSON.

use strandlog_model::limits::VALUE_BYTES;

use super::{Form, Member, Names, Types};
use crate::misfit::{Fit, Misfit, cut, misfit};
use crate::text::{Node, Sort};
use crate::varint::{put_varint, zigzag};

impl Types {
    pub fn encode(&self, json: Node<'_>, out: &mut Vec<u8>) -> Fit {
        Encoder { types: self, out, is_default: false }.value(self.root, json)
    }

    pub(super) fn encode_default(&self, id: usize, json: Node<'_>) -> Fit<Vec<u8>> {
        let mut out = Vec::new();
        Encoder { types: self, out: &mut out, is_default: true }.value(id, json)?;
        Ok(out)
    }
}

struct Encoder<'a> {
    types: &'a Types,
    out: &'a mut Vec<u8>,
    /// In a schema, bytes are a string with one character for each, and unions have no labels.
    is_default: bool,
}

impl Encoder<'_> {
    fn long(&mut self, number: i64) {
        put_varint(self.out, zigzag(number));
    }

    fn bytes(&mut self, size: Option<usize>, bytes: &[u8]) -> Fit {
        match size {
            None => self.long(bytes.len() as i64),
            Some(size) if size == bytes.len() => {}
            Some(size) => return misfit(format_args!("has {} bytes, not {size}", bytes.len())),
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn value(&mut self, id: usize, node: Node<'_>) -> Fit {
        // Defaults can make a value far larger than its JSON.
        if self.out.len() > VALUE_BYTES {
            return misfit(format_args!("lies beyond the limit of {VALUE_BYTES} bytes"));
        }
        let is_number = node.sort() == Sort::Number;
        match *self.types.form(id) {
            Form::Null => _ = node.must_be(Sort::Null, "null")?,
            Form::Boolean => self.out.push(node.to_boolean()?.into()),
            Form::Int => self.long(node.to_whole::<i32>()?.into()),
            Form::Date if is_number => self.long(node.to_whole::<i32>()?.into()),
            Form::Date => self.long(node.to_date()?.into()),
            Form::Long => self.long(node.to_whole()?),
            Form::Instant(_) if is_number => self.long(node.to_whole()?),
            Form::Instant(unit) => match node.to_instant()? {
                nanos if nanos % unit != 0 => return node.is_not("a time as coarse as its type"),
                nanos => self.long(
                    (nanos / unit)
                        .try_into()
                        .or_else(|_| node.is_not("within its type's years"))?,
                ),
            },
            // A default is the nearest float, as every reader of the schema takes it.
            Form::Float if self.is_default && is_number => {
                self.out.extend(node.raw().parse().unwrap_or(f32::NAN).to_le_bytes());
            }
            Form::Double if self.is_default && is_number => {
                self.out.extend(node.raw().parse().unwrap_or(f64::NAN).to_le_bytes());
            }
            Form::Float => self.out.extend(node.to_fraction::<f32>()?.to_le_bytes()),
            Form::Double => self.out.extend(node.to_fraction::<f64>()?.to_le_bytes()),
            Form::String => self.bytes(None, node.to_text()?.as_bytes())?,
            Form::Bytes(size) | Form::Decimal { size, .. } if self.is_default && !is_number => {
                let bytes: Result<Vec<u8>, _> = node.to_text()?.chars().map(u8::try_from).collect();
                self.bytes(size, &bytes.or_else(|_| node.is_not("a string of bytes"))?)?;
            }
            Form::Bytes(size) => self.bytes(size, &node.to_bytes()?)?,
            Form::Decimal { size, precision, scale } => {
                let digits = node.to_decimal(precision, scale)?;
                let needed = (128 - (digits ^ (digits >> 127)).leading_zeros()) as usize / 8 + 1;
                let byte = |place: usize| (digits >> (8 * place).min(127)) as u8;
                self.bytes(size, &(0..size.unwrap_or(needed)).rev().map(byte).collect::<Vec<_>>())?;
            }
            Form::Enum { ref symbols, .. } => {
                match node.string().and_then(|it| symbols.places.get(it)) {
                    Some(&place) => self.long(place as i64),
                    None => {
                        return node
                            .is_not(format_args!("one of {}", cut(&symbols.list.join(", "), 200)));
                    }
                }
            }
            Form::Array(of) => {
                self.begin_block(node.must_be(Sort::Array, "an array")?);
                for (index, element) in node.parts().enumerate() {
                    self.value(of, element).map_err(|it| it.at(index))?;
                }
                self.long(0);
            }
            Form::Map(of) => {
                self.begin_block(node.must_be(Sort::Object, "an object")?);
                for (name, value) in node.members() {
                    self.bytes(None, name.as_bytes())?;
                    self.value(of, value).map_err(|it| it.under(name))?;
                }
                self.long(0);
            }
            Form::Union(ref branches) => self.union(branches, node)?,
            Form::Record { ref names, ref fields } => self.record(names, fields, node)?,
        }
        Ok(())
    }

    fn begin_block(&mut self, container: Node<'_>) {
        if container.count() > 0 {
            self.long(container.count() as i64);
        }
    }

    fn record(&mut self, names: &Names, fields: &[Member], node: Node<'_>) -> Fit {
        let mut given = vec![None; fields.len()];
        for (index, (name, value)) in node.must_be(Sort::Object, "an object")?.members().enumerate()
        {
            let in_order = names.list.get(index).filter(|&it| it == name).map(|_| index);
            let place = in_order.or_else(|| names.places.get(name).copied());
            given[place.ok_or_else(|| Misfit::new("is not in the schema").under(name))?] =
                Some(value);
        }
        for ((field, name), value) in fields.iter().zip(&names.list).zip(given) {
            let null = match self.types.form(field.of) {
                Form::Union(branches) => branches.iter().position(|&id| self.types.is_nullable(id)),
                _ => None,
            };
            match (value, &field.default, null) {
                (Some(value), ..) => self.value(field.of, value).map_err(|it| it.under(name))?,
                (None, Some(default), _) => self.out.extend_from_slice(default),
                (None, None, Some(null)) => self.long(null as i64),
                (None, None, None) => return Err(Misfit::new("is missing").under(name)),
            }
        }
        Ok(())
    }

    /// A container is tried in one branch only, or nested unions would take exponential time.
    fn union(&mut self, branches: &[usize], node: Node<'_>) -> Fit {
        let (types, sole) = (self.types, self.types.sole_branch(branches));
        let label = |id: usize| types.list[id].label.as_str();
        if let Some((name, inner)) =
            node.members().next().filter(|_| node.count() == 1 && !self.is_default)
            && let Some(index) = branches.iter().position(|&id| label(id) == name)
            && sole.is_none_or(|id| match types.form(id) {
                Form::Record { names, .. } => !names.places.contains_key(name),
                form => !matches!(form, Form::Map(_)),
            })
        {
            return self.branch(index, branches[index], inner);
        }
        let mut suited: Vec<_> = branches
            .iter()
            .copied()
            .enumerate()
            .filter(|&(_, id)| sort_of(types.form(id)) == node.sort())
            .collect();
        if let Some(sole) = sole.filter(|_| suited.is_empty()) {
            suited.extend(branches.iter().copied().enumerate().find(|it| it.1 == sole));
        }
        if node.sort() == Sort::Object && self.is_default {
            suited.truncate(1);
        }
        if let [(index, id)] = suited[..] {
            return self.branch(index, id, node);
        }
        let start = self.out.len();
        for &(index, id) in suited.iter().filter(|_| node.sort() != Sort::Object) {
            match self.branch(index, id, node) {
                Ok(()) => return Ok(()),
                Err(_) => self.out.truncate(start),
            }
        }
        let labels = cut(&branches.iter().map(|&id| label(id)).collect::<Vec<_>>().join(", "), 200);
        node.is_not(format_args!("clearly one of {labels}; to name its type, write {{\"TYPE\":…}}"))
    }

    fn branch(&mut self, index: usize, id: usize, node: Node<'_>) -> Fit {
        self.long(index as i64);
        self.value(id, node)
    }
}

/// What `form` is written as.
pub(super) fn sort_of(form: &Form) -> Sort {
    match form {
        Form::Null | Form::Union(_) => Sort::Null,
        Form::Boolean => Sort::Boolean,
        Form::Int | Form::Long | Form::Float | Form::Double | Form::Decimal { .. } => Sort::Number,
        Form::String | Form::Bytes(_) | Form::Date | Form::Instant(_) | Form::Enum { .. } => {
            Sort::String
        }
        Form::Array(_) => Sort::Array,
        Form::Map(_) | Form::Record { .. } => Sort::Object,
    }
}
