//! Selection by tag.

use std::collections::HashMap;

use ogive_filter::{Selector, tag_hash};

use crate::message::Message;

fn tags(expression: &str) -> Selector {
    Selector::tags(expression).unwrap()
}

fn tagged(tag: &str) -> Message {
    Message::new(&[("TAGS", tag)], b"")
}

#[test]
fn a_star_or_nothing_selects_everything() {
    for expression in ["*", "", " ", " * "] {
        assert_eq!(tags(expression), Selector::All);
    }
    assert!(Selector::All.may_match(0) && Selector::All.matches(&Message::new(&[], b"")));
}

#[test]
fn selects_exactly_the_listed_tags() {
    let selector = tags(" paid ||on hold|| a|b || 已发货 || || * ");
    for tag in ["paid", "on hold", "a|b", "已发货", "*"] {
        assert!(selector.may_match(tag_hash(Some(tag))) && selector.matches(&tagged(tag)), "{tag}");
    }
    for tag in ["Paid", " paid", "a", ""] {
        assert!(!selector.may_match(tag_hash(Some(tag))) && !selector.matches(&tagged(tag)), "{tag}");
    }
    assert!(!selector.may_match(tag_hash(None)) && !selector.matches(&Message::new(&[], b"")));
}

#[test]
fn equal_hashes_do_not_fool_it() {
    let mut seen = HashMap::new();
    let mut names = (0..).map(|number| format!("tag{number}"));
    let (one, other) = names.find_map(|tag| Some((seen.insert(tag_hash(Some(&tag)), tag.clone())?, tag))).unwrap();
    assert!(tags(&one).may_match(tag_hash(Some(&other))));
    assert!(!tags(&one).matches(&tagged(&other)));
    let both = tags(&format!("{one}||{other}"));
    assert!(both.matches(&tagged(&one)) && both.matches(&tagged(&other)));
}

#[test]
fn the_stored_hash_never_changes() {
    assert_eq!([None, Some(""), Some("abc")].map(tag_hash), [0, 0x38d3_94c2, 0x892f_3950]);
}

#[test]
fn order_spaces_and_repeats_do_not_count() {
    assert_eq!(tags("a||b"), tags(" b || a || b ||"));
    assert_ne!(tags("a||b"), tags("a||B"));
}

#[test]
fn refuses_separators_alone_and_an_endless_list() {
    let refusal = |expression: &str| Selector::tags(expression).unwrap_err().to_string();
    assert_eq!(refusal(" || "), "expected a tag or `*`, found only `||` at column 1");
    assert_eq!(
        refusal(&"a||".repeat(30_000)),
        "an expression of 90000 bytes passes the limit of 65536 at column 65537"
    );
}
