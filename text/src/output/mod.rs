//! Records and results, as lines for programs and for people.

pub mod csv;
pub mod escape;
mod facts;
pub mod gap;
mod headers;
pub mod record;
pub mod report;
pub mod results;
pub mod time;

pub use self::facts::Facts;

/// A number and its noun, such as "1 record" or "2 records".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `names`, for an error that has to say what there is.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    let shown = |name: &String| format!("{:?}", name.chars().take(40).collect::<String>());
    let list = names.by_ref().take(20).map(shown).collect::<Vec<_>>().join(", ");
    if names.next().is_some() { list + ", …" } else { list }
}
