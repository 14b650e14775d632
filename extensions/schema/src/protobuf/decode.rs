//! Checks a Protobuf value, and may write its JSON.

use std::collections::HashSet;

use super::{
    Count, DELIMITED, EIGHT_BYTES, FOUR_BYTES, Member, Message, Messages, Of, Style, VARINT,
};
use crate::misfit::{Fit, Misfit, misfit};
use crate::printer::{Printer, SECOND, civil};
use crate::varint::{Input, narrow, unzigzag, utf8};

impl Messages {
    pub fn decode(&self, value: &[u8], json: Option<&mut Vec<u8>>) -> Fit {
        let out = Printer::new(json, value.len());
        Decoder { messages: self, out, found: Vec::with_capacity(16) }.object(&self.list[0], value)
    }
}

/// What follows a tag. The default is a field that was left out.
#[derive(Clone, Copy, Default)]
struct Payload<'a> {
    number: u64,
    bytes: &'a [u8],
}

fn payload<'a>(input: &mut Input<'a>, wire_type: u64) -> Fit<Payload<'a>> {
    let (number, bytes) = match wire_type {
        VARINT => (input.varint()?, &[][..]),
        EIGHT_BYTES => (u64::from_le_bytes(input.array()?), &[][..]),
        FOUR_BYTES => (u32::from_le_bytes(input.array()?).into(), &[][..]),
        _ => (0, input.varint().and_then(|len| input.take(len))?),
    };
    Ok(Payload { number, bytes })
}

/// The next field of `message`: its place, whether it is a packed run, and its payload.
#[inline]
fn next<'a>(message: &Message, input: &mut Input<'a>) -> Fit<(usize, bool, Payload<'a>)> {
    let tag = input.varint()?;
    let (number, wire_type) = (tag >> 3, tag & 7);
    let Some(place) = message.place_of(number) else {
        return misfit(format_args!("has a field number {number}, which {} has not", message.name));
    };
    let field = &message.fields[place];
    let is_run = wire_type != field.of.wire_type();
    let payload = match (wire_type, field.count) {
        (DELIMITED, Count::Repeated { .. }) => payload(input, wire_type),
        _ if is_run => {
            misfit(format_args!("has the wire type {wire_type}, not {}", field.of.wire_type()))
        }
        _ => payload(input, wire_type),
    };
    Ok((place, is_run, payload.map_err(|it| it.under(&field.name))?))
}

/// The fields of a message that has at most two, neither of them repeated.
fn pair<'a>(message: &Message, bytes: &'a [u8]) -> Fit<[Payload<'a>; 2]> {
    let (mut input, mut pair) = (Input(bytes), [None; 2]);
    while !input.0.is_empty() {
        let (place, _, payload) = next(message, &mut input)?;
        if pair[place.min(1)].replace(payload).is_some() {
            return Err(Misfit::new("is given twice").under(&message.fields[place].name));
        }
    }
    Ok(pair.map(Option::unwrap_or_default))
}

struct Decoder<'a> {
    messages: &'a Messages,
    out: Printer<'a>,
    /// For each open message, the place and the offset of each field that it has.
    found: Vec<(u32, u32)>,
}

