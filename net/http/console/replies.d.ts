// What the server answers, as `exact.js` reads it.

/** A number, as the digits that were sent. */
export type Digits = string;

export interface Server {
  version: string;
  shards: Digits;
  role: "admin" | "tenant" | "scoped" | "monitor";
  allows: string[];
  /** The one that answers, in a cluster. */
  node?: string;
}

export interface ClusterNode {
  address: string;
  version: string;
  state: string;
  shards: Digits[];
  max_shards: Digits;
  failures: Record<string, string>;
  http: string | null;
  kafka: string | null;
}

export interface Cluster {
  node: string;
  shards: Digits;
  lease: string | null;
  trouble: string | null;
  unowned: Digits[];
  nodes: ClusterNode[];
}

/** With the counters and gauges, which come beside the rest, in a member of their own. */
export interface Stats {
  time: string;
  figures: Record<string, Digits>;
  bounds_micros: Digits[];
  latencies: Record<string, { counts: Digits[] }>;
}

/** A setting or a figure of a topic or a group. */
export type Fact = string | string[] | boolean | null;

export interface Topic extends Record<string, Fact> {
  name: string;
  order: string;
  durability: string;
  accept_loss: boolean;
  retain_for: string | null;
  retain_bytes: Digits | null;
  keep_last: Digits | null;
  schema: string | null;
  records: Digits | null;
  bytes: Digits | null;
  records_not_in_store: Digits | null;
  kept_for_groups: Digits | null;
}

export interface Group extends Record<string, Fact> {
  name: string;
  pattern: string;
  unacked: Digits;
  unread: Digits;
  in_flight: Digits;
  waiting_keys: Digits;
  blocked_keys: Digits;
  consumers: Digits;
  oldest_age_seconds: Digits | null;
}

export interface KeyStatus {
  key: string;
  state: string;
  version: Digits | null;
  attempts: Digits;
  reason: string | null;
  behind: Digits;
  retry_at: string | null;
  age_seconds: Digits | null;
}

export interface Gap {
  detail: string;
}

export type Child =
  | { key: string; version: Digits; time: string }
  | { prefix: string }
  | { gap: Gap };

export type HeaderValue = string | null | { base64: string };

export interface LogRecord {
  key: string;
  version: Digits;
  snapshot?: boolean;
  seq?: Digits;
  time: string;
  event_time: string | null;
  headers: Record<string, HeaderValue | HeaderValue[]>;
  schema?: string;
  value?: string | null;
  value_base64?: string;
  /** The whole value's size, if it was cut. */
  value_bytes?: Digits;
}

export interface History {
  version: Digits;
  removed: Digits;
  next: Digits | null;
  gaps: { gap: Gap }[];
  records: LogRecord[];
}
