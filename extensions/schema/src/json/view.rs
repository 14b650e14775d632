//! All that a JSON Schema says of one part of a value, however it is spread over subschemas.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::graph::{Edge, Graph, Rule};
use super::keywords::{Slot, types};
use crate::number::Exact;

/// Rules that all hold for a value that is not null.
pub struct View<'a> {
    pub graph: &'a Graph,
    pub ids: Vec<usize>,
    /// The [`types`] that they allow.
    pub types: u8,
    /// Their subschemas, but for those that are among them.
    pub edges: Vec<&'a Edge>,
}

impl<'a> View<'a> {
    /// The rules `from`, and all that they bring with them.
    pub fn new(graph: &'a Graph, from: &[usize]) -> Self {
        let types = from.iter().fold(types::ALL, |set, &id| set & graph.rules[id].types);
        let mut view = Self { graph, ids: Vec::new(), types, edges: Vec::new() };
        let mut seen = BTreeSet::new();
        from.iter().for_each(|&id| view.add(id, &mut seen));
        view
    }

    fn add(&mut self, id: usize, seen: &mut BTreeSet<usize>) {
        if !seen.insert(id) {
            return;
        }
        self.ids.push(id);
        let (rules, rule) = (&self.graph.rules, &self.graph.rules[id]);
        let is_real = |edge: &&Edge| rules[edge.to].types & !types::NULL != 0;
        let is_no_choice = ["anyOf", "oneOf"].map(|it| rule.under(it).filter(is_real).count() == 1);
        for edge in &rule.edges {
            match (edge.keyword, is_no_choice) {
                ("$ref" | "allOf", _) => self.add(edge.to, seen),
                ("anyOf", [true, _]) | ("oneOf", [_, true]) if is_real(&edge) => {
                    self.add(edge.to, seen)
                }
                ("anyOf", [true, _]) | ("oneOf", [_, true]) => {}
                _ => self.edges.push(edge),
            }
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = &'a Rule> {
        self.ids.iter().map(|&id| &self.graph.rules[id])
    }

    pub fn facts(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.rules().filter_map(move |rule| rule.facts.get(keyword))
    }

    pub fn numbers(&self, keyword: &str) -> impl Iterator<Item = Exact<'static>> {
        self.facts(keyword).filter_map(|value| self.graph.literals.exact(value))
    }

    pub fn under(&self, keyword: &str) -> Vec<usize> {
        self.edges.iter().filter(|edge| edge.keyword == keyword).map(|edge| edge.to).collect()
    }

    /// The rules of each named field, in the order of the text.
    pub fn properties(&self) -> Vec<(&'a str, Vec<usize>)> {
        let (mut list, mut places) = (Vec::new(), HashMap::new());
        for edge in &self.edges {
            if let ("properties", Slot::Name(name)) = (edge.keyword, &edge.slot) {
                let place = *places.entry(name).or_insert_with(|| {
                    list.push((name.as_str(), Vec::new()));
                    list.len() - 1
                });
                list[place].1.push(edge.to);
            }
        }
        list
    }

    /// The rule of each pattern for names.
    pub fn patterns(&self) -> Vec<(&'a str, usize)> {
        let pattern = |&edge: &&'a Edge| match (edge.keyword, &edge.slot) {
            ("patternProperties", Slot::Name(pattern)) => Some((pattern.as_str(), edge.to)),
            _ => None,
        };
        self.edges.iter().filter_map(pattern).collect()
    }

    /// The steps that a look at it takes.
    pub fn size(&self) -> usize {
        let listed = self.rules().flat_map(|it| it.facts.values()).filter_map(Value::as_array);
        self.ids.len() + self.edges.len() + listed.map(Vec::len).sum::<usize>()
    }

    /// Whether no value of `parent` fits both it and `other`, going by their types, their listed
    /// values, or a required field that tells them apart.
    pub fn excludes(&self, other: &Self, parent: &View<'_>, steps: &mut usize) -> bool {
        let differs = |a: &Self, b: &Self| {
            a.types & b.types & !types::NULL == 0
                || a.symbols().zip(b.symbols()).is_some_and(|(a, b)| a.is_disjoint(&b))
        };
        let fields = [self, other].map(|it| it.properties().into_iter().collect::<HashMap<_, _>>());
        let rest = [self, other].map(|it| match it.patterns().is_empty() {
            true => it.under("additionalProperties"),
            false => Vec::new(),
        });
        *steps += parent.ids.len();
        let mut required =
            [self.required(), other.required(), parent.required()].into_iter().flatten();
        differs(self, other)
            || required.any(|name| {
                let [a, b] = [0, 1]
                    .map(|it| View::new(self.graph, fields[it].get(name).unwrap_or(&rest[it])));
                *steps += 1 + a.size() + b.size();
                differs(&a, &b)
            })
    }

    pub fn required(&self) -> BTreeSet<&'a str> {
        self.facts("required")
            .filter_map(Value::as_array)
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    /// The JSON texts of the only values that it allows, if it lists them.
    pub fn symbols(&self) -> Option<BTreeSet<String>> {
        let lists = self.facts("enum").filter_map(Value::as_array).map(Vec::as_slice);
        let lists = lists.chain(self.facts("const").map(std::slice::from_ref));
        let texts =
            |list: &[Value]| list.iter().filter(|it| !it.is_null()).map(Value::to_string).collect();
        lists.map(texts).reduce(|a: BTreeSet<_>, b| &a & &b)
    }
}
