//! Finds each field of a schema a column, and adds or widens columns as Iceberg allows.
//!
//! Columns are only appended, and a field's column follows from its name and type alone. So
//! records of any versions can be mixed, and nothing needs to be remembered.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType,
    TableMetadata, Type,
};
use strandlog_model::Result;
use strandlog_schema::shape::{Field, Kind};

use super::own;
use super::route::{Route, nodes};
use crate::cannot;

/// The columns of a table, with all that are within others.
pub(crate) const COLUMNS: usize = 1000;
/// How deep they nest.
const DEPTH: usize = 16;
/// A column's whole name. Memory and each file repeat it for every column within that one.
const NAME_BYTES: usize = 1024;

struct Growth {
    last_id: i32,
    /// How many more columns there may be.
    room: usize,
    /// Whole names, such as `address.city`, of which Iceberg wants no two the same.
    taken: BTreeSet<String>,
}

/// The table's columns once they hold all of `schemas`, and the way into them for each.
pub(super) fn evolve(table: &TableMetadata, schemas: &[&[Field]]) -> Result<(Schema, Vec<Route>)> {
    let current = table.current_schema();
    let mut columns = current.as_struct().fields().to_vec();
    make_way(&mut columns, schemas);
    let build = |columns: &[NestedFieldRef]| {
        let builder = Schema::builder().with_identifier_field_ids(current.identifier_field_ids());
        let builder = builder.with_schema_id(current.schema_id()).with_fields(columns.to_vec());
        builder.build().map_err(cannot("give the table its columns"))
    };
    let mut taken: BTreeSet<_> =
        build(&columns)?.field_id_to_name_map().values().cloned().collect();
    let room = COLUMNS.saturating_sub(taken.len());
    let partitions = table.partition_specs_iter().flat_map(|spec| spec.fields());
    taken.extend(partitions.map(|field| field.name.clone()));
    let mut growth = Growth { last_id: table.last_column_id(), room, taken };
    schemas.iter().for_each(|fields| _ = growth.place_all(&mut columns, fields, "", 0));
    // Only now are the columns final, which a route depends on.
    growth.room = 0;
    let routes = schemas.iter().map(|it| growth.place_all(&mut columns, it, "", 0)).collect();
    Ok((build(&columns)?, routes))
}

/// Renames the table's own columns whose names fields want. Most readers ignore case.
fn make_way(columns: &mut [NestedFieldRef], schemas: &[&[Field]]) {
    let stem = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
    let wanted: HashSet<_> = schemas.iter().copied().flatten().map(|it| stem(&it.name)).collect();
    let mut used: HashSet<_> = columns.iter().map(|column| stem(&column.name)).collect();
    for column in columns.iter_mut().filter(|it| own::is_own(it.id)) {
        if wanted.contains(&stem(&column.name)) {
            let name = &mut Arc::make_mut(column).name;
            while wanted.contains(&stem(name)) || !used.insert(stem(name)) {
                name.insert(0, '_');
            }
        }
    }
}

impl Growth {
    /// `within` is the start of the columns' whole names.
    fn place_all(
        &mut self,
        columns: &mut Vec<NestedFieldRef>,
        fields: &[Field],
        within: &str,
        depth: usize,
    ) -> Route {
        let places = columns.iter().enumerate().map(|(at, it)| (it.name.clone(), at));
        let mut free: HashMap<_, _> = places.filter(|it| !own::is_own(columns[it.1].id)).collect();
        let wanted: HashSet<_> = fields.iter().map(|field| field.name.as_str()).collect();
        let mut place = |Field { name: first, kind, .. }: &Field| {
            let word = word(kind);
            let others = (2..).map(|number| format!("{first}_{word}_{number}"));
            let others = std::iter::once(format!("{first}_{word}")).chain(others);
            let own = Some(first.clone()).filter(|name| !name.is_empty());
            for name in own.into_iter().chain(others.filter(|it| !wanted.contains(it.as_str()))) {
                let whole = format!("{within}{name}");
                if let Some(&at) = free.get(&name) {
                    if let Some(route) = self.widen(&mut columns[at], kind, &whole, depth) {
                        return free.remove(&name).map(|at| (at, route));
                    }
                } else if self.is_vacant(&whole, kind) {
                    columns.push(self.add(within, &name, kind, depth)?);
                    return None;
                }
            }
            None
        };
        let places = fields.iter().map(&mut place).collect();
        let cells = columns.iter().map(|column| nodes(&column.field_type)).sum();
        Route::Struct { places, width: columns.len(), cells }
    }

    fn is_vacant(&self, whole: &str, kind: &Kind) -> bool {
        let inner = format!("{whole}.");
        let is_shadowed =
            self.taken.range(inner.clone()..).next().is_some_and(|it| it.starts_with(&inner));
        // What is within a list or a map has fixed names.
        !(self.taken.contains(whole) || is_shadowed && matches!(kind, Kind::List(_) | Kind::Map(_)))
    }

