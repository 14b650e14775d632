//! A JSON Schema's subschemas, numbered, with references resolved.
//!
//! The subschemas that apply to one part of a value form no cycle, and are few.

use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::{Draft, ReferencingError, Registry};
use serde_json::{Map, Value};
use strandlog_model::{Error, Result};

use super::keywords::{self, Parts, Slot, applies_in_place, types};
use super::numbers::Literals;
use crate::limits;
use crate::misfit::cut;
use crate::text::Node;

/// What the validator calls a schema that has no `$id`.
const BASE: &str = "json-schema:///";

/// The root is the first rule.
pub struct Graph {
    pub rules: Vec<Rule>,
    pub literals: Arc<Literals>,
}

/// One subschema.
#[derive(Default)]
pub struct Rule {
    pub facts: Map<String, Value>,
    /// In the order of the text.
    pub edges: Vec<Edge>,
    /// The [`types`] that it allows.
    pub types: u8,
}

pub struct Edge {
    pub keyword: &'static str,
    pub slot: Slot,
    pub to: usize,
}

impl Graph {
    /// `tree` and `text` are the same schema. Only the latter knows the order of names.
    pub fn new(
        tree: &Value,
        text: Node<'_>,
        draft: Draft,
        literals: Arc<Literals>,
    ) -> Result<Self> {
        let mut places = HashMap::new();
        note_places(tree, text, &mut places);
        let place = |value: &Value| places.get(&std::ptr::from_ref(value)).copied();
        let root = draft.create_resource_ref(tree);
        let registry = Registry::new().draft(draft).add(BASE, root).and_then(|it| it.prepare());
        let registry = registry.map_err(unresolved)?;
        let resolver = registry.resolver(jsonschema::uri::from_str(BASE).map_err(unresolved)?);
        let mut found = vec![(tree, resolver.in_subresource(root).map_err(unresolved)?, draft)];
        let (mut numbers, mut rules) = (HashMap::from([(place(tree), 0)]), Vec::new());
        while let Some((value, resolver, draft)) = found.get(rules.len()).cloned() {
            let Parts { facts, mut children } =
                value.as_object().map(|it| keywords::split(it, draft)).unwrap_or_default();
            children.sort_by_key(|child| place(child.2));
            let mut targets = Vec::new();
            if let Some(keyword) =
                ["$dynamicRef", "$recursiveRef"].iter().find(|it| value[it].is_string())
            {
                return Err(Error::bad_input(format!("{keyword} is not supported; use $ref")));
            }
            if let Some(reference) = value["$ref"].as_str() {
                let target = resolver.lookup(reference).map_err(unresolved)?.into_inner();
                place(target.0).ok_or_else(|| outside(reference))?;
                targets.push(("$ref", Slot::Only, target));
            }
            for (keyword, slot, child) in children {
                let draft =
                    Some(draft.detect(child)).filter(|&it| it != Draft::Unknown).unwrap_or(draft);
                let inner = resolver.in_subresource(draft.create_resource_ref(child));
                targets.push((keyword, slot, (child, inner.map_err(unresolved)?, draft)));
            }
            let edges = targets.into_iter().map(|(keyword, slot, target)| {
                let to = *numbers.entry(place(target.0)).or_insert_with(|| {
                    found.push(target);
                    found.len() - 1
                });
                Edge { keyword, slot, to }
            });
            let types = if value == false { 0 } else { types::allowed(&facts) };
            rules.push(Rule { facts, edges: edges.collect(), types });
            at_most(found.len(), limits::SUBSCHEMAS, "subschemas")?;
        }
        let patterns = |rule: &Rule| {
            rule.under("patternProperties").count()
                + usize::from(rule.facts.contains_key("pattern"))
        };
        at_most(rules.iter().map(patterns).sum(), limits::PATTERNS, "regular expressions")?;
        let (mut weights, mut graph) = (vec![None; rules.len()], Self { rules, literals });
        (0..weights.len()).try_for_each(|id| graph.weigh(id, 0, &mut weights).map(drop))?;
        Ok(graph)
    }

    /// How many rules apply with `id`, and how deep. It also narrows its types by theirs.
    fn weigh(
        &mut self,
        id: usize,
        depth: usize,
        known: &mut [Option<[usize; 2]>],
    ) -> Result<[usize; 2]> {
        if depth + known[id].map_or(0, |it| it[1]) > limits::APPLIED_DEPTH {
            return Err(Error::bad_input(format!(
                "the schema's references go round in a circle, or more than {} deep, \
                 without going into a field or an element",
                limits::APPLIED_DEPTH
            )));
        }
        if let Some(weight) = known[id] {
            return Ok(weight);
        }
        let in_place = self.rules[id].edges.iter().filter(|edge| applies_in_place(edge.keyword));
        let [mut count, mut height] = [1, 0];
        for to in in_place.map(|edge| edge.to).collect::<Vec<_>>() {
            let [more, below] = self.weigh(to, depth + 1, known)?;
            [count, height] = [count + more, height.max(below + 1)];
        }
        at_most(count, limits::APPLIED, "subschemas that apply to one part of a value")?;
        let rule = &self.rules[id];
        let of = |keyword| rule.under(keyword).map(|edge| self.rules[edge.to].types);
        let any = |keyword| of(keyword).reduce(|a, b| a | b).unwrap_or(types::ALL);
        let all = of("$ref").chain(of("allOf")).fold(rule.types, |a, b| a & b);
        self.rules[id].types = all & any("anyOf") & any("oneOf");
        Ok(*known[id].insert([count, height]))
    }
}

impl Rule {
    pub fn under(&self, keyword: &'static str) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.keyword == keyword)
    }
}

fn note_places(tree: &Value, text: Node<'_>, places: &mut HashMap<*const Value, usize>) {
    places.insert(tree, text.index);
    match tree {
        Value::Array(list) => {
            list.iter().zip(text.parts()).for_each(|(tree, text)| note_places(tree, text, places));
        }
        _ => text.members().for_each(|(name, text)| note_places(&tree[name], text, places)),
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(Error::bad_input(format!("the schema has more than {limit} {what}")));
    }
    Ok(())
}

fn outside(reference: &str) -> Error {
    Error::bad_input(format!(
        "the schema refers to {:?}, which is outside it; no file or URL is fetched, \
         so copy that into $defs",
        cut(reference.trim_start_matches(BASE), 200)
    ))
}

fn unresolved(error: ReferencingError) -> Error {
    match error {
        ReferencingError::Unretrievable { uri, .. } => outside(&uri),
        _ => Error::bad_input(format!(
            "the schema has a bad reference: {}",
            cut(&error.to_string(), 300)
        )),
    }
}
