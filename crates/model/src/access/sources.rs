//! Sets of network addresses, in the forms of both generations of Apache's access control.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{ErrorKind, Result};

/// Some addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    texts: Vec<String>,
    ranges: Vec<RangeInclusive<u128>>,
}

impl Sources {
    /// Reads addresses, `10.1.0.0/16`, `10.1.*.*`, `10.1.*`, `10.1.1-9.*`, `10.1.1.{1,2}`, `*`, and lists of them with commas.
    pub fn parse(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut sources = Self::default();
        for text in texts {
            let text = text.as_ref().trim();
            let (start, ends) = text.strip_suffix('}').and_then(|text| text.split_once('{')).unwrap_or(("", text));
            for end in ends.split(',').map(str::trim).filter(|end| !end.is_empty()) {
                let wrong =
                    || ErrorKind::Invalid.because(format!("{text:?} is no address, and no range such as 10.1.0.0/16"));
                sources.ranges.push(range(&format!("{start}{end}")).ok_or_else(wrong)?);
            }
            if !text.is_empty() {
                sources.texts.push(text.into());
            }
        }
        Ok(sources)
    }

    /// As they were written.
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// Whether `address` is among them.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&number(address)))
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

fn range(text: &str) -> Option<RangeInclusive<u128>> {
    if text == "*" {
        return Some(0..=u128::MAX);
    } else if let Some((address, prefix)) = text.split_once('/') {
        let address: IpAddr = address.parse().ok()?;
        let free_bits = if address.is_ipv4() { 32_u32 } else { 128 }.checked_sub(prefix.parse().ok()?)?;
        let free = u128::MAX.checked_shr(128 - free_bits).unwrap_or(0);
        return Some(number(address) & !free..=number(address) | free);
    }
    if text.ends_with(".*") && text.matches('.').count() < 3 {
        return range(&format!("{text}.*"));
    }
    // An IPv6 address may end in an IPv4 one.
    let (separator, largest) = if text.contains('.') { (".", "255") } else { (":", "ffff") };
    let parts = || text.split(separator);
    if !parts().skip_while(|part| !part.contains(['*', '-'])).skip(1).all(|part| part == "*") {
        return None;
    }
    let bounds =
        parts().map(|part| if part == "*" { ("0", largest) } else { part.split_once('-').unwrap_or((part, part)) });
    let (first, last): (Vec<_>, Vec<_>) = bounds.unzip();
    let [first, last] = [first, last].map(|parts| parts.join(separator).parse().ok().map(number));
    Some(first?..=last?).filter(|range| !range.is_empty())
}
