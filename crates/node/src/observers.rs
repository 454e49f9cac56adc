//! A list of those who want to hear of something. It keeps none of them alive.

use std::sync::{Arc, Weak};

use parking_lot::RwLock;

pub(crate) struct Observers<T: ?Sized>(RwLock<Vec<Weak<T>>>);

impl<T: ?Sized> Default for Observers<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T: ?Sized> Observers<T> {
    pub fn add(&self, observer: Weak<T>) {
        let mut observers = self.0.write();
        observers.retain(|known| known.strong_count() > 0);
        observers.push(observer);
    }

    /// A copy, so that no lock is held while they are called.
    pub fn alive(&self) -> Vec<Arc<T>> {
        self.0.read().iter().filter_map(Weak::upgrade).collect()
    }
}
