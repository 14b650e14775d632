//! Checks an Avro value, and may write its JSON.

use std::collections::HashSet;

use super::{Form, Types};
use crate::misfit::{Fit, misfit};
use crate::number::has_precision;
use crate::printer::Printer;
use crate::varint::{Input, narrow, unzigzag, utf8};

impl Types {
    pub fn decode(&self, value: &[u8], json: Option<&mut Vec<u8>>) -> Fit {
        let out = Printer::new(json, value.len());
        let mut decoder = Decoder { types: self, input: Input(value), out };
        decoder.value(self.root)?;
        match decoder.input.0.len() {
            0 => Ok(()),
            left => misfit(format_args!("has {left} bytes after its end")),
        }
    }
}

struct Decoder<'a> {
    types: &'a Types,
    input: Input<'a>,
    out: Printer<'a>,
}

impl<'a> Decoder<'a> {
    #[inline]
    fn long(&mut self) -> Fit<i64> {
        self.input.varint().map(unzigzag)
    }

    fn bytes(&mut self, size: Option<usize>) -> Fit<&'a [u8]> {
        match size.map_or_else(|| self.long(), |size| Ok(size as i64))? {
            len @ 0.. => self.input.take(len as u64),
            _ => misfit("has a length below zero"),
        }
    }

    fn one_of<T>(&mut self, list: &'a [T], what: &str) -> Fit<&'a T> {
        let index = self.long()?;
        let found = usize::try_from(index).ok().and_then(|index| list.get(index));
        found.map_or_else(|| misfit(format_args!("has no {what} with the index {index}")), Ok)
    }

    fn value(&mut self, id: usize) -> Fit {
        self.out.step()?;
        match self.types.form(id) {
            Form::Record { names, fields } => {
                self.out.open(b'{')?;
                for (name, field) in names.list.iter().zip(fields) {
                    self.out.name(name);
                    self.value(field.of).map_err(|it| it.under(name))?;
                }
                self.out.close(b'}');
            }
            &Form::Array(of) => {
                self.out.open(b'[')?;
                self.blocks(|this, index| this.value(of).map_err(|it| it.at(index)))?;
                self.out.close(b']');
            }
            &Form::Map(of) => self.map(of)?,
            Form::Union(branches) => {
                let branch = *self.one_of(branches, "branch")?;
                if self.types.is_nullable(branch) || self.types.sole_branch(branches).is_some() {
                    return self.value(branch);
                }
                self.out.open(b'{')?;
                self.out.name(&self.types.list[branch].label);
                self.value(branch)?;
                self.out.close(b'}');
            }
            form => self.scalar(form)?,
        }
        Ok(())
    }

    fn scalar(&mut self, form: &'a Form) -> Fit {
        match *form {
            Form::Boolean => match self.input.array()? {
                [0] => self.out.word("false"),
                [1] => self.out.word("true"),
                [other] => return misfit(format_args!("is the byte {other}, not a boolean")),
            },
            Form::Int => self.long().and_then(narrow::<i32>).map(|it| self.out.whole(it))?,
            Form::Long => self.long().map(|it| self.out.whole(it))?,
            Form::Float => self.out.float(f32::from_le_bytes(self.input.array()?)),
            Form::Double => self.out.double(f64::from_le_bytes(self.input.array()?)),
            Form::String => self.bytes(None).and_then(utf8).map(|it| self.out.text(it))?,
            Form::Bytes(size) => self.bytes(size).map(|it| self.out.bytes(it))?,
            Form::Date => self.long().and_then(narrow).map(|it| self.out.date(it))?,
            Form::Instant(unit) => self.long().map(|it| self.out.instant(it.into(), unit))?,
            Form::Decimal { size, precision, scale } => match digits(self.bytes(size)?) {
                Some(digits) if has_precision(digits, precision) => self.out.decimal(digits, scale),
                _ => return misfit(format_args!("has more than {precision} digits")),
            },
            Form::Enum { ref symbols, .. } => {
                self.one_of(&symbols.list, "symbol").map(|it| self.out.text(it))?;
            }
            _ => self.out.word("null"),
        }
        Ok(())
    }

    fn map(&mut self, of: usize) -> Fit {
        let mut seen = HashSet::new();
        self.out.open(b'{')?;
        self.blocks(|this, _| {
            let name = utf8(this.bytes(None)?)?;
            this.out.name(name);
            let value = if seen.insert(name) { this.value(of) } else { misfit("is given twice") };
            value.map_err(|it| it.under(name))
        })?;
        self.out.close(b'}');
        Ok(())
    }

    fn blocks(&mut self, mut each: impl FnMut(&mut Self, u64) -> Fit) -> Fit {
        let mut index = 0;
        loop {
            let count = self.long()?;
            let size = if count < 0 { Some(self.long()?) } else { None };
            let before = self.input.0.len();
            for _ in 0..count.unsigned_abs() {
                each(self, index)?;
                index += 1;
            }
            // Other readers skip by it.
            if size.is_some_and(|size| size != (before - self.input.0.len()) as i64) {
                return misfit("has a block that misstates its size");
            }
            if count == 0 {
                return Ok(());
            }
        }
    }
}

/// Two's complement, highest byte first.
fn digits(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
    bytes.iter().try_fold(sign, |sum, &byte| sum.checked_mul(256)?.checked_add(byte.into()))
}
