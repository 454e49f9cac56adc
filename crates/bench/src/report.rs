//! A workload's figures, as JSON or as a line of a table.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::ledger::Problems;
use crate::meter::Usage;

#[derive(Debug, Serialize)]
pub struct Row {
    name: &'static str,
    /// Only those that were acknowledged, or that came back whole.
    messages: u32,
    seconds: f64,
    per_second: f64,
    /// Of the broker's CPU time. Absent too when that was less than one tick of the kernel's clock.
    per_cpu_second: Option<f64>,
    broker_cpu_seconds: Option<f64>,
    broker_peak_mib: Option<f64>,
    /// Near `seconds`, it says that the generator was the limit.
    generator_cpu_seconds: Option<f64>,
    latency_ms: Option<Percentiles>,
    pub problems: Problems,
}

#[derive(Debug, Serialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Row {
    pub fn new(name: &'static str, messages: u32, usage: Usage, problems: Problems) -> Self {
        let per = |seconds| f64::from(messages) / seconds;
        Self {
            name,
            messages,
            seconds: usage.seconds,
            per_second: per(usage.seconds),
            per_cpu_second: usage.broker_cpu_seconds.filter(|seconds| *seconds > 0.0).map(per),
            broker_cpu_seconds: usage.broker_cpu_seconds,
            broker_peak_mib: usage.broker_peak_mib,
            generator_cpu_seconds: usage.own_cpu_seconds,
            latency_ms: None,
            problems,
        }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn with_latency(self, micros: &Histogram<u64>) -> Self {
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|rank| micros.value_at_quantile(rank) as f64 / 1000.0);
        Self { latency_ms: (!micros.is_empty()).then_some(Percentiles { p50, p99, p999, max }), ..self }
    }
}

pub fn heading(with_broker: bool) -> String {
    let broker = if with_broker { "  per CPU-s  peak MiB" } else { "" };
    format!("workload        messages  per second    p50 ms    p99 ms    max ms{broker}  problems")
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:12}{:>12}", self.name, grouped(self.messages.into()))?;
        match &self.latency_ms {
            Some(Percentiles { p50, p99, max, .. }) => write!(f, "{:12}{p50:10.2}{p99:10.2}{max:10.2}", "")?,
            None => write!(f, "{:>12}{:30}", grouped(self.per_second), "")?,
        }
        if let Some(peak_mib) = self.broker_peak_mib {
            write!(f, "{:>11}{:>10}", self.per_cpu_second.map(grouped).unwrap_or_default(), grouped(peak_mib))?;
        }
        let problems: Vec<_> = self.problems.iter().map(|(problem, times)| format!("{times} {problem}")).collect();
        write!(f, "  {}", if problems.is_empty() { "none".into() } else { problems.join(", ") })
    }
}

/// A whole number with a comma after the thousands and the millions.
fn grouped(number: f64) -> String {
    match number.round() as u64 {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", grouped((large / 1000) as f64), large % 1000),
    }
}
