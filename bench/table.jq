# Turns the runs that `compare` saved into a Markdown table.

# A row's figure is `value` of each run with its `workload` and `name`; `apache` names another workload for that side.
# `times` bounds Ogive's figure over Apache's, or over its own with the name `before`, perhaps `of` another workload.
# `limit` bounds the figure itself, and `less` says that less is better.
# A row with a `chart` is drawn under that heading.
def rows: [
  {title: "1 KiB sends, 4 connections with 64 in flight each: per broker CPU-second",
   workload: "send", name: "send", value: "per_cpu_second", times: 12, chart: "1 KiB sends per CPU-second"},
  {title: "the same, per second",
   workload: "send", name: "send", value: "per_second", times: 6, chart: "1 KiB sends per second"},
  {title: "the same in batches of 16, as Kafka's producer sends: per CPU-second",
   workload: "batch16", name: "send", value: "per_cpu_second", chart: "1 KiB in batches of 16, per CPU-second"},
  {title: "the same, per second", workload: "batch16", name: "send", value: "per_second"},
  {title: "1 KiB sends, flushing before every acknowledgement: per second",
   workload: "flush", name: "send", value: "per_second", chart: "1 KiB sends per second, each flushed"},
  {title: "the same, beside Apache without flushing",
   workload: "flush", apache: "send", name: "send", value: "per_second", times: 2.5},
  {title: "1 KiB sends over 4,096 queues: per CPU-second",
   workload: "queues", name: "send", value: "per_cpu_second", times: 12},
  {title: "1 KiB sends, 64 connections with 1 in flight: per CPU-second",
   workload: "single", name: "send", value: "per_cpu_second", times: 5,
   chart: "64 connections with 1 in flight, per CPU-second"},
  {title: "128 bytes in batches of 100: per CPU-second",
   workload: "batch100", name: "send", value: "per_cpu_second", times: 15,
   chart: "128 bytes in batches of 100, per CPU-second"},
  {title: "1 KiB sends from the official Java client with 64 threads: per CPU-second",
   workload: "java", name: "send", value: "per_cpu_second"},
  {title: "the same, per second", workload: "java", name: "send", value: "per_second"},
  {title: "1 KiB sends from the official gRPC SDK, 512 in flight: per CPU-second",
   workload: "grpc", name: "send", value: "per_cpu_second", times: 5, chart: "gRPC sends per CPU-second"},
  {title: "receiving them, 32 a call, and acknowledging each: per CPU-second",
   workload: "grpc", name: "receive", value: "per_cpu_second", times: 5},
  {title: "reading a backlog, 32 a pull: per CPU-second",
   workload: "send", name: "read", value: "per_cpu_second", times: 2},
  {title: "send to receipt at 5,000 a second, p99 in ms",
   workload: "latency", name: "latency", value: "p99_ms", less: true, times: 0.2,
   chart: "Send to receipt, p99 in ms"},
  {title: "the same, while a backlog is read from the disk",
   workload: "cold", name: "beside", value: "p99_ms", before: "latency", of: "latency", less: true, times: 2},
  {title: "reading that backlog, per second", workload: "cold", name: "cold read", value: "per_second"},
  {title: "send to receipt with both flushing, p99 in ms",
   workload: "flush-latency", name: "latency", value: "p99_ms", less: true, times: 0.2},
  {title: "memory outside the page cache, idle, in MiB",
   workload: "start", name: "start", value: "idle_mib", less: true, limit: 20},
  {title: "the same, peak under load",
   workload: "send", name: "send", value: "peak_mib", less: true, limit: 128, chart: "Memory under load, in MiB"},
  {title: "start to ready, in seconds", workload: "start", name: "start", value: "ready_s", less: true, limit: 0.5},
  {title: "the same after kill -9 with 10 GB stored",
   workload: "restart", name: "restart", value: "ready_s", less: true, limit: 1,
   chart: "Restart after kill -9 with 10 GB, in seconds"},
  {title: "memory after that restart, in MiB", workload: "restart", name: "restart", value: "idle_mib", less: true},
  {title: "transactions, half message and commit, per second",
   workload: "transactions", name: "transactions", value: "per_second"},
  {title: "50,000 timers due within one second: p99 lateness in ms",
   workload: "timers", name: "timers", value: "p99_ms", less: true, limit: 100},
  {title: "5 million pending timers: peak memory in MB",
   workload: "pending", name: "pending", value: "peak_mb", less: true, limit: 200},
  {title: "1 KiB sends per second, before adding 100,000 queues, 10,000 groups and their long polls",
   workload: "crowd", name: "alone", value: "per_second"},
  {title: "the same, after", workload: "crowd", name: "crowded", value: "per_second", before: "alone", times: 0.7},
  {title: "idle with those, in percent of a core",
   workload: "crowd", name: "idle", value: "cpu_percent", less: true, limit: 1},
  {title: "creating one of the first 200 topics, median in ms",
   workload: "crowd", name: "first topics", value: "p50_ms"},
  {title: "the same for the last 200 of 6,250",
   workload: "crowd", name: "last topics", value: "p50_ms", before: "first topics"},
  {title: "the sequencer alone: 1 KiB sends per second of its CPU time",
   workload: "serial", name: "send", value: "per_serial_second"},
  {title: "its share of the CPU time for sending those and reading them once, in percent",
   workload: "serial", name: "send", value: "serial_percent"},
  {title: "the Java and the Rust client, 1 KiB sends with 256 in flight: per client CPU-second",
   workload: "client", name: "send", value: "per_cpu_second", times: 5},
  {title: "the same, consuming them with a handler",
   workload: "client", name: "consume", value: "per_cpu_second", times: 5}
];

