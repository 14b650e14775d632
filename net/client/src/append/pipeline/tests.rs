//! The rules of credit, resending and failure, against a scripted shard.
