//! Whether one Protobuf message may follow another.
//!
//! A field keeps its number and its type for the readers of bytes, and its name for the readers
//! of JSON and of tables.

use std::collections::HashSet;

use super::{Count, Enum, Member, Message, Messages, Of, Style};
use crate::misfit::{Fit, Misfit, misfit};

const DEPTH: usize = 1000;

impl Messages {
    pub fn check_follows(&self, earlier: &Self) -> Fit {
        let mut comparison = Comparison { new: self, old: earlier, seen: HashSet::new(), depth: 0 };
        comparison.messages(0, 0)
    }

    fn describe(&self, field: &Member) -> String {
        let of = match field.of {
            Of::Enum(_) => "enum".into(),
            Of::Message(id) if self.list[id].style == Style::Object => "message".into(),
            Of::Message(id) => self.list[id].name.clone(),
            scalar => format!("{scalar:?}").to_lowercase(),
        };
        match field.count {
            Count::Implicit | Count::Optional => of,
            Count::Required => format!("required {of}"),
            Count::Repeated { .. } => format!("repeated {of}"),
            Count::Map => "map".into(),
        }
    }
}

struct Comparison<'a> {
    new: &'a Messages,
    old: &'a Messages,
    seen: HashSet<(bool, usize, usize)>,
    depth: usize,
}

impl Comparison<'_> {
    fn messages(&mut self, new: usize, old: usize) -> Fit {
        if !self.seen.insert((true, new, old)) {
            return Ok(());
        }
        if self.depth > DEPTH || self.seen.len() > 100_000 {
            return misfit("is too intricate to be compared with the earlier version");
        }
        let (new, old) = (&self.new.list[new], &self.old.list[old]);
        self.depth += 1;
        for field in &old.fields {
            self.field(new, field).map_err(|it| it.under(&field.name))?;
        }
        self.depth -= 1;
        let mut required = new.required.iter().map(|&place| &new.fields[place]);
        required.find(|it| old.place_of(it.number.into()).is_none()).map_or(Ok(()), |field| {
            Err(Misfit::new("is new and required, but old records lack it").under(&field.name))
        })
    }

    fn field(&mut self, message: &Message, old: &Member) -> Fit {
        let namesake = message.by_name.get(&old.name).map(|&place| &message.fields[place]);
        if let Some(moved) = namesake.filter(|it| it.name == old.name && it.number != old.number) {
            return misfit(format_args!(
                "changes its number from {} to {}",
                old.number, moved.number
            ));
        }
        let Some(new) = message.place_of(old.number.into()).map(|it| &message.fields[it]) else {
            let is_needed = old.count == Count::Required;
            return if is_needed { misfit("is removed, and old readers need it") } else { Ok(()) };
        };
        let (now, before) = (self.new.describe(new), self.old.describe(old));
        match (new.of, old.of) {
            _ if new.name != old.name => misfit(format_args!(
                "gives its number {} to {:?}, and readers know it by its name",
                old.number, new.name
            )),
            _ if now != before => misfit(format_args!("changes its type from {before} to {now}")),
            _ if new.oneof != old.oneof => {
                misfit("moves into or out of a oneof, so readers may lose it")
            }
            (Of::Message(new), Of::Message(old)) => self.messages(new, old),
            (Of::Enum(new), Of::Enum(old)) if self.seen.insert((false, new, old)) => {
                symbols(&self.new.enums[new], &self.old.enums[old])
            }
            _ => Ok(()),
        }
    }
}

fn symbols(new: &Enum, old: &Enum) -> Fit {
    let lacking = |from: &Enum, to: &Enum| {
        let lacking = from.names.iter().filter(|(number, name)| to.names.get(number) != Some(name));
        lacking.min().map(|(number, name)| format!("{name} = {number}"))
    };
    match (lacking(old, new), lacking(new, old)) {
        (Some(lost), _) => {
            misfit(format_args!("loses the value {lost}, which old records may have"))
        }
        (_, Some(added)) if !old.is_open => {
            misfit(format_args!("gains the value {added}, which old readers would drop"))
        }
        _ if new.first != old.first => misfit("changes the value that it has when it is left out"),
        _ => Ok(()),
    }
}