# Adds the derived values. A run's peak memory takes in the reading that follows its sending.
def derive:
  def times($factor): if . then . * $factor else null end;
  . as $all | [to_entries[] | ($all[.key + 1] | if .name == "read" then .broker_peak_mib else null end) as $reading
    | .value + {peak_mib: ([.value.broker_peak_mib, $reading] | max)}
    | . + {p50_ms: .latency_ms.p50, p99_ms: .latency_ms.p99,
           cpu_percent: (if .name == "idle" then 100 * .broker_cpu_seconds / .seconds else null end),
           per_serial_second: (if .own_ns then .messages / .own_ns * 1e9 else null end),
           serial_percent: (if .own_ns then 100 * .own_ns / .all_ns else null end),
           peak_mb: (.peak_mib | times(1.048576)),
           idle_mib: (.idle_kib | times(1 / 1024)), ready_s: (.ready_us | times(1e-6))}];

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# Three significant digits, with commas between thousands.
def figure:
  def grouped: if . < 1000 then tostring else "\(. / 1000 | floor | grouped),\(. % 1000 + 1000 | tostring[1:])" end;
  if . <= 0 then "0" else (2 - (log10 | floor)) as $places
    | if $places > 0 then (. * pow(10; $places) | round) / pow(10; $places)
      else (. / pow(10; -$places) | round) * pow(10; -$places) end
    | grouped end;

def runs($side; $workload): map(select(.side == $side and .workload == $workload));
def figures($row): map(select(.name == $row.name) | .[$row.value] // empty);
def problems: map(.problems // {} | to_entries[]) | group_by(.key) | map("\(map(.value) | add) \(.[0].key)");

def cell($row):
  if length == 0 then "" else figures($row)
    | if length == 0 then "failed" elif length == 1 then first | figure
      else "\(median | figure) (\(min | figure) to \(max | figure))" end end;

def line($row):
  runs("apache"; $row.apache // $row.workload) as $apache | runs("ogive"; $row.workload) as $ogive
  | [(if $row.before then runs("ogive"; $row.of // $row.workload) | figures($row + {name: $row.before})
      else $apache | figures($row) end),
     ($ogive | figures($row)) | if length > 0 then median else null end] as [$theirs, $ours]
  | (if $ours and $theirs > 0 then $ours / $theirs else null end) as $ratio
  | ($row.times // $row.limit) as $bound | (if $row.times then $ratio else $ours end) as $held
  | [$row.title,
     (runs("kafka", "nats"; $row.workload) | if $row.apache or figures($row) == [] then "" else cell($row) end),
     ($apache, $ogive | cell($row)),
     ($ratio | if . then "\(figure)×\(if $row.before then " the row above" else "" end)" else "" end),
     if $bound then "\(if $row.less then "≤" else "≥" end) \($bound)\(if $row.times then "×" else "" end)" else "" end,
     if $ogive | problems != [] then "**missed**" elif $bound and $held | not then ""
     elif (if $row.less then $held <= $bound else $held >= $bound end) then "met" else "**missed**" end]
  | "| \(join(" | ")) |";

def verdict:
  [group_by(.workload)[] | .[0].workload as $workload | problems[] | "\(.) in \($workload)"] as $all
  | "- \(.[0].side), \(map(.date) | [min, max] | unique | join(" to ")): \(
      if $all != [] then $all | join("; ")
      elif .[0].side | IN("kafka", "nats") then "no request was refused, and every message was stored"
      else "no request was refused, and no message was missing, repeated, damaged, misplaced or early" end).";

def table:
  derive
  | "| 16 queues, asynchronous flush unless stated | Kafka | NATS | Apache RocketMQ | Ogive | to Apache | target | |",
    "|---|--:|--:|--:|--:|--:|--:|---|",
    line(rows[]),
    "",
    "Each figure is the median of its runs, with the lowest and the highest. CPU time, memory and start time are the",
    "broker process's: Apache's name server is not counted, Ogive's is. A problem on Ogive's side misses the target.",
    "For gRPC, Apache's broker and proxy are one process. Kafka's and NATS's messages are counted, not read back.",
    "The clients' rows count the client's process instead, and both clients talk to Ogive.",
    "",
    (group_by(.side)[] | verdict);
