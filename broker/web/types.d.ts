// The shapes of the API's answers and of a view, for the type checker; browsers never load this.

export type Fields = Record<string, unknown>;

export type Stats = Partial<
  Record<`${"publish" | "deliver_get" | "ack" | "redeliver"}_details`, { rate: number }>
>;

export interface Depth {
  messages: number;
  messages_ready: number;
  messages_unacknowledged: number;
  messages_delayed: number;
}

export interface Overview {
  product_name: string;
  product_version: string;
  uptime: number;
  object_totals: Record<"connections" | "channels" | "exchanges" | "queues" | "consumers", number>;
  queue_totals: Depth;
  exchange_totals: { messages_delayed: number };
  message_stats?: Stats;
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
  arguments: Fields;
}

export interface Exchange extends Declared {
  /** Only a delayed exchange has it. */
  messages_delayed?: number;
}

export interface Queue extends Declared, Depth {
  policy?: string | null;
  effective_policy_definition?: Fields;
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
  attempts: number;
  due_at: number | null;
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

export interface Consumer {
  consumer_tag: string;
  ack_required: boolean;
  prefetch_count: number;
  active: boolean;
  channel_details: { connection_name: string; number: number; user: string };
}

export interface Binding {
  source: string;
  vhost: string;
  destination: string;
  destination_type: "queue" | "exchange";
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
}

export interface Storage {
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
  /** Whether the virtual-host filter applies. */
  scoped?: boolean;
  actions?: HTMLElement[];
  content: HTMLElement[];
  refresh(cancel: AbortSignal): Promise<void>;
}
