//! A record's headers as JSON, with nothing lost.
//!
//! They are always an object, so `.headers.name` works in scripts. A name that
//! repeats has an array, since most JSON readers keep only one of equal names.

use std::collections::HashMap;

use strandlog_model::record::Body;

use super::record::put_base64;
use crate::json::put_string;

/// Up to this many headers, comparing every pair is cheaper than hashing.
const FEW: usize = 16;

/// Appends the object. Returns false if it does not show the headers' order.
pub fn put_object(out: &mut Vec<u8>, body: &Body<'_>) -> bool {
    out.push(b'{');
    let mut in_order = true;
    if are_few_and_distinct(body) {
        put_list(out, body.headers(), |out, (name, value)| {
            put_name(out, name);
            put_value(out, value);
        });
    } else {
        let (mut places, mut groups) = (HashMap::new(), Vec::new());
        for (name, value) in body.headers() {
            let place = *places.entry(name).or_insert_with(|| {
                groups.push((name, Vec::new()));
                groups.len() - 1
            });
            in_order &= place + 1 == groups.len();
            groups[place].1.push(value);
        }
        put_list(out, groups, |out, (name, values)| {
            put_name(out, name);
            if let [value] = values[..] {
                return put_value(out, value);
            }
            out.push(b'[');
            put_list(out, values, put_value);
            out.push(b']');
        });
    }
    out.push(b'}');
    in_order
}

/// Appends an array with every header's name.
pub fn put_order(out: &mut Vec<u8>, body: &Body<'_>) {
    out.push(b'[');
    put_list(out, body.headers(), |out, (name, _)| put_string(out, name));
    out.push(b']');
}

fn are_few_and_distinct(body: &Body<'_>) -> bool {
    let mut names = [""; FEW];
    body.headers().enumerate().all(|(index, (name, _))| {
        let fresh = index < FEW && !names[..index].contains(&name);
        if fresh {
            names[index] = name;
        }
        fresh
    })
}

fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        put(out, item);
    }
}

fn put_name(out: &mut Vec<u8>, name: &str) {
    put_string(out, name);
    out.push(b':');
}

fn put_value(out: &mut Vec<u8>, value: Option<&[u8]>) {
    let Some(bytes) = value else { return out.extend_from_slice(b"null") };
    if let Ok(text) = str::from_utf8(bytes) {
        return put_string(out, text);
    }
    out.extend_from_slice(b"{\"base64\":\"");
    put_base64(out, bytes);
    out.extend_from_slice(b"\"}");
}
