# Draws the runs that `compare` saved as an SVG: for each row with a `chart`, a bar for the median of each side and a
# line from its lowest run to its highest. Every panel has a scale of its own, from zero.
include "table";

def sides: {ogive: "Ogive", apache: "Apache RocketMQ", kafka: "Kafka", nats: "NATS JetStream"};
def panel_width: 440;
def panel_height: 130;
def bar_start: 120;
def longest_bar: 230;

def bars($row):
  [(sides | keys_unsorted[]) as $side | runs($side; $row.workload) | figures($row) | select(length > 0)
   | {$side, median: median, low: min, high: max}];

def bar($top; $y):
  def x: bar_start + . / $top * longest_bar | round;
  "<text x='\(bar_start - 8)' y='\($y + 12)' text-anchor='end'>\(sides[.side])</text>",
  "<rect x='\(bar_start)' y='\($y)' width='\([(.median | x) - bar_start, 1] | max)' height='16' fill='\(
    if .side == "ogive" then "#0b6bcb" else "#aab2bd" end)'/>",
  "<path d='M\(.low | x) \($y + 8)H\(.high | x)' stroke='#1f2328'/>",
  "<text x='\((.high | x) + 6)' y='\($y + 12)'>\(.median | figure)</text>";

def panel($place):
  (.bars | map(.high) | max) as $top
  | "<g transform='translate(\($place % 2 * panel_width + 10) \(($place / 2 | floor) * panel_height + 10))'>",
    "<text y='14' font-weight='bold'>\(.chart | @html)\(if .less then " (less is better)" else "" end)</text>",
    (.bars | to_entries[] | .key as $line | .value | bar($top; 26 + $line * 22)),
    "</g>";

def chart:
  derive | [rows[] as $row | select($row.chart) | $row + {bars: bars($row)} | select(.bars != [])]
  | "<svg xmlns='http://www.w3.org/2000/svg' role='img' viewBox='0 0 \(2 * panel_width + 20) \(
      (length / 2 | ceil) * panel_height + 10)' font-family='sans-serif' font-size='12' fill='#1f2328'>",
    "<title>Ogive beside other brokers</title>",
    "<rect width='100%' height='100%' fill='#fff'/>",
    (to_entries[] | .key as $place | .value | panel($place)),
    "</svg>";
