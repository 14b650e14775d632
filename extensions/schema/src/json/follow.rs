//! Whether one JSON Schema may follow another.
//!
//! Old records must fit the new one. Old readers rely on a field's presence, its type and its
//! listed values, and pass over fields that they do not know. So limits may only be loosened, and
//! optional fields may come and go. What cannot be shown to be harmless is refused.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Rules;
use super::graph::Graph;
use super::keywords::{Slot, types};
use super::view::View;
use crate::misfit::{Fit, brief, misfit};
use crate::number::Exact;
use crate::text::Buffers;

const STEPS: usize = 2_000_000;
const DEPTH: usize = 1000;

const LOWER: [&str; 5] = ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
const UPPER: [&str; 5] = ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];
/// Keywords that may be dropped, but neither added nor changed.
const DEMANDS: [&str; 8] = [
    "pattern",
    "format",
    "uniqueItems",
    "dependentRequired",
    "minContains",
    "maxContains",
    "contentEncoding",
    "contentMediaType",
];
const OLD_RECORDS: &str = "which old records may not fit";

impl Rules {
    pub fn check_follows(&self, earlier: &Self) -> Fit {
        let (new, old) = (&self.graph, &earlier.graph);
        let (seen, patterns) = Default::default();
        Comparison { new, old, seen, patterns, steps: 0, depth: 0 }.rules(&[0], &[0], false)
    }
}

struct Comparison<'a> {
    new: &'a Graph,
    old: &'a Graph,
    seen: HashSet<(Vec<usize>, Vec<usize>, bool)>,
    /// Those of `patternProperties`, each as a schema for names.
    patterns: HashMap<String, Option<Rules>>,
    steps: usize,
    depth: usize,
}

impl Comparison<'_> {
    /// Within a condition, to loosen is also to tighten, so there they must be `alike`.
    fn rules(&mut self, new: &[usize], old: &[usize], alike: bool) -> Fit {
        if !self.seen.insert((new.into(), old.into(), alike)) {
            return Ok(());
        }
        let (new, old) = (View::new(self.new, new), View::new(self.old, old));
        self.steps += new.size() + old.size();
        if self.steps > STEPS || self.depth > DEPTH {
            return misfit("is too intricate to be compared with the earlier version");
        }
        compare_facts(&new, &old)?;
        if alike && compare_facts(&old, &new).is_err() {
            return misfit(format_args!("changes within a condition, {OLD_RECORDS}"));
        }
        self.depth += 1;
        self.properties(&new, &old, alike)?;
        self.other_subschemas(&new, &old, alike)?;
        self.depth -= 1;
        Ok(())
    }

    fn properties(&mut self, new: &View<'_>, old: &View<'_>, alike: bool) -> Fit {
        let (now, before) = (new.required(), old.required());
        let mut fields: HashMap<_, _> = new.properties().into_iter().collect();
        if let Some(name) = now.difference(&before).next() {
            let reason = "becomes required, and old records may lack it";
            return misfit(reason).map_err(|it| it.under(name));
        }
        if let Some(name) = before.difference(&now).next() {
            let change = if fields.contains_key(name) { "becomes optional" } else { "is removed" };
            return misfit(format_args!("{change}, and old readers need it"))
                .map_err(|it| it.under(name));
        }
        let rest = |view: &View<'_>| {
            [view.under("additionalProperties"), view.under("unevaluatedProperties")].concat()
        };
        for (name, ids) in old.properties() {
            match (fields.remove(name), rest(new)) {
                (Some(now), _) => self.rules(&now, &ids, alike),
                (None, _) if before.contains(name) => misfit("is removed, and old readers need it"),
                (None, rest) if View::new(self.new, &rest).types == types::ALL && !alike => Ok(()),
                (None, _) => {
                    misfit("is removed and no longer allowed, but old records may have it")
                }
            }
            .map_err(|it| it.under(name))?;
        }
        // Under a name that is new, old records may have held what its patterns allowed, or else
        // what was allowed for any name.
        let rest = rest(old);
        let is_typed = |ids: &[usize]| {
            let allowed = ids.iter().fold(types::ALL, |set, &id| set & old.graph.rules[id].types);
            ![0, types::ALL].contains(&allowed)
        };
        let [new_patterns, old_patterns] = [new, old].map(View::patterns);
        for (name, mut ids) in fields.into_iter().collect::<BTreeMap<_, _>>() {
            let matched = self.matching(&old_patterns, name);
            let before = if matched.is_empty() { &rest } else { &matched };
            if is_typed(before) || alike || self.steps > STEPS {
                ids.extend(self.matching(&new_patterns, name));
                self.rules(&ids, before, alike).map_err(|it| it.under(name))?;
            }
        }
        Ok(())
    }

    /// The rules of those `patterns` that match `name`.
    fn matching(&mut self, patterns: &[(&str, usize)], name: &str) -> Vec<usize> {
        let mut buffers = Buffers::default();
        self.steps += patterns.len() * (1 + name.len());
        let matches = |&(pattern, id): &(&str, usize)| {
            let compile = || super::compile(&serde_json::json!({ "pattern": pattern }).to_string());
            let rules = self.patterns.entry(pattern.into()).or_insert_with(|| compile().ok());
            rules.as_ref().is_none_or(|it| it.check(&buffers.string(name)).is_ok()).then_some(id)
        };
        patterns.iter().filter_map(matches).collect()
    }

    /// Whether a value may fit two alternatives of the `oneOf` of `view`, and so not fit at all.
    fn may_overlap(&mut self, view: &View<'_>) -> bool {
        let ids = view.under("oneOf");
        let mut pairs =
            ids.iter().enumerate().flat_map(|(at, a)| ids[..at].iter().map(move |b| [a, b]));
        pairs.any(|pair| {
            let [a, b] = pair.map(|&id| View::new(view.graph, &[id]));
            self.steps += a.size() + b.size();
            self.steps > STEPS || !a.excludes(&b, view, &mut self.steps)
        })
    }

    fn other_subschemas(&mut self, new: &View<'_>, old: &View<'_>, alike: bool) -> Fit {
        let mut pairs = BTreeMap::<_, [Vec<usize>; 2]>::new();
        for (side, view) in [new, old].into_iter().enumerate() {
            for edge in view.edges.iter().filter(|edge| edge.keyword != "properties") {
                pairs.entry((edge.keyword, &edge.slot)).or_default()[side].push(edge.to);
            }
        }
        let may_overlap = self.may_overlap(new);
        for ((keyword, slot), [now, before]) in pairs {
            let is_rest = matches!(keyword, "additionalProperties" | "unevaluatedProperties");
            let was_closed = View::new(self.old, &before).types == 0;
            match (keyword, slot) {
                _ if is_rest && was_closed && !alike => Ok(()),
                _ if is_rest && !was_closed && View::new(self.new, &now).types == 0 => {
                    misfit("no longer allows other fields, which old records may have")
                }
                ("items", _) => self.rules(&now, &before, alike).map_err(|it| it.at("")),
                _ if is_rest => self.rules(&now, &before, alike).map_err(|it| it.under("*")),
                ("anyOf" | "oneOf", _) if before.is_empty() => misfit(format_args!(
                    "gains an alternative in {keyword}, which old readers do not know"
                )),
                _ if before.is_empty() => misfit(format_args!("gains {keyword}, {OLD_RECORDS}")),
                _ if now.len() != before.len() => misfit(format_args!(
                    "changes its {keyword}, which old records or old readers may rely on"
                )),
                (_, slot) => {
                    let alike = alike || matches!(keyword, "not" | "if" | "contains");
                    let alike = alike || keyword == "oneOf" && may_overlap;
                    let each = |(&now, &before)| self.rules(&[now], &[before], alike);
                    now.iter().zip(&before).try_for_each(each).map_err(|it| match (keyword, slot) {
                        ("prefixItems", Slot::Index(index)) => it.at(index),
                        ("patternProperties", Slot::Name(pattern)) => it.under(pattern),
                        _ => it,
                    })
                }
            }?;
        }
        Ok(())
    }
}

