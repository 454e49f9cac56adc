//! SQL92 by example.

use ogive_filter::Selector;

use crate::message::Message;

fn sql(source: &str) -> Selector {
    Selector::sql(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}

fn refusal(source: &str) -> String {
    Selector::sql(source).unwrap_err().to_string()
}

fn selects(source: &str) -> bool {
    let properties = [
        ("TAGS", "paid"),
        ("one", "1"),
        ("half", "2.5"),
        ("minus", "-3"),
        ("big", "9007199254740993"),
        ("text", "it's 好"),
        ("$_yes", "True"),
        ("nan", "NaN"),
    ];
    sql(source).matches(&Message::new(&properties, b""))
}

/// Checks each condition and its negation, which tells false from unknown.
fn assert_truth(truth: Option<bool>, sources: &[&str]) {
    for source in sources {
        assert_eq!(selects(source), truth == Some(true), "{source}");
        assert_eq!(selects(&format!("NOT ({source})")), truth == Some(false), "NOT ({source})");
    }
}

#[test]
fn a_property_takes_the_type_of_the_literal() {
    assert_truth(Some(true), &["one = 1", "one = 1.0", "one = '1'", "1L = one", "one = .1e1", "one = 10.E-1"]);
    assert_truth(Some(true), &["$_yes = TRUE", "true = $_yes", "text = FALSE", "$_yes", "text = 'it''s 好'"]);
    assert_truth(Some(false), &["one = '1.0'", "$_yes = 'true'", "one", "1 = TRUE", "one = half"]);
}

#[test]
fn numbers_compare_by_value() {
    assert_truth(Some(true), &["half > 1", "half <> 2", "half > one", "one > 0.0", "one <= +1", "minus < -2.5"]);
    assert_truth(Some(true), &["-minus = 3", "minus = - - -3", "big > 9007199254740992", "big <> 9007199254740992"]);
    assert_truth(Some(true), &["one BETWEEN 1 AND 1", "one BETWEEN minus AND half", "half NOT BETWEEN -1 AND 2"]);
    assert_truth(Some(false), &["one < 1", "one > 1", "half BETWEEN 1 AND 2", "one NOT BETWEEN 1 AND 2"]);
}

#[test]
fn texts_are_listed_and_searched() {
    assert_truth(Some(true), &["TAGS IN ('new', 'paid')", "TAGS NOT IN ('Paid')", "text CONTAINS ''''"]);
    assert_truth(Some(true), &["text STARTSWITH 'it'", "text ENDSWITH '好'", "text NOT STARTSWITH '好'"]);
    assert_truth(Some(false), &["text ENDSWITH 'it'", "text NOT CONTAINS 's'", "TAGS IN ('pai')"]);
}

#[test]
fn a_missing_property_is_unknown() {
    assert_truth(None, &["tags = 'paid'", "gap <> 1", "gap > 1", "1 < gap", "gap NOT IN ('a')", "gap", "NULL"]);
    assert_truth(None, &["gap NOT BETWEEN 1 AND 2", "gap = 1 AND TRUE", "gap = 1 OR FALSE"]);
    assert_truth(Some(true), &["gap IS NULL", "one IS NOT NULL", "gap = 1 OR TRUE", "gap > 1 IS NULL"]);
    assert_truth(Some(false), &["gap = 1 AND FALSE", "one IS NULL"]);
}

#[test]
fn rocketmqs_exceptions_to_unknown_are_kept() {
    assert_truth(Some(true), &["gap = hole", "1 <> gap"]);
    assert_truth(
        Some(false),
        &["gap CONTAINS 'a'", "gap NOT CONTAINS 'a'", "text CONTAINS ''", "text NOT ENDSWITH ''"],
    );
}

#[test]
fn a_failed_conversion_skips_the_message_if_it_is_reached() {
    assert_truth(None, &["text > 1", "text <> 1", "nan > 1.5", "text > 1 OR TRUE", "text > 1 AND FALSE"]);
    assert_truth(Some(true), &["TRUE OR text > 1"]);
    assert_truth(Some(false), &["FALSE AND text > 1"]);
}

#[test]
fn operators_bind_as_in_sql() {
    assert_truth(Some(true), &["TRUE OR TRUE AND FALSE", "NOT one = 2", "NOT one IS NULL", "one > 0 = TRUE = $_yes"]);
    assert_truth(Some(false), &["(TRUE OR TRUE) AND FALSE", "NOT FALSE AND FALSE", "one BETWEEN 0 AND 1 AND FALSE"]);
}

#[test]
fn spelling_does_not_count() {
    assert_eq!(sql("a=1and b in('x','y')"), sql("((a) = 1L) /* c */ AND -- d\n b IN ('y', 'x', 'y') -- e"));
    assert_ne!(sql("a = 1"), sql("A = 1"));
    assert_ne!(sql("a = 1"), sql("a = '1'"));
}

#[test]
fn a_refusal_names_the_cause_and_the_place() {
    for (source, expected) in [
        ("", "expected a property or a value, found the end at column 1"),
        ("*", "expected a property or a value, found `*` at column 1"),
        ("s LIKE 'a%'", "expected an operator or the end, found `LIKE` at column 3"),
        ("a + 1 = 2", "expected an operator or the end, found `+` at column 3"),
        ("a = '好好' 好", "expected an operator or the end, found `好` at column 10"),
        ("a != 1", "expected an operator or the end, found `!` at column 3"),
        ("a.b = 1", "expected an operator or the end, found `.` at column 2"),
        ("a = 1)", "expected an operator or the end, found `)` at column 6"),
        ("1 < a < 5", "expected an operator or the end, found `<` at column 7"),
        ("a = 1e", "expected an operator or the end, found `e` at column 6"),
        ("(a = 1", "expected `)`, found the end at column 7"),
        ("a = \"x\"", "expected a property or a value, found `\"` at column 5"),
        ("a = 'it''s", "unclosed quote at column 5"),
        ("a = 1 /*/", "unclosed comment at column 7"),
        ("a = NULL", "NULL takes `IS NULL` or `IS NOT NULL` at column 3"),
        ("a IS 1", "expected `NULL`, found `1` at column 6"),
        ("a > 'text'", "expected a number or a property, found `'text'` at column 5"),
        ("a IN (1)", "expected a text in single quotes, found `1` at column 7"),
        ("'x' IN ('x')", "expected a property, found `'x'` at column 1"),
        ("a NOT NULL", "expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH, found `NULL` at column 7"),
        ("a BETWEEN 5 AND 1", "BETWEEN takes the lower bound first at column 11"),
        ("a = 1 OR 2", "expected a condition, found `2` at column 10"),
        ("'x'", "expected a condition, found `'x'` at column 1"),
        ("a = 1e999", "expected a number that fits 64 bits, found `1e999` at column 5"),
        ("a = 9223372036854775808", "expected a number that fits 64 bits, found `9223372036854775808` at column 5"),
    ] {
        assert_eq!(refusal(source), expected, "{source}");
    }
}

#[test]
fn length_is_bounded() {
    let padded = |len: usize| "one = 1".to_owned() + &" ".repeat(len - 7);
    assert!(selects(&padded(65_536)));
    assert_eq!(refusal(&padded(65_537)), "an expression of 65537 bytes passes the limit of 65536 at column 65537");
}

#[test]
fn no_shape_overflows_half_a_threads_stack() {
    let shapes = || {
        assert!(selects(&("one=2 OR ".repeat(7000) + "TRUE")));
        assert!(selects(&("NOT(one=2)AND ".repeat(4000) + "TRUE")));
        assert!(selects(&("one = 2 = TRUE OR ".repeat(3000) + "TRUE")));
        assert!(selects(&("(one = 1 = TRUE IS NOT NULL) AND ".repeat(1500) + "TRUE")));
        let pushed_down = |links| "(".repeat(60) + "TRUE" + &")".repeat(60) + &" <> FALSE".repeat(links);
        assert!(selects(&[pushed_down(41), pushed_down(41)].join(" AND ")));
        assert!(refusal(&pushed_down(42)).starts_with("nesting passes"));
        assert!(selects(&("NOT ".repeat(100) + "TRUE")));
        assert!(selects(&("FALSE OR TRUE AND TRUE = (".repeat(100) + "TRUE" + &")".repeat(100))));
        assert_eq!(refusal(&"(".repeat(101)), "nesting passes the limit of 100 levels at column 101");
        let ladder = "(".repeat(50) + "a" + &("=a".repeat(40) + ")").repeat(50);
        let endless = ["(", "NOT ", "- ", "+", "a=", "a<(", "a BETWEEN 1 AND ("].map(|piece| piece.repeat(3000));
        for source in endless.into_iter().chain([ladder, "a".to_owned() + &" IS NULL".repeat(3000)]) {
            assert!(refusal(&source).starts_with("nesting passes"), "{source:.30}");
        }
    };
    std::thread::Builder::new().stack_size(1024 * 1024).spawn(shapes).unwrap().join().unwrap();
}
