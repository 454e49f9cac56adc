//! Function filters: what a module sees, and what it cannot do.

use ogive_filter::{Function, FunctionError};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::message::Message;
use crate::seeded;

const EXAMPLE: &str = include_str!("../../../../examples/function-filter/filter.wat");
const MEMORY: &str = r#"(memory (export "memory") 1)"#;

fn load(text: &str) -> Result<Function, FunctionError> {
    Function::load(&wat::parse_str(text).unwrap())
}

/// A module of these items and a `keep` with this code.
fn module(items: &str, code: &str) -> Result<Function, FunctionError> {
    load(&format!(
        r#"(module {items} (func (export "keep") (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32) {code}))"#
    ))
}

fn body(body: &[u8]) -> Message {
    Message::new(&[], body)
}

fn verdict(items: &str, code: &str) -> Result<bool, FunctionError> {
    module(&format!("{MEMORY} {items}"), code).unwrap().keeps(&body(b"x"))
}

#[test]
fn functions_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(Function, FunctionError)>();
}

#[test]
fn the_example_keeps_alerts_and_urgent_bodies() {
    let function = load(EXAMPLE).unwrap();
    for (tag, body, kept) in [
        ("alert", "", true),
        ("alerts", "", false),
        ("alers", "urgen", false),
        ("", "urgent", true),
        ("info", "this is urgent!", true),
        ("urgent", "alert urgenT", false),
    ] {
        assert_eq!(function.keeps(&Message::new(&[("TAGS", tag)], body.as_bytes())), Ok(kept), "{tag} {body}");
    }
    assert_eq!(function.keeps(&body(b"")), Ok(false));
}

#[test]
fn a_module_sees_tag_keys_properties_and_body() {
    let message = Message::new(&[("TAGS", "paid"), ("KEYS", "k1 k2")], b"body\xff");
    let parts: [&[u8]; 4] = [b"paid", b"k1 k2", b"TAGS\x01paid\x02KEYS\x01k1 k2\x02", b"body\xff"];
    for (index, part) in parts.iter().enumerate() {
        let mut code = format!("(i32.eq (local.get {}) (i32.const {}))", 2 * index + 1, part.len());
        for (offset, byte) in part.iter().enumerate() {
            code +=
                &format!("(i32.eq (i32.load8_u offset={offset} (local.get {})) (i32.const {byte})) i32.and", 2 * index);
        }
        assert_eq!(module(MEMORY, &code).unwrap().keeps(&message), Ok(true), "part {index}");
    }
}

#[test]
fn only_zero_skips() {
    assert_eq!(
        ["0", "1", "-1"].map(|result| verdict("", &format!("i32.const {result}"))),
        [Ok(false), Ok(true), Ok(true)]
    );
}

#[test]
fn the_largest_body_fits_and_brings_its_own_fuel() {
    let ends_in_one = "(i32.load8_u (i32.sub (i32.add (local.get 6) (local.get 7)) (i32.const 1)))";
    let mut largest = vec![0; 4 << 20];
    largest[(4 << 20) - 1] = 1;
    let function = module(MEMORY, ends_in_one).unwrap();
    assert_eq!(function.keeps(&body(&largest)), Ok(true));
    assert_eq!(function.keeps(&body(&vec![0; 16 << 20])), Err(FunctionError::OutOfMemory));
    assert_eq!(load(EXAMPLE).unwrap().keeps(&body(&largest[..100_000])), Ok(false));
}

#[test]
fn nothing_survives_from_one_message_to_the_next() {
    let items = format!("{MEMORY} (global $seen (mut i32) (i32.const 0))");
    let remembers = "(i32.or (global.get $seen) (i32.load (i32.const 0)))
        (i32.or (i32.load8_u offset=1 (local.get 6)))
        (global.set $seen (i32.const 1)) (i32.store (i32.const 0) (i32.const 1))
        (if (i32.eq (local.get 7) (i32.const 3)) (then unreachable))";
    let function = module(&items, remembers).unwrap();
    assert_eq!(function.keeps(&body(b"xx")), Ok(true));
    assert_eq!(function.keeps(&body(b"x")), Ok(false));
    assert!(matches!(function.keeps(&body(b"xxx")), Err(FunctionError::Trap(_))));
    assert_eq!(function.keeps(&body(b"x")), Ok(false));
}

#[test]
fn a_runaway_module_is_stopped() {
    assert_eq!(verdict("", "(loop br 0) unreachable"), Err(FunctionError::OutOfFuel));
    let fills = "(loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536)) br 0) unreachable";
    assert_eq!(verdict("", fills), Err(FunctionError::OutOfFuel));
    assert_eq!(verdict("(func $f return_call $f)", "call $f unreachable"), Err(FunctionError::OutOfFuel));
    assert_eq!(verdict("", "(memory.grow (i32.const 254))"), Ok(true));
    assert_eq!(verdict("", "(memory.grow (i32.const 255))"), Err(FunctionError::OutOfMemory));
    let grows_table = "(table.grow (ref.null func) (i32.const 10000))";
    assert_eq!(verdict("(table 1 funcref)", grows_table), Err(FunctionError::OutOfMemory));
    assert!(matches!(verdict("(func $f call $f)", "call $f i32.const 1"), Err(FunctionError::Trap(_))));
    assert!(matches!(verdict("", "(i32.load (i32.const -8))"), Err(FunctionError::Trap(_))));
}

#[test]
fn a_module_that_could_never_judge_is_refused() {
    let refusal = |items: &str| module(items, "i32.const 1").unwrap_err();
    let beside_memory = |items| refusal(&format!("{items} {MEMORY}"));
    assert_eq!(beside_memory(r#"(import "env" "now" (func))"#), FunctionError::Import("env.now".into()));
    assert_eq!(beside_memory("(func $f (loop br 0)) (start $f)"), FunctionError::OutOfFuel);
    assert!(matches!(beside_memory("(func $f unreachable) (start $f)"), FunctionError::Trap(_)));
    assert!(matches!(beside_memory("(table 10001 funcref)"), FunctionError::Trap(_)));
    assert!(matches!(beside_memory("(table 1 funcref) (table 1 funcref)"), FunctionError::Trap(_)));
    assert!(matches!(beside_memory("(memory 1)"), FunctionError::Invalid(_)));
    assert!(matches!(beside_memory("(func (result i32))"), FunctionError::Invalid(_)));
    for size in ["65536", "256", "1 1"] {
        assert_eq!(refusal(&format!(r#"(memory (export "memory") {size})"#)), FunctionError::OutOfMemory, "{size}");
    }
    assert_eq!(refusal("(memory 1)").to_string(), "the module must export a memory named `memory`");
    for keep in ["", r#"(func (export "keep"))"#] {
        let refusal = load(&format!("(module {MEMORY} {keep})")).unwrap_err();
        assert_eq!(refusal.to_string(), "the module must export a function `keep` from eight i32 to one i32");
    }
    assert!(matches!(Function::load(EXAMPLE.as_bytes()), Err(FunctionError::Invalid(_))));
    assert_eq!(Function::load(&vec![0; 262_145]).unwrap_err(), FunctionError::TooLarge { size_bytes: 262_145 });
}

#[test]
fn a_damaged_module_never_panics() {
    let intact = wat::parse_str(EXAMPLE).unwrap();
    proptest!(seeded(1000), |(place: Index, byte: u8)| {
        let mut wasm = intact.clone();
        *place.get_mut(&mut wasm) = byte;
        let _ = Function::load(&wasm).and_then(|function| function.keeps(&body(b"not so urgent")));
    });
}
