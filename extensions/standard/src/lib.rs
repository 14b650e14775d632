//! The filter, folds and rate limits that come with Strandlog.
