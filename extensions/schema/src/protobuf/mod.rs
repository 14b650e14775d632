//! Protobuf. `protox` compiles the file; values are read here, with no tree and a path in errors.
//!
//! It is stricter than Protobuf's own parsers, which take almost any bytes: a field that the
//! schema lacks is refused, and so is one that comes twice. So a value's JSON shows all of it.

mod compile;
mod decode;
mod encode;
mod follow;
mod shape;

use std::collections::HashMap;

pub use self::compile::compile;

/// The message that values are, which is the first, and all that it uses.
#[derive(Default)]
pub struct Messages {
    list: Vec<Message>,
    enums: Vec<Enum>,
}

struct Message {
    name: String,
    style: Style,
    /// In the order of the file.
    fields: Vec<Member>,
    /// Numbers with their places in `fields`, sorted.
    by_number: Vec<(u32, u32)>,
    /// Under both the file's names and their camel case.
    by_name: HashMap<String, usize>,
    /// The places of the fields that are required.
    required: Vec<usize>,
    /// The places of those, and of the fields that have a value even when they are left out.
    never_absent: Vec<usize>,
}

/// How a message is written in JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Object,
    /// `google.protobuf.Timestamp`, as text.
    Instant,
    /// `google.protobuf.Int64Value` and its kin, as their one field.
    Wrapper,
}

struct Member {
    name: String,
    number: u32,
    of: Of,
    count: Count,
    oneof: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Count {
    /// Left out, it is zero or empty.
    Implicit,
    Optional,
    Required,
    Repeated {
        is_packed: bool,
    },
    /// Repeated messages of a key and a value.
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Of {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    Enum(usize),
    Message(usize),
}

struct Enum {
    /// The first name of each number.
    names: HashMap<i32, String>,
    numbers: HashMap<String, i32>,
    first: i32,
    /// In proto3 it may hold numbers that it has no name for.
    is_open: bool,
}

const VARINT: u64 = 0;
const EIGHT_BYTES: u64 = 1;
const DELIMITED: u64 = 2;
const FOUR_BYTES: u64 = 5;

impl Of {
    fn wire_type(self) -> u64 {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => EIGHT_BYTES,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => FOUR_BYTES,
            Self::String | Self::Bytes | Self::Message(_) => DELIMITED,
            _ => VARINT,
        }
    }
}

impl Message {
    fn place_of(&self, number: u64) -> Option<usize> {
        let found = self.by_number.binary_search_by_key(&number, |it| it.0.into());
        found.ok().map(|index| self.by_number[index].1 as usize)
    }
}

impl Messages {
    /// The key and the value of a field that is a map.
    fn entry(&self, field: &Member) -> Option<(&Member, &Member)> {
        match (field.count, field.of) {
            (Count::Map, Of::Message(id)) => match &self.list[id].fields[..] {
                [key, value] => Some((key, value)),
                _ => None,
            },
            _ => None,
        }
    }
}
