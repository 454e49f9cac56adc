//! A message for filters to look at.

use ogive_filter::Subject;

#[derive(Debug)]
pub struct Message {
    properties: String,
    body: Vec<u8>,
}

impl Message {
    pub fn new(properties: &[(&str, &str)], body: &[u8]) -> Self {
        let properties = properties.iter().map(|(name, value)| format!("{name}\x01{value}\x02")).collect();
        Self { properties, body: body.to_vec() }
    }
}

impl Subject for Message {
    fn property(&self, name: &str) -> Option<&str> {
        self.properties.split('\x02').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('\x01'))
    }

    fn properties(&self) -> &[u8] {
        self.properties.as_bytes()
    }

    fn body(&self) -> &[u8] {
        &self.body
    }
}
