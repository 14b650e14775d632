//! One test, and what it makes of a field.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::decimal::Decimal;
use crate::json;

/// A field, an operator and a value.
#[derive(Debug)]
pub(super) struct Test {
    /// The way to the field. It is never empty.
    pub(super) path: Vec<Step>,
    pub(super) operator: Operator,
    pub(super) operand: Operand,
}

/// One level of a path.
#[derive(Debug)]
pub(super) struct Step {
    /// What it means in an object.
    pub(super) name: String,
    /// What it means in an array.
    pub(super) index: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// What a field is compared with.
#[derive(Debug)]
pub(super) enum Operand {
    Null,
    /// A number without quotes.
    Number(String),
    Text(String),
}

impl Test {
    /// `field` is the JSON text of the field's value, and empty if there is no such field.
    pub(super) fn holds(&self, field: &[u8]) -> bool {
        let is_null = matches!(field, b"" | b"null");
        match &self.operand {
            Operand::Null => is_null == (self.operator == Operator::Equal),
            _ if is_null => false,
            Operand::Number(text) | Operand::Text(text) => {
                self.operator.allows(self.order(field, text.as_bytes()))
            }
        }
    }

    /// `None` if the two are of different kinds.
    fn order(&self, field: &[u8], operand: &[u8]) -> Option<Ordering> {
        let (text, is_number) = match field.first()? {
            b'{' | b'[' => return None,
            b'"' => (json::unquote(field)?, false),
            first => (Cow::Borrowed(field), !matches!(first, b't' | b'f')),
        };
        let as_numbers = || Some(Decimal::parse(&text)?.compare(Decimal::parse(operand)?));
        let as_text = || (*text).cmp(operand);
        if matches!(self.operand, Operand::Number(_)) || (is_number && self.operator.orders()) {
            as_numbers()
        } else if self.operator.orders() {
            as_numbers().or_else(|| Some(as_text()))
        } else {
            // The id "007" is not the id "7", nor the id 7.
            Some(as_text())
        }
    }
}

impl Operator {
    /// Whether it asks for more than sameness.
    pub(super) fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }

    fn allows(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }
}