    /// Makes `column` hold `kind`, if it can.
    fn widen(
        &mut self,
        column: &mut NestedFieldRef,
        kind: &Kind,
        whole: &str,
        depth: usize,
    ) -> Option<Route> {
        let inner = |name| format!("{whole}.{name}");
        match (&mut *Arc::make_mut(column).field_type, kind) {
            (Type::List(list), Kind::List(kind)) => {
                let route = self.widen(&mut list.element_field, kind, &inner("element"), depth + 1);
                Some(Route::List(Box::new(route?)))
            }
            (Type::Map(map), Kind::Map(kind))
                if *map.key_field.field_type == PrimitiveType::String.into() =>
            {
                let route = self.widen(&mut map.value_field, kind, &inner("value"), depth + 1);
                Some(Route::Map(Box::new(route?)))
            }
            (Type::Struct(group), Kind::Struct(fields)) => {
                let mut columns = group.fields().to_vec();
                let route = self.place_all(&mut columns, fields, &inner(""), depth + 1);
                *group = StructType::new(columns);
                Some(route)
            }
            (Type::Primitive(has), kind) => {
                *has = wider(has, &primitive(kind)?)?;
                Some(Route::Plain(has.clone()))
            }
            _ => None,
        }
    }

    /// A new column, unless the limits leave no room for it.
    fn add(
        &mut self,
        within: &str,
        name: &str,
        kind: &Kind,
        depth: usize,
    ) -> Option<NestedFieldRef> {
        let fits = depth < DEPTH && within.len() + name.len() <= NAME_BYTES;
        self.room = self.room.checked_sub(1).filter(|_| fits)?;
        self.last_id = self.last_id.checked_add(1)?;
        let (id, inner, depth) = (self.last_id, format!("{within}{name}."), depth + 1);
        self.taken.insert(format!("{within}{name}"));
        let kind = match kind {
            Kind::List(kind) => {
                Type::List(ListType::new(self.add(&inner, "element", kind, depth)?))
            }
            Kind::Map(kind) => {
                let mut key = self.add(&inner, "key", &Kind::Text, depth)?;
                Arc::make_mut(&mut key).required = true;
                Type::Map(MapType::new(key, self.add(&inner, "value", kind, depth)?))
            }
            Kind::Struct(fields) if !fields.is_empty() => {
                let mut columns = Vec::new();
                self.place_all(&mut columns, fields, &inner, depth);
                Type::Struct(StructType::new(Some(columns).filter(|it| !it.is_empty())?))
            }
            kind => primitive(kind)?.into(),
        };
        Some(NestedField::optional(id, name, kind).into())
    }
}

fn primitive(kind: &Kind) -> Option<PrimitiveType> {
    Some(match *kind {
        Kind::Boolean => PrimitiveType::Boolean,
        Kind::Int => PrimitiveType::Int,
        Kind::Long => PrimitiveType::Long,
        Kind::Float => PrimitiveType::Float,
        Kind::Double => PrimitiveType::Double,
        Kind::Decimal { precision: precision @ 1..=38, scale } if scale <= precision => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale.into() }
        }
        Kind::Text | Kind::Json => PrimitiveType::String,
        // Parquet has no group without columns.
        Kind::Struct(ref fields) if fields.is_empty() => PrimitiveType::String,
        Kind::Bytes => PrimitiveType::Binary,
        Kind::Date => PrimitiveType::Date,
        Kind::Timestamp => PrimitiveType::Timestamptz,
        _ => return None,
    })
}

/// The type that a column may become, so that it also holds `wanted`.
fn wider(has: &PrimitiveType, wanted: &PrimitiveType) -> Option<PrimitiveType> {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (has, wanted) {
        (Int, Long) | (Long, Int) => Some(Long),
        (Float, Double) | (Double, Float) => Some(Double),
        (&Decimal { precision, scale }, &Decimal { precision: other, scale: same })
            if scale == same =>
        {
            Some(Decimal { precision: precision.max(other), scale })
        }
        _ => (has == wanted).then(|| has.clone()),
    }
}

/// What a field's name gains where its own is taken.
fn word(kind: &Kind) -> &'static str {
    match kind {
        Kind::Boolean => "boolean",
        Kind::Int | Kind::Long => "long",
        Kind::Float | Kind::Double => "double",
        Kind::Decimal { .. } => "decimal",
        Kind::Text | Kind::Json => "string",
        Kind::Bytes => "binary",
        Kind::Date => "date",
        Kind::Timestamp => "timestamp",
        Kind::List(_) => "list",
        Kind::Map(_) => "map",
        Kind::Struct(_) => "struct",
    }
}
