// The shapes of the API's answers and of a view, for the type checker; browsers never load this.

export type Fields = Record<string, unknown>;

export interface Details {
  rate: number;
  samples?: { sample: number; timestamp: number }[];
}

export type Stats = Partial<
  Record<`${"publish" | "deliver_get" | "ack" | "redeliver"}_details`, Details>
>;

type Unroutable = Record<"drop_unroutable" | "return_unroutable", number>;
type State = `messages_${"ready" | "unacknowledged" | "delayed"}`;

export interface Depth
  extends Record<"messages" | State, number>, Partial<Record<`${State}_details`, Details>> {}

export interface Outflow {
  left: Record<string, Record<string, number>>;
  refused: number;
}

export interface Account
  extends Outflow, Record<"restored" | "received" | "held" | "duplicates", number> {}

export type Rights = Record<"configure" | "write" | "read", boolean>;

export interface Entrance {
  name: string;
  enter: boolean;
  configure: boolean;
}

export interface Alarm {
  kind: string;
  reason: string;
}

export interface Overview {
  product_name: string;
  product_version: string;
  uptime: number;
  object_totals: Record<"connections" | "channels" | "exchanges" | "queues" | "consumers", number>;
  queue_totals: Depth;
  exchange_totals: { messages_delayed: number };
  message_stats: Stats & Unroutable;
  account: Outflow;
  listeners?: { protocol: string; ip_address: string; port: number }[];
}

export interface Named {
  name: string;
  vhost: string;
}

export interface Declared extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  exclusive?: boolean;
  internal?: boolean;
  policy?: string;
  effective_policy_definition: Fields;
  /** A list does not have them. */
  rights: Rights;
  arguments: Fields;
}

export interface Exchange extends Declared {
  /** Only a delayed exchange has it. */
  messages_delayed?: number;
  message_stats: Unroutable & { publish_in: number; publish_in_details: Details };
  unroutable_keys: UnroutableKey[];
}

export interface UnroutableKey {
  routing_key: string;
  messages: number;
  last_at: number;
}

export interface Routed {
  routed: boolean;
  queues: { name: string; full: boolean }[];
  hops: { text: string }[];
}

export interface Why {
  findings: { kind: string; text: string }[];
  empty_in_ms: number | null;
  account: Account;
  publishers: Publisher[];
  holders: Holder[];
}

export interface Publisher extends Partial<Record<"user" | "client" | "protocol", string>> {
  kind: "client" | "dead_letters" | "redrive" | "delayed_exchange";
  name?: string;
  messages: number;
  last_published_ms: number;
}

type ChannelDetails = Record<"name" | "connection_name" | "user" | "client", string>;

export interface Holder {
  consumer_tag: string | null;
  channel_details: ChannelDetails | null;
  messages_unacknowledged: number;
  oldest_unacknowledged_ms: number | null;
}

export interface Queue extends Declared, Depth {
  default_exchange_rights: Rights;
  message_bytes: number;
  consumers: number;
  effective_arguments: Fields;
  remembered_ids: number;
  duplicates_dropped: number;
  message_stats?: Stats;
  consumer_details?: Consumer[];
}

export interface Message {
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: Fields & { message_id?: string; headers?: Fields };
  /** Only browsing gives these. */
  payload_crc32?: number;
  attempts?: number;
  due_at?: number | null;
}

export interface Tailed {
  cursor: string;
  missed: number;
  messages: Message[];
}

export interface MessagePage {
  messages: Message[];
  cursor: string | null;
  total: number;
}

export interface Redriven extends Record<"examined" | "moved" | "skipped" | "left", number> {
  full?: number;
  cursor: string | null;
}

export interface Consumer extends Holder {
  channel_details: ChannelDetails;
  queue: Named;
  ack_required: boolean;
  prefetch_count: number;
  active: boolean;
  message_stats?: Stats;
}

export interface Channel extends Named {
  user: string;
  client: string;
  confirm: boolean;
  transactional: boolean;
  consumer_count: number;
  messages_unacknowledged: number;
  message_stats?: Stats;
}

export interface Vhost extends Depth {
  name: string;
  default_queue_type: string;
  message_stats?: Stats;
}

export interface User {
  name: string;
  tags: string[];
}

export type Permission = Record<"user" | "vhost" | keyof Rights, string>;

export interface Policy extends Named {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Fields;
}

export interface Binding {
  source: string;
  vhost: string;
  destination: string;
  destination_type: "queue" | "exchange";
  properties_key: string;
  routing_key: string;
  arguments: Fields;
}

export interface Connection extends Named {
  user: string;
  protocol: string;
  ssl: boolean;
  state: "running" | "blocked";
  channels: number;
  connected_at: number;
  client_properties?: Fields;
  vhosts: string[];
  message_stats?: Stats;
}

export interface Storage extends Record<
  `${"log_written_bytes" | "syncs" | "sync_microseconds"}_details`,
  Details
> {
  quarantined_ranges: number;
  fsync: string;
  disk_free_bytes: number;
  disk_full: boolean;
  memory_bytes: number;
  log_bytes: number;
  log_written_bytes: number;
  queue_file_bytes: number;
  queue_files: number;
  syncs: number;
  sync_seconds: number;
  checkpoints: number;
  rewrites: number;
  damaged_records: number;
  scrubbed_bytes: number;
  scrub_damaged_records: number;
}

export interface ClusterNode {
  name: string;
  address: string;
  role: string;
  ready: boolean;
  problem: string | null;
  version?: string;
  uptime?: number;
  lag_entries?: number;
  disk_free?: number;
  clock_skew_ms?: number;
  rebuild?: { received_bytes: number; total_bytes: number } | null;
}

export interface Cluster {
  node: string;
  leader: string | null;
  problem: string | null;
  term: number;
  protocol_version: number;
  tolerated_failures: number;
  nodes: ClusterNode[];
}

export interface Page<Item> {
  items: Item[];
  page_count: number;
  filtered_count: number;
  total_count: number;
}

/** What one address shows. It is built once, and then refreshed in place. */
export interface View {
  title: string;
  /** A line above the title. */
  caption?: string;
  /** Whether the virtual-host filter applies. Only then does `rights.js` know the virtual hosts. */
  scoped?: boolean;
  actions?: HTMLElement[];
  content: HTMLElement[];
  refresh(cancel: AbortSignal): Promise<void>;
}
