//! Updates to the attributes of a topic or a group, in which `+name` sets one and `-name` removes one.

use std::collections::BTreeMap;

use ogive_model::{ErrorKind, Result};

pub(super) type Attributes = BTreeMap<String, String>;

/// Refuses an update that sets a value for which `check` gives a cause.
pub(super) fn check_update(update: &Attributes, check: impl Fn(&str, &str) -> Result<(), String>) -> Result<()> {
    for (name, value) in update.iter().filter(|(name, _)| !name.starts_with('-')) {
        let name = name.strip_prefix('+').unwrap_or(name);
        check(name, value).map_err(|cause| ErrorKind::Invalid.because(format!("attribute {name}: {cause}")))?;
    }
    Ok(())
}

/// The attributes after an update. Something that is new has none `before`.
pub(super) fn updated(before: Option<&Attributes>, update: Attributes) -> Attributes {
    let mut attributes = before.cloned().unwrap_or_default();
    ogive_model::attribute::apply_update(&mut attributes, update);
    attributes
}

/// The update that leads from `before` to `after`.
pub(super) fn update_between(before: Option<&Attributes>, after: Attributes) -> Attributes {
    let mut update = Attributes::new();
    for name in before.into_iter().flat_map(Attributes::keys).filter(|name| !after.contains_key(*name)) {
        update.insert(format!("-{name}"), String::new());
    }
    for (name, value) in after {
        if before.and_then(|before| before.get(&name)) != Some(&value) {
            update.insert(format!("+{name}"), value);
        }
    }
    update
}
