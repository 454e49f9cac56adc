//! A workload's figures, as JSON or as a line of a table.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::audit::Problems;
use crate::meter::Usage;

#[derive(Debug, Serialize)]
pub struct Row {
    name: &'static str,
    /// It counts only those that were acknowledged, or that came back whole.
    messages: u32,
    seconds: f64,
    per_second: f64,
    /// The messages for each second of the broker's CPU time. It is absent too if that time was less than one tick of
    /// the kernel's clock.
    per_cpu_second: Option<f64>,
    broker_cpu_seconds: Option<f64>,
    broker_peak_mib: Option<f64>,
    /// If it is near `seconds`, the generator was the limit.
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
        let per_cpu_second = match usage.broker {
            Some(broker) if broker.cpu_seconds > 0.0 => Some(per(broker.cpu_seconds)),
            _ => None,
        };
        Self {
            name,
            messages,
            seconds: usage.seconds,
            per_second: per(usage.seconds),
            per_cpu_second,
            broker_cpu_seconds: usage.broker.map(|broker| broker.cpu_seconds),
            broker_peak_mib: usage.broker.map(|broker| broker.peak_mib),
            generator_cpu_seconds: usage.own_cpu_seconds,
            latency_ms: None,
            problems,
        }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn with_latency(self, micros: &Histogram<u64>) -> Self {
        if micros.is_empty() {
            return self;
        }
        let ms_at = |quantile| micros.value_at_quantile(quantile) as f64 / 1000.0;
        let percentiles = Percentiles { p50: ms_at(0.5), p99: ms_at(0.99), p999: ms_at(0.999), max: ms_at(1.0) };
        Self { latency_ms: Some(percentiles), ..self }
    }
}

pub fn heading(shows_broker: bool) -> String {
    let broker = if shows_broker { "  per CPU-s  peak MiB" } else { "" };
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
