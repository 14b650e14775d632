//! Places the shards of a cluster on its nodes, through etcd.