fn compare_facts(new: &View<'_>, old: &View<'_>) -> Fit {
    if new.types != old.types {
        let [before, now] = [old.types, new.types].map(types::describe);
        return misfit(format_args!("changes its type from {before} to {now}"));
    }
    match (new.symbols(), old.symbols()) {
        (Some(now), Some(before)) => {
            if let Some(lost) = before.difference(&now).next() {
                return misfit(format_args!(
                    "loses the value {}, which old records may have",
                    brief(lost)
                ));
            }
            if let Some(new) = now.difference(&before).next() {
                return misfit(format_args!(
                    "gains the value {}, which old readers do not know",
                    brief(new)
                ));
            }
        }
        (Some(_), None) => return misfit(format_args!("gains a list of values, {OLD_RECORDS}")),
        (None, Some(_)) => return misfit("loses its list of values, which old readers rely on"),
        (None, None) => {}
    }
    let is_raised = |it| new.numbers(it).max() > old.numbers(it).max().max(implied(old, it));
    let is_lowered = |it| {
        let before = old.numbers(it).chain(implied(old, it)).min();
        new.numbers(it).min().is_some_and(|now| before.is_none_or(|before| now < before))
    };
    let divides = |step: Exact<'_>| {
        step.as_step()
            .is_some_and(|step| old.numbers("multipleOf").any(|it| it.is_multiple_of(step)))
    };
    let demands = |view: &View<'_>, keyword| -> BTreeSet<_> {
        view.facts(keyword).filter(|&it| it != false).map(ToString::to_string).collect()
    };
    let tightened = (LOWER.into_iter().find(|&it| is_raised(it)))
        .or_else(|| UPPER.into_iter().find(|&it| is_lowered(it)))
        .or_else(|| (!new.numbers("multipleOf").all(divides)).then_some("multipleOf"))
        .or_else(|| DEMANDS.into_iter().find(|it| !demands(new, it).is_subset(&demands(old, it))));
    tightened.map_or(Ok(()), |it| misfit(format_args!("gets a stricter {it}, {OLD_RECORDS}")))
}

/// The limit for `keyword` that follows from the other keywords of `view`.
fn implied(view: &View<'_>, keyword: &str) -> Option<Exact<'static>> {
    match keyword {
        "minimum" => view.numbers("exclusiveMinimum").max(),
        "maximum" => view.numbers("exclusiveMaximum").min(),
        _ if keyword.starts_with("min") => Exact::parse("0"),
        _ => None,
    }
}
