//! Whether one Avro schema may follow another.
//!
//! Each must resolve the other's values by Avro's rules, which leaves no promotion. And as a value
//! does not say which version wrote it, nothing may change its meaning and keep its bytes.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::{Form, Member, Names, Type, Types};
use crate::misfit::{Fit, Misfit, misfit};

const MISREAD: &str = "so the values of producers on the earlier version would be misread";
/// Types that are named can chain deeper than their text nests.
const DEPTH: usize = 1000;

impl Types {
    pub fn check_follows(&self, earlier: &Self) -> Fit {
        let mut comparison = Comparison { new: self, old: earlier, seen: HashSet::new(), depth: 0 };
        comparison.types(self.root, earlier.root)
    }

    /// A text that two schemas share if they read bytes alike. The root is left open, so that
    /// of a record with more fields at its end starts with that of the one without.
    pub(super) fn layout_text(&self) -> String {
        let (mut text, mut seen) = (String::new(), HashMap::new());
        self.put_layout(self.root, &mut text, &mut seen);
        // Within itself, a root with more fields does not end where the other does.
        if !text.contains("@0;") {
            text.pop();
        }
        text
    }

    /// A type's text is where it is first used, so this goes no deeper than the schema's text.
    fn put_layout(&self, id: usize, out: &mut String, seen: &mut HashMap<usize, usize>) {
        if let Some(number) = seen.get(&id) {
            _ = write!(out, "@{number};");
            return;
        }
        seen.insert(id, seen.len());
        _ = write!(out, "{}(", self.list[id].describe());
        match self.form(id) {
            Form::Array(of) | Form::Map(of) => self.put_layout(*of, out, seen),
            Form::Union(branches) => branches.iter().for_each(|&id| self.put_layout(id, out, seen)),
            Form::Enum { symbols, .. } => out.push_str(&symbols.list.join(",")),
            Form::Record { names, fields } => {
                for (name, field) in names.list.iter().zip(fields) {
                    _ = write!(out, "{name}:");
                    self.put_layout(field.of, out, seen);
                }
            }
            _ => {}
        }
        out.push(')');
    }

    /// The type of `id`, with those that are directly in it.
    fn describe(&self, id: usize) -> String {
        match self.form(id) {
            Form::Union(branches) => {
                branches.iter().map(|&id| self.list[id].describe()).collect::<Vec<_>>().join(" or ")
            }
            _ => self.list[id].describe(),
        }
    }
}

impl Type {
    /// Avro matches named types without their namespaces.
    fn describe(&self) -> String {
        let name = self.label.rsplit('.').next().unwrap_or_default();
        match (&self.form, &self.logical) {
            (Form::Decimal { size, precision, scale }, _) => {
                let size = size.map_or(String::new(), |size| format!(" of {size} bytes"));
                format!("decimal({precision},{scale}){size}")
            }
            (Form::Bytes(Some(size)), _) => format!("{name} of {size} bytes"),
            (Form::Enum { .. }, _) => format!("enum {name}"),
            (Form::Record { .. }, _) => format!("record {name}"),
            (_, Some(logical)) => format!("{name} as {logical}"),
            (_, None) => name.into(),
        }
    }
}

struct Comparison<'a> {
    new: &'a Types,
    old: &'a Types,
    seen: HashSet<(usize, usize)>,
    depth: usize,
}

impl Comparison<'_> {
    fn types(&mut self, new: usize, old: usize) -> Fit {
        if !self.seen.insert((new, old)) {
            return Ok(());
        }
        if self.depth > DEPTH || self.seen.len() > 1_000_000 {
            return misfit("is too intricate to be compared with the earlier version");
        }
        let (now, before) = (self.new.describe(new), self.old.describe(old));
        self.depth += 1;
        match (self.new.form(new), self.old.form(old)) {
            _ if now != before => misfit(format_args!("changes its type from {before} to {now}")),
            (Form::Array(new), Form::Array(old)) | (Form::Map(new), Form::Map(old)) => {
                self.types(*new, *old).map_err(|it| it.at(""))
            }
            (Form::Union(new), Form::Union(old)) => {
                new.iter().zip(old).try_for_each(|(&new, &old)| self.types(new, old))
            }
            (Form::Union(_), _) | (_, Form::Union(_)) => misfit("gains or loses its union"),
            (
                &Form::Enum { symbols: ref new, has_default: new_has_default },
                &Form::Enum { symbols: ref old, has_default: old_has_default },
            ) => symbols((&new.list, new_has_default), (&old.list, old_has_default)),
            (Form::Record { names, fields }, Form::Record { names: old_names, fields: old }) => {
                self.fields((names, fields), (old_names, old))
            }
            _ => Ok(()),
        }?;
        self.depth -= 1;
        Ok(())
    }

    fn fields(&mut self, new: (&Names, &[Member]), old: (&Names, &[Member])) -> Fit {
        let mut last = 0;
        for (place, (name, field)) in old.0.list.iter().zip(old.1).enumerate() {
            match new.0.places.get(name) {
                Some(&place) if place < last => misfit(format_args!("is moved, {MISREAD}")),
                Some(&place) => {
                    last = place;
                    self.types(new.1[place].of, field.of)
                }
                None if field.default.is_none() => {
                    misfit("is removed, and old readers need it, as it has no default")
                }
                None => match new.0.list.get(place).filter(|&it| !old.0.places.contains_key(it)) {
                    Some(heir)
                        if new.1.len() == old.1.len()
                            && self.new.describe(new.1[place].of)
                                == self.old.describe(field.of) =>
                    {
                        misfit(format_args!("is replaced by {heir:?} of the same type, {MISREAD}"))
                    }
                    _ => Ok(()),
                },
            }
            .map_err(|it| it.under(name))?;
        }
        let mut added = new.0.list.iter().zip(new.1).filter(|it| !old.0.places.contains_key(it.0));
        added.find(|it| it.1.default.is_none()).map_or(Ok(()), |(name, _)| {
            Err(Misfit::new("is new and has no default, but old records lack it").under(name))
        })
    }
}

/// Each comes with whether it has a default.
fn symbols(new: (&[String], bool), old: (&[String], bool)) -> Fit {
    if let Some((now, before)) = new.0.iter().zip(old.0).find(|(now, before)| now != before) {
        return misfit(format_args!("has the symbol {now} where {before} was, {MISREAD}"));
    }
    match (new.0.get(old.0.len()), old.0.get(new.0.len())) {
        (Some(added), _) if !old.1 => misfit(format_args!(
            "gains the symbol {added}, which old readers do not know and have no default for"
        )),
        (_, Some(lost)) if !new.1 => {
            misfit(format_args!("loses the symbol {lost}, which old records may have"))
        }
        _ => Ok(()),
    }
}
