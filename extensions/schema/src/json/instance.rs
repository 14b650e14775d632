//! Shows a [`Document`] to the validator, and makes it pay for each look.
//!
//! The validator cannot be stopped. So once its steps are spent, or its stack is deep, all
//! containers and strings look empty to it. It then soon ends, and its verdict is thrown away.

use std::borrow::Cow;
use std::collections::HashSet;

use jsonschema::JsonType;
use jsonschema::json::{self, Json, JsonNumber, NodeIdentity};
use serde_json::{Number, Value};

use crate::limits;
use crate::number::Exact;
use crate::text::{Buffers, Document, Node, Parts, Sort};

/// Well below the 2 MiB that a thread has.
const STACK_BYTES: usize = 768 << 10;
/// The faults that may be gathered to explain a refusal.
const FAULTS: usize = 2000;

/// Gives the validator its steps.
#[inline]
pub fn begin(document: &Document<'_>) {
    document.steps.set(limits::steps(document.root().raw().len()));
    document.stack.set(stack_position());
}

#[inline(always)]
fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Returns whether any steps are left.
#[inline]
fn spend(document: &Document<'_>, steps: usize) -> bool {
    document.steps.update(|left| left.saturating_sub(steps));
    document.steps.get() > 0
}

/// Pays for going into a container.
#[inline]
fn descend(document: &Document<'_>, steps: usize) -> bool {
    let is_deep = document.stack.get().abs_diff(stack_position()) > STACK_BYTES;
    spend(document, if is_deep { usize::MAX } else { steps })
}

#[inline]
fn is(node: &Node<'_>, sort: Sort) -> bool {
    spend(node.document, 1);
    node.sort() == sort
}

/// Our representation of JSON.
pub struct Text;

impl Json for Text {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = Buffers;

    // A lookup is itself a pass over the members.
    const KEYS_PER_LOOKUP: usize = 1 << 16;
    const MEMBERS_PER_PROPERTY: usize = 1 << 16;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(buffers: &mut Buffers, text: &str, f: impl FnOnce(Node<'_>) -> T) -> T {
        f(buffers.string(text).root())
    }
}

impl<'a> json::Node<'a, Text> for Node<'a> {
    type Object = Container<'a>;
    type Array = Container<'a>;
    type Number = Literal<'a>;

    #[inline]
    fn as_object(&self) -> Option<Container<'a>> {
        is(self, Sort::Object).then_some(Container(*self))
    }

    #[inline]
    fn as_array(&self) -> Option<Container<'a>> {
        is(self, Sort::Array).then_some(Container(*self))
    }

    #[inline]
    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.string()?;
        Some(if spend(self.document, 1 + text.len() / 2) { text } else { "" }.into())
    }

    #[inline]
    fn as_number(&self) -> Option<Literal<'a>> {
        let text = is(self, Sort::Number).then(|| self.raw())?;
        Some(Literal(if spend(self.document, text.len() / 2) { text } else { "0" }))
    }

    #[inline]
    fn as_boolean(&self) -> Option<bool> {
        is(self, Sort::Boolean).then(|| self.raw() == "true")
    }

    #[inline]
    fn is_null(&self) -> bool {
        is(self, Sort::Null)
    }

    #[inline]
    fn is_number(&self) -> bool {
        is(self, Sort::Number)
    }

    #[inline]
    fn json_type(&self) -> JsonType {
        spend(self.document, 1);
        match self.sort() {
            Sort::Null => JsonType::Null,
            Sort::Boolean => JsonType::Boolean,
            Sort::Number => JsonType::Number,
            Sort::String => JsonType::String,
            Sort::Array => JsonType::Array,
            Sort::Object => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            _ if !spend(self.document, 1) => false,
            Value::Null => self.sort() == Sort::Null,
            Value::Bool(expected) => self.as_boolean() == Some(*expected),
            Value::String(expected) => self.string() == Some(expected),
            Value::Number(expected) => {
                self.as_number().is_some_and(|it| it.exact() == Exact::parse(&expected.to_string()))
            }
            Value::Array(expected) => {
                (self.sort(), self.count()) == (Sort::Array, expected.len())
                    && self.parts().zip(expected).all(|(node, value)| node.equals_value(value))
            }
            Value::Object(expected) => {
                (self.sort(), self.count()) == (Sort::Object, expected.len())
                    && self.members().all(|(name, node)| {
                        expected.get(name).is_some_and(|value| node.equals_value(value))
                    })
            }
        }
    }

    /// Only errors ask for this, so it gives what a message would show.
    fn to_value(&self) -> Cow<'a, Value> {
        spend(self.document, limits::steps(self.document.root().raw().len()) / FAULTS);
        Cow::Owned(self.shown().into())
    }

    #[inline]
    fn identity(&self) -> Option<NodeIdentity> {
        let document = std::ptr::from_ref(self.document).addr();
        Some(NodeIdentity::tagged(document, self.index as u32))
    }
}

