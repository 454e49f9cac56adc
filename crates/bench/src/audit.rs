//! What became of every message: the proof that each acknowledged one came back once, whole and in its place.

use std::collections::BTreeMap;

use ogive_model::Offset;
use ogive_model::message::Message;

use crate::template::Template;

/// How often each thing went wrong, by a few words that say what.
pub type Problems = BTreeMap<String, u64>;

/// The offset of a message that was not acknowledged, or not received.
const NOWHERE: u32 = u32::MAX;
/// The offset of a timer or a transaction, which gets its place only later.
const ANYWHERE: u32 = u32::MAX - 1;

/// The offsets at which one message was acknowledged and received. It can come back before it is acknowledged, so the
/// two are compared only at the end. They have 32 bits, since there is an entry for each message.
#[derive(Clone, Copy)]
struct Entry {
    acknowledged_at: u32,
    received_at: u32,
}

#[derive(Default)]
pub struct Audit {
    entries: Vec<Entry>,
    pub acknowledged: u32,
    pub received: u32,
    pub problems: Problems,
}

impl Audit {
    pub fn sent(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn send(&mut self, messages: u32) {
        let entry = Entry { acknowledged_at: NOWHERE, received_at: NOWHERE };
        self.entries.extend(std::iter::repeat_n(entry, messages as usize));
    }

    /// The offset is `None` for a message that gets its place only later.
    pub fn acknowledge(&mut self, number: u32, offset: Option<Offset>) {
        match self.entries.get_mut(number as usize) {
            Some(entry) if entry.acknowledged_at == NOWHERE => {
                entry.acknowledged_at = offset.map_or(ANYWHERE, narrow);
                self.acknowledged += 1;
            }
            _ => self.note("acknowledged twice or never sent", 1),
        }
    }

    /// Records the message that came as `offset` of `queue`, and returns its number if it is whole and new.
    pub fn receive(&mut self, template: &Template, message: &Message<'_>, queue: u32, offset: Offset) -> Option<u32> {
        let Some(number) = template.identify(message) else { return self.reject("damaged") };
        let Some(entry) = self.entries.get_mut(number as usize) else { return self.reject("damaged") };
        if entry.received_at != NOWHERE {
            return self.reject("repeated");
        }

        entry.received_at = narrow(offset);
        self.received += 1;
        let is_stamped_right = message.stamp.queue == queue && message.stamp.offset == offset;
        if !is_stamped_right || template.queue(number) != queue {
            self.note("out of place", 1);
        }
        Some(number)
    }

    fn reject(&mut self, problem: &str) -> Option<u32> {
        self.note(problem, 1);
        None
    }

    /// Notes each acknowledged message that did not come back, or not at the offset that it was promised.
    pub fn reconcile(&mut self) {
        for entry in std::mem::take(&mut self.entries) {
            match (entry.acknowledged_at, entry.received_at) {
                (NOWHERE, _) => {}
                (_, NOWHERE) => self.note("missing", 1),
                (promised, found) if promised != ANYWHERE && promised != found => self.note("out of order", 1),
                _ => {}
            }
        }
    }

    pub fn note(&mut self, problem: &str, times: u64) {
        if times > 0 {
            *self.problems.entry(problem.into()).or_default() += times;
        }
    }
}

/// A new topic's offsets are smaller than its count of messages, so any that does not fit is wrong, and stays wrong.
fn narrow(offset: Offset) -> u32 {
    offset.0.min(u64::from(ANYWHERE - 1)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::template::Kind;
    use crate::template::tests::{request, stored, template};

    /// Messages 0, 16 and 32 are acknowledged in queue 0. Then `numbers` come back, the last after `damage`.
    fn problems(numbers: &[u32], damage: fn(&mut Vec<u8>, &mut String)) -> Vec<(String, u64)> {
        let template = template(Kind::Plain);
        let mut audit = Audit::default();
        audit.send(33);
        for offset in 0..3 {
            audit.acknowledge(offset * 16, Some(Offset(offset.into())));
        }
        for (offset, &number) in numbers.iter().enumerate() {
            let (header, mut body) = request(&template, number, 1);
            let mut properties = header.fields.text("i").unwrap().to_owned();
            if offset == numbers.len() - 1 {
                damage(&mut body, &mut properties);
            }
            let offset = Offset(offset as u64);
            audit.receive(&template, &stored(&body, &properties, offset), 0, offset);
        }
        audit.reconcile();
        audit.problems.into_iter().collect()
    }

    #[test]
    fn a_faithful_broker_has_no_problems() {
        assert_eq!(problems(&[0, 16, 32], |_, _| {}), []);
    }

    #[test]
    fn lost_repeated_swapped_and_stray_messages_are_noticed() {
        assert_eq!(problems(&[0, 16], |_, _| {}), [("missing".into(), 1)]);
        assert_eq!(problems(&[0, 16, 32, 16], |_, _| {}), [("repeated".into(), 1)]);
        assert_eq!(problems(&[0, 32, 16], |_, _| {}), [("out of order".into(), 2)]);
        assert_eq!(problems(&[0, 16, 32, 1], |_, _| {}), [("out of place".into(), 1)]);
        assert_eq!(problems(&[0, 16, 32, 48], |_, _| {}), [("damaged".into(), 1)]);
    }

    #[test]
    fn damage_to_body_key_or_tag_is_noticed() {
        let damages: [fn(&mut Vec<u8>, &mut String); 6] = [
            |body, _| body[3] ^= 1,
            |body, _| body[50] ^= 1,
            |body, _| body[99] ^= 1,
            |body, _| body.truncate(5),
            |_, properties| *properties = properties.replace("20\x02", "21\x02"),
            |_, properties| *properties = properties.replace("TagA", "TagB"),
        ];
        for damage in damages {
            assert_eq!(problems(&[0, 16, 32], damage), [("damaged".into(), 1), ("missing".into(), 1)]);
        }
    }
}
