//! The filter, folds and rate limits that come with Strandlog.

mod compare;
mod json;
mod last_value;
mod merge_patch;
pub mod rates;

pub use compare::Tests;
pub use last_value::LastValue;
pub use merge_patch::MergePatch;
