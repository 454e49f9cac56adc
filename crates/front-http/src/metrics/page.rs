//! Handing figures to `prometheus-client`, which writes the text. No registry is kept between scrapes.

use std::fmt;
use std::sync::Arc;

use ogive_service::operations::Histogram;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeLabelSet, MetricEncoder, NoLabelSet,
    prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub type Written = fmt::Result;

/// What a page is made from.
pub trait Figures: Send + Sync + 'static {
    /// Writes each metric once. It is called for each [`Section`] of the page.
    fn write(&self, page: &mut Page<'_, '_>) -> Written;
}

/// The crate has two encoders, and the page needs one half from each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Section {
    /// The encoder for Prometheus's text format declares a counter under its full name, as that format asks.
    CountersAndGauges,
    /// The one for OpenMetrics writes a bound as Apache does, `le="1024.0"`. The other would write `le="1024"`, which is
    /// another series to Prometheus 2 and to every query that names a bound. The formats agree in all else on histograms.
    Histograms,
}

/// The bounds of a histogram's buckets.
pub struct Buckets<const N: usize> {
    pub bounds: [u64; N],
    /// How many of the units that the histogram counts make one of the metric's.
    pub per_unit: f64,
}

/// Takes metrics, each with all its series. One without any series is left out.
pub struct Page<'a, 'b> {
    encoder: &'a mut DescriptorEncoder<'b>,
    section: Section,
}

impl Page<'_, '_> {
    pub fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> Written {
        self.gauges(name, help, [(NO_LABELS, value)])
    }

    pub fn gauges<L: EncodeLabelSet, V: EncodeGaugeValue>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, V)>,
    ) -> Written {
        self.metric(name, help, MetricType::Gauge, series, |mut encoder, value| encoder.encode_gauge(&value))
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl EncodeCounterValue) -> Written {
        self.counters(name, help, [(NO_LABELS, value)])
    }

    /// `name` is as users see it, with its `_total`.
    #[expect(clippy::expect_used, reason = "the names are constants")]
    pub fn counters<L: EncodeLabelSet, V: EncodeCounterValue>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, V)>,
    ) -> Written {
        let name = name.strip_suffix("_total").expect("the encoder ends each counter's name with _total");
        self.metric(name, help, MetricType::Counter, series, |mut encoder, value| {
            encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    pub fn histograms<'h, L: EncodeLabelSet, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        buckets: &Buckets<N>,
        series: impl IntoIterator<Item = (L, &'h Histogram<N>)>,
    ) -> Written {
        self.metric(name, help, MetricType::Histogram, series, |mut encoder, histogram| {
            let bounds = buckets.bounds.map(|bound| bound as f64 / buckets.per_unit);
            let mut counts: Vec<_> = bounds.into_iter().zip(histogram.buckets).collect();
            counts.push((f64::INFINITY, histogram.count - histogram.buckets.iter().sum::<u64>()));
            let sum = histogram.sum as f64 / buckets.per_unit;
            encoder.encode_histogram::<NoLabelSet>(sum, histogram.count, &counts, None)
        })
    }

    fn metric<L: EncodeLabelSet, V>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (L, V)>,
        encode: impl Fn(MetricEncoder<'_>, V) -> Written,
    ) -> Written {
        let section = if kind == MetricType::Histogram { Section::Histograms } else { Section::CountersAndGauges };
        let mut series = series.into_iter().peekable();
        if section != self.section || series.peek().is_none() {
            return Ok(());
        }

        let mut metric = self.encoder.encode_descriptor(name, help, None, kind)?;
        for (labels, value) in series {
            encode(metric.encode_family(&labels)?, value)?;
        }
        Ok(())
    }
}

pub const NO_LABELS: [(&str, &str); 0] = [];

/// The value of a label such as `is_system`.
pub fn flag(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

struct SectionCollector {
    figures: Arc<dyn Figures>,
    section: Section,
}

impl fmt::Debug for SectionCollector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.section.fmt(formatter)
    }
}

impl Collector for SectionCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> Written {
        self.figures.write(&mut Page { encoder: &mut encoder, section: self.section })
    }
}

/// The page, in which every line has `common_labels`.
#[expect(clippy::expect_used, reason = "writing to a string does not fail")]
pub fn render(common_labels: &[(&'static str, String)], figures: Arc<dyn Figures>) -> String {
    let registry = |section| {
        let labels = common_labels.iter().map(|(name, value)| ((*name).into(), value.clone().into()));
        let mut registry = Registry::with_labels(labels);
        registry.register_collector(Box::new(SectionCollector { figures: figures.clone(), section }));
        registry
    };
    let mut page = String::new();
    prometheus_text::encode(&mut page, &registry(Section::CountersAndGauges)).expect("the counters are written");
    text::encode_registry(&mut page, &registry(Section::Histograms)).expect("the histograms are written");
    page
}
