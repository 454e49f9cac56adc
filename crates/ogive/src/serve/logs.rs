//! What a server logs to standard error, and in which form.

use clap::Args;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing::metadata::ParseLevelError;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Args)]
pub struct LogFlags {
    /// The least severe messages to log
    #[arg(long, value_name = "LEVEL", env = "OGIVE_LOG", default_value = "info", value_parser = level)]
    log: Level,
    /// Log lines of text, or of JSON
    #[arg(long, value_name = "text|json", env = "OGIVE_LOG_FORMAT", default_value = "text", hide_possible_values = true,
        value_parser = ["text", "json", ""])]
    log_format: String,
}

/// Here as everywhere, an empty variable is no setting.
fn level(text: &str) -> Result<Level, ParseLevelError> {
    if text.is_empty() { Ok(Level::INFO) } else { text.parse() }
}

impl LogFlags {
    pub fn start(&self) {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let lines = lines.with_target(false).log_internal_errors(false);
        let lines = if self.log_format == "json" { lines.json().flatten_event(true).boxed() } else { lines.boxed() };

        // What matters of openraft's flood is said in Ogive's own words.
        let is_verbose = self.log > Level::INFO;
        let libraries = if is_verbose { self.log.into() } else { LevelFilter::OFF };
        let targets = Targets::new().with_target("ogive", self.log).with_default(libraries);
        tracing_subscriber::registry().with(lines).with(targets).init();
    }
}
