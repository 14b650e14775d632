//! One Strandlog shard: its log, key heads, groups and recovery.
