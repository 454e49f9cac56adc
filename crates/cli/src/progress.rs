//! Showing how far a long command has come.

use std::pin::pin;

use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on standard error, or a count if the total is not known. It shows only on a terminal, and goes when dropped.
pub fn progress(doing: &'static str, total: Option<usize>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total as u64), "{msg} {wide_bar} {human_pos}/{human_len}"),
        None => (ProgressBar::no_length(), "{msg} {human_pos} ({per_sec:0})"),
    };
    #[expect(clippy::expect_used, reason = "both templates are constants, which a test parses")]
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// Does `work` for each item, a few at once and under a bar, and keeps their order.
pub async fn each<I, T, F>(
    doing: &'static str,
    items: I,
    work: impl FnMut(I::Item) -> F,
) -> Result<Vec<T>, ogive_client::Error>
where
    I: IntoIterator<IntoIter: ExactSizeIterator>,
    F: Future<Output = ogive_client::Result<T>>,
{
    const AT_ONCE: usize = 16;
    let items = items.into_iter();
    let bar = progress(doing, Some(items.len()));

    let mut pending = pin!(stream::iter(items.map(work)).buffered(AT_ONCE));
    let mut results = Vec::new();
    while let Some(result) = pending.next().await {
        bar.inc(1);
        results.push(result?);
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_can_be_made_with_a_total_and_without() {
        assert_eq!(progress("working", Some(3)).length(), Some(3));
        assert_eq!(progress("working", None).length(), None);
    }
}
