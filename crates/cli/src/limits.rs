//! Flags for the attributes that limit a topic or a group, and the words that they take.

use std::collections::BTreeMap;

use ogive_client::admin::attribute::{
    self, EXPIRY, FOREVER, OWN, RETENTION_AGE, RETENTION_CONSUMED, RETENTION_SIZE, SEND_RATE,
};

use crate::when;

/// Removes the attribute.
const OFF: &str = "off";

#[derive(clap::Args)]
#[command(next_help_heading = "Limits (Ogive only; `off` removes one)")]
pub struct TopicLimits {
    /// Keep messages for this long, like 30d, or forever
    #[arg(long, group = "change", value_name = "DURATION", value_parser = |text: &str| duration(text, FOREVER))]
    keep: Option<String>,
    /// Keep the newest messages up to this size on each broker, like 20GB
    #[arg(long, group = "change", value_name = "SIZE", value_parser = size)]
    keep_size: Option<String>,
    /// Keep each message until every group has consumed it
    #[arg(long, group = "change", value_name = "off", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true", OFF], hide_possible_values = true)]
    keep_until_consumed: Option<String>,
    /// Deliver no message that is older than this, like 10m
    #[arg(long, group = "change", value_name = "DURATION", value_parser = |text: &str| duration(text, OWN))]
    expire_after: Option<String>,
    /// Slow producers to so many messages a second on each broker
    #[arg(long, group = "change", value_name = "N", value_parser = rate)]
    rate: Option<String>,
}

impl TopicLimits {
    pub fn apply(&self, attributes: &mut BTreeMap<String, String>) {
        set(attributes, RETENTION_AGE, &self.keep);
        set(attributes, RETENTION_SIZE, &self.keep_size);
        set(attributes, RETENTION_CONSUMED, &self.keep_until_consumed);
        set(attributes, EXPIRY, &self.expire_after);
        set(attributes, SEND_RATE, &self.rate);
    }
}

/// Whether a change of attributes can delete messages that were being kept.
pub fn changes_retention(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> bool {
    let rules = |attributes: &BTreeMap<_, String>| {
        [RETENTION_AGE, RETENTION_SIZE, RETENTION_CONSUMED].map(|name| attributes.get(name).cloned())
    };
    let keeps_everything = rules(new) == [Some(FOREVER.into()), None, None];
    rules(old) != rules(new) && !keeps_everything
}

/// Applies a flag's value, if the flag was given.
pub fn set(attributes: &mut BTreeMap<String, String>, name: &str, value: &Option<String>) {
    let Some(value) = value else { return };
    if value == OFF {
        attributes.remove(name);
    } else {
        attributes.insert(name.into(), value.clone());
    }
}

/// Reads a duration, or else `word`. It gives the largest unit that divides it, since a broker reads fewer forms than
/// people write.
fn duration(text: &str, word: &str) -> Result<String, String> {
    if text == word || text == OFF {
        return Ok(text.into());
    }
    let millis = when::duration(text).map_err(|cause| format!("{cause}, or {word} or {OFF}"))?.as_millis();
    if millis == 0 {
        return Err(format!("to remove the limit, write {OFF}"));
    }
    for (unit_millis, unit) in [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")] {
        if millis.is_multiple_of(unit_millis) {
            return Ok(format!("{}{unit}", millis / unit_millis));
        }
    }
    Ok(format!("{millis}ms"))
}

fn size(text: &str) -> Result<String, String> {
    if text != OFF {
        attribute::parse_size(text)?;
    }
    Ok(text.into())
}

pub fn rate(text: &str) -> Result<String, String> {
    if text != OFF {
        attribute::parse_rate(text)?;
    }
    Ok(text.into())
}