impl Decoder<'_> {
    fn object(&mut self, message: &Message, bytes: &[u8]) -> Fit {
        let (start, mut input) = (self.found.len(), Input(bytes));
        while !input.0.is_empty() {
            let offset = (bytes.len() - input.0.len()) as u32;
            self.found.push((next(message, &mut input)?.0 as u32, offset));
        }
        self.found[start..].sort_unstable();
        let expected =
            if self.out.is_printing() { &message.never_absent } else { &message.required };
        let (mut expected, mut oneofs) = (expected.iter().copied().peekable(), HashSet::new());
        let (mut at, end) = (start, self.found.len());
        self.out.open(b'{')?;
        loop {
            let present = (at < end).then(|| self.found[at].0 as usize);
            let Some(place) = present.into_iter().chain(expected.peek().copied()).min() else {
                break;
            };
            expected.next_if_eq(&place);
            let count = self.found[at..end].iter().take_while(|it| it.0 as usize == place).count();
            let field = &message.fields[place];
            self.out.name(&field.name);
            match &field.oneof {
                Some(oneof) if !oneofs.insert(oneof) => {
                    misfit(format_args!("is a second field of the oneof {oneof}"))
                }
                _ => self.field(message, field, bytes, at..at + count),
            }
            .map_err(|it| it.under(&field.name))?;
            at += count;
        }
        self.out.close(b'}');
        self.found.truncate(start);
        Ok(())
    }

    fn field(
        &mut self,
        message: &Message,
        field: &Member,
        bytes: &[u8],
        found: std::ops::Range<usize>,
    ) -> Fit {
        let read =
            |this: &Self, at: usize| next(message, &mut Input(&bytes[this.found[at].1 as usize..]));
        match (field.count, field.of, found.len()) {
            (Count::Map, Of::Message(id), _) => {
                let (entry, mut seen) = (&self.messages.list[id], HashSet::new());
                let Some((key, value)) = self.messages.entry(field) else {
                    return misfit("is no map");
                };
                self.out.open(b'{')?;
                for at in found {
                    let [name, payload] = pair(entry, read(self, at)?.2.bytes)?;
                    let name = key_text(key.of, name)?;
                    self.out.name(&name);
                    self.value(value.of, payload).map_err(|it| it.under(&name))?;
                    if let Some(name) = seen.replace(name) {
                        return Err(Misfit::new("is given twice").under(&name));
                    }
                }
                self.out.close(b'}');
            }
            (Count::Repeated { .. }, of, _) => {
                let mut index = 0;
                self.out.open(b'[')?;
                for at in found {
                    let (_, is_run, whole) = read(self, at)?;
                    let (mut run, mut single) =
                        (Input(whole.bytes), Some(whole).filter(|_| !is_run));
                    while single.is_some() || is_run && !run.0.is_empty() {
                        let element =
                            single.take().map_or_else(|| payload(&mut run, of.wire_type()), Ok);
                        element.and_then(|it| self.value(of, it)).map_err(|it| it.at(index))?;
                        index += 1;
                    }
                }
                self.out.close(b']');
            }
            (Count::Required, _, 0) => return misfit("is missing"),
            (_, of, 0) => self.value(of, Payload::default())?,
            (_, of, 1) => self.value(of, read(self, found.start)?.2)?,
            _ => return misfit("is given twice"),
        }
        Ok(())
    }

    fn value(&mut self, of: Of, payload: Payload<'_>) -> Fit {
        let Payload { number, bytes } = payload;
        self.out.check_size()?;
        match of {
            Of::Double => self.out.double(f64::from_bits(number)),
            Of::Float => self.out.float(f32::from_bits(number as u32)),
            Of::Bool => self.out.word(boolean(number)?),
            Of::String => self.out.text(utf8(bytes)?),
            Of::Bytes => self.out.bytes(bytes),
            Of::Enum(id) => {
                let (listed, number) = (&self.messages.enums[id], narrow::<i32>(number as i64)?);
                match listed.names.get(&number) {
                    Some(name) => self.out.text(name),
                    None if listed.is_open => self.out.whole(number),
                    None => return misfit(format_args!("is {number}, which its enum has not")),
                }
            }
            Of::Message(id) => {
                let message = &self.messages.list[id];
                match message.style {
                    Style::Object => self.object(message, bytes)?,
                    Style::Wrapper => self.value(message.fields[0].of, pair(message, bytes)?[0])?,
                    Style::Instant => {
                        let [seconds, nanos] =
                            pair(message, bytes)?.map(|it| i128::from(it.number as i64));
                        if !(0..SECOND).contains(&nanos) || civil(seconds * SECOND).is_none() {
                            return misfit("is no time within the years 0 to 9999");
                        }
                        self.out.instant(seconds * SECOND + nanos, 1);
                    }
                }
            }
            _ => self.out.whole(whole(of, number)?),
        }
        Ok(())
    }
}

fn whole(of: Of, bits: u64) -> Fit<i128> {
    Ok(match of {
        Of::Int32 => narrow::<i32>(bits as i64)?.into(),
        Of::Uint32 => narrow::<u32>(bits)?.into(),
        Of::Sint32 => narrow::<i32>(unzigzag(bits))?.into(),
        Of::Sint64 => unzigzag(bits).into(),
        Of::Sfixed32 => (bits as i32).into(),
        Of::Int64 | Of::Sfixed64 => (bits as i64).into(),
        _ => bits.into(),
    })
}

fn boolean(number: u64) -> Fit<&'static str> {
    match number {
        0 => Ok("false"),
        1 => Ok("true"),
        _ => misfit(format_args!("is {number}, not a boolean")),
    }
}

fn key_text(of: Of, key: Payload<'_>) -> Fit<String> {
    match of {
        Of::String => utf8(key.bytes).map(Into::into),
        Of::Bool => boolean(key.number).map(Into::into),
        _ => whole(of, key.number).map(|it| it.to_string()),
    }
}
