//! SQL92 against generated conditions, whose meaning a much simpler model gives.

use ogive_filter::Selector;
use proptest::prelude::*;
use proptest::sample::select;

use crate::message::Message;
use crate::seeded;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// The properties a, b and c, in halves.
type Halves = [Option<i8>; 3];

#[derive(Debug, Clone)]
enum Condition {
    Compare(usize, &'static str, i8),
    Between(usize, i8, i8),
    In(usize, Vec<i8>),
    IsNull(usize),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

fn number(halves: i8) -> String {
    (f64::from(halves) / 2.0).to_string()
}

impl Condition {
    /// 0 is false, 1 unknown and 2 true, so that AND is the least of its operands and OR the greatest.
    fn truth(&self, values: &Halves) -> u8 {
        let test = |name: &usize, test: &dyn Fn(i8) -> bool| values[*name].map_or(1, |value| 2 * u8::from(test(value)));
        match self {
            Self::Compare(name, operator, other) => {
                test(name, &|value| operator.contains(["<", "=", ">"][(value.cmp(other) as i8 + 1) as usize]))
            }
            Self::Between(name, low, high) => test(name, &|value| (*low..=*high).contains(&value)),
            Self::In(name, list) => test(name, &|value| list.contains(&value)),
            Self::IsNull(name) => 2 * u8::from(values[*name].is_none()),
            Self::Not(inner) => 2 - inner.truth(values),
            Self::And(all) => all.iter().map(|inner| inner.truth(values)).min().unwrap(),
            Self::Or(any) => any.iter().map(|inner| inner.truth(values)).max().unwrap(),
        }
    }

    /// Prints with only the parentheses that precedence needs, or with all of them.
    fn print(&self, context: u8, spare: bool) -> String {
        let join = |operands: &[Self], word, binding| {
            operands.iter().map(|operand| operand.print(binding, spare)).collect::<Vec<_>>().join(word)
        };
        let (binding, text) = match self {
            Self::Compare(name, operator, other) => (3, format!("{} {operator} {}", NAMES[*name], number(*other))),
            Self::Between(name, low, high) => {
                (3, format!("{} BETWEEN {} AND {}", NAMES[*name], number(*low), number(*high)))
            }
            Self::In(name, list) => {
                let list: Vec<_> = list.iter().map(|item| number(*item)).collect();
                (3, format!("{} IN ('{}')", NAMES[*name], list.join("', '")))
            }
            Self::IsNull(name) => (3, format!("{} IS NULL", NAMES[*name])),
            Self::Not(inner) => (3, format!("NOT {}", inner.print(2, spare))),
            Self::And(all) => (2, join(all, " AND ", 2)),
            Self::Or(any) => (1, join(any, " OR ", 1)),
        };
        if spare || binding <= context { format!("({text})") } else { text }
    }
}

fn condition() -> impl Strategy<Value = Condition> {
    let name = || 0..NAMES.len();
    let halves = || -4..=4_i8;
    let leaf = prop_oneof![
        (name(), select(&["=", "<>", "<", "<=", ">", ">="][..]), halves())
            .prop_map(|(name, operator, other)| Condition::Compare(name, operator, other)),
        (name(), halves(), 0..4_i8).prop_map(|(name, low, width)| Condition::Between(name, low, low + width)),
        (name(), prop::collection::vec(halves(), 1..4)).prop_map(|(name, list)| Condition::In(name, list)),
        name().prop_map(Condition::IsNull),
    ];
    leaf.prop_recursive(4, 24, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(|inner| Condition::Not(Box::new(inner))),
            prop::collection::vec(inner.clone(), 2..4).prop_map(Condition::And),
            prop::collection::vec(inner, 2..4).prop_map(Condition::Or),
        ]
    })
}

/// Pieces of the language in any order, and now and then any character.
fn soup() -> impl Strategy<Value = String> {
    let pieces =
        "a b a b ( ) NOT AND OR IS NULL IN BETWEEN CONTAINS TRUE = <> < >= + - , ' 'x' '' 1 2.5 e L . /* */ -- ||";
    let piece = prop_oneof![
        20 => select(pieces.split(' ').collect::<Vec<_>>()).prop_map(str::to_owned),
        8 => Just(" ".to_owned()),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 0..10).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn agrees_with_the_model(condition in condition(), values in prop::array::uniform3(prop::option::of(-4..=4_i8))) {
        let texts = values.map(|value| value.map(number));
        let properties: Vec<_> = NAMES.iter().zip(&texts).filter_map(|(name, text)| Some((*name, text.as_deref()?))).collect();
        let selected = Selector::sql(&condition.print(0, false))?.matches(&Message::new(&properties, b""));
        prop_assert_eq!(selected, condition.truth(&values) == 2);
    }

    #[test]
    fn every_print_of_a_condition_parses_to_the_same(condition in condition()) {
        let ornate = condition.print(0, true).to_lowercase().replace(' ', "\t/* OR */ ");
        prop_assert_eq!(Selector::sql(&condition.print(0, false))?, Selector::sql(&ornate)?);
    }

    #[test]
    fn what_follows_a_whole_condition_is_refused_in_its_place(
        condition in condition(),
        rest in select(&["LIKE 'a%'", "+ 1", ")", "a", "1", "'x'", ";", "&& b = 1"][..]),
    ) {
        let source = condition.print(0, false);
        let refusal = Selector::sql(&format!("{source} {rest}")).unwrap_err().to_string();
        let place = format!(" at column {}", source.len() + 2);
        prop_assert!(refusal.ends_with(&place), "{}", refusal);
    }
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn never_panics(source in soup(), value in soup()) {
        let message = Message::new(&[("a", &value), ("TAGS", &value)], b"");
        for selector in [Selector::sql(&source), Selector::tags(&source)].into_iter().flatten() {
            selector.matches(&message);
        }
    }
}