/// An object or an array.
pub struct Container<'a>(Node<'a>);
/// An array's elements, while steps are left.
pub struct Elements<'a>(Parts<'a>);
/// An object's members, while steps are left.
pub struct Members<'a>(Parts<'a>);

impl<'a> json::Object<'a, Text> for Container<'a> {
    type Node = Node<'a>;
    type MemberName = &'a str;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.0.count()
    }

    #[inline]
    fn get(&self, name: &String) -> Option<Node<'a>> {
        descend(self.0.document, 1 + self.0.count() / 4).then(|| self.0.get(name))?
    }

    #[inline]
    fn members(&self) -> Members<'a> {
        descend(self.0.document, 1);
        Members(self.0.parts())
    }
}

impl<'a> json::Array<'a, Text> for Container<'a> {
    type Node = Node<'a>;
    type ElementsIter = Elements<'a>;

    /// The validator sizes its own lists by it.
    fn len(&self) -> usize {
        spend(self.0.document, self.0.count() / 16);
        self.0.count()
    }

    #[inline]
    fn elements(&self) -> Elements<'a> {
        descend(self.0.document, 1);
        Elements(self.0.parts())
    }

    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        spend(self.0.document, 2 * self.0.raw().len())
            && self.0.parts().all(|node| {
                let mut identity = String::new();
                node.put_identity(&mut identity);
                seen.insert(identity)
            })
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        spend(self.0.document(), 1).then(|| self.0.next())?
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a str, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.member().filter(|(name, node)| spend(node.document, 1 + name.len() / 2))
    }
}

/// A number's text.
pub struct Literal<'a>(&'a str);

impl<'a> Literal<'a> {
    #[inline]
    pub fn exact(&self) -> Option<Exact<'a>> {
        Exact::parse(self.0)
    }
}

impl JsonNumber for Literal<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.exact()?.whole()
    }

    fn as_i64(&self) -> Option<i64> {
        self.exact()?.whole()
    }

    /// Only `const` and `enum` ask, and a number must not become equal to theirs by rounding.
    fn as_f64(&self) -> Option<f64> {
        let is_same = |near: &f64| Exact::parse(&format!("{near:e}")) == self.exact();
        Some(self.0.parse().ok().filter(is_same).unwrap_or(f64::MAX))
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.into()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        let whole = self.as_i64().map(Number::from).or_else(|| self.as_u64().map(Number::from));
        Cow::Owned(whole.or_else(|| Number::from_f64(self.as_f64()?)).unwrap_or_else(|| 0.into()))
    }

    #[inline]
    fn is_integer(&self) -> bool {
        self.is_written_as_integer() || self.exact().is_some_and(|number| number.scale() == 0)
    }

    #[inline]
    fn is_written_as_integer(&self) -> bool {
        !self.0.bytes().fold(false, |any, byte| any | (byte == b'.') | (byte > b'9'))
    }
}
