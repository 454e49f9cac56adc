//! Noticing the panic of a task, which Tokio would keep to itself.

use std::cell::Cell;
use std::sync::Once;

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Notes each panic from now on.
pub fn watch() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            usual(panic);
        }));
    });
}

/// Fails if this thread has had one since the last call.
pub fn assert_none() {
    assert!(!HAS_PANICKED.take(), "a task has panicked");
}
