//! Making one page of several. The text format wants all series of a metric together, under one description.

use std::collections::BTreeMap;

/// The metrics of the pages that have been added, by the line that each begins with.
#[derive(Default)]
pub struct JoinedPages(BTreeMap<String, String>);

impl JoinedPages {
    /// No series of `page` may be in an earlier one.
    pub fn add(&mut self, page: &str) {
        let mut metric = None;
        let mut is_new = false;
        for line in page.split_inclusive('\n') {
            if line.starts_with("# HELP ") {
                is_new = !self.0.contains_key(line);
                metric = Some(self.0.entry(line.into()).or_default());
            }
            if let Some(metric) = &mut metric
                && (is_new || !line.starts_with('#'))
            {
                metric.push_str(line);
            }
        }
    }

    pub fn into_page(self) -> String {
        self.0.into_values().collect()
    }
}
