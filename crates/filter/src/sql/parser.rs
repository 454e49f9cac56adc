//! RocketMQ's SQL92 grammar, by recursive descent.
//!
//! ```text
//! or        = and { OR and }
//! and       = equality { AND equality }
//! equality  = predicate { ( "=" | "<>" ) predicate | IS [NOT] NULL }
//! predicate = operand [ ( "<" | "<=" | ">" | ">=" ) operand
//!                     | [NOT] BETWEEN operand AND operand
//!                     | [NOT] IN "(" text { "," text } ")"
//!                     | [NOT] ( CONTAINS | STARTSWITH | ENDSWITH ) text ]
//! operand   = NOT equality | ( "+" | "-" ) operand | "(" or ")" | name | number | text | TRUE | FALSE | NULL
//! ```

use std::collections::BTreeSet;

use super::OPERAND_BYTES;
use super::expression::{Comparison, Expression, Place, Search};
use super::number::Number;
use super::token::{Kind, Token};
use crate::ParseError;

/// Protects the stack while parsing, evaluating and dropping. Chains of `AND` or `OR` are flat and do not count.
const MAX_NESTING: usize = 100;

const COMPARISONS: [(&str, Comparison); 4] =
    [("<", Comparison::Less), ("<=", Comparison::AtMost), (">=", Comparison::AtLeast), (">", Comparison::Greater)];
const PLACES: [(&str, Place); 3] =
    [("STARTSWITH", Place::Start), ("CONTAINS", Place::Anywhere), ("ENDSWITH", Place::End)];

type Parsed<T = Expression> = Result<T, ParseError>;

/// The condition, and its weight.
pub(super) fn parse(source: &str) -> Parsed<(Expression, usize)> {
    let mut parser = Parser { source, next: Token::read(source, 0)?, nesting: 0, deepest: 0, weight: 0 };
    let first = parser.next;
    let expression = parser.or()?;
    if parser.next.kind != Kind::End {
        return Err(parser.expected("an operator or the end", parser.next));
    }
    let condition = parser.condition(expression, first)?;
    Ok((condition, parser.weight))
}

struct Parser<'a> {
    source: &'a str,
    next: Token<'a>,
    /// How many parentheses, signs and `NOT`s are open.
    nesting: usize,
    /// The deepest level of anything in the current equality.
    deepest: usize,
    /// How many operands there have been. A long text counts as several.
    weight: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed {
        self.chain("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.chain("AND", Self::equality, Expression::And)
    }

    /// Operands with `word` between them. A single one stands for itself, and need not be a condition.
    fn chain(
        &mut self,
        word: &str,
        parse_operand: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let mut operands = Vec::new();
        loop {
            let first = self.next;
            let operand = parse_operand(self)?;
            let has_more = self.accept(word)?;
            if operands.is_empty() && !has_more {
                return Ok(operand);
            }
            operands.push(self.condition(operand, first)?);
            if !has_more {
                return Ok(join(operands));
            }
        }
    }

    fn equality(&mut self) -> Parsed {
        let deepest_outside = self.deepest;
        self.deepest = self.nesting;

        let mut left = self.predicate()?;
        let mut is_chained = false;
        while let Kind::Reserved(operator @ ("=" | "<>" | "IS")) = self.next.kind {
            // `a = b = c` pushes all of `a = b` one level down.
            if is_chained {
                self.note_depth(self.deepest + 1)?;
            }
            is_chained = true;
            left = if operator == "IS" { self.is_null(left)? } else { self.equal(left)? };
        }

        self.deepest = self.deepest.max(deepest_outside);
        Ok(left)
    }

    fn is_null(&mut self, left: Expression) -> Parsed {
        self.advance()?;
        let is_negated = self.accept("NOT")?;
        self.require("NULL")?;
        Ok(not_if(is_negated, Expression::IsNull(Box::new(left))))
    }

    fn equal(&mut self, left: Expression) -> Parsed {
        let operator = self.advance()?;
        let right = self.predicate()?;
        if left == Expression::Null || right == Expression::Null {
            return Err(self.refuse("NULL takes `IS NULL` or `IS NOT NULL`", operator));
        }
        let is_negated = operator.text == "<>";
        Ok(not_if(is_negated, Expression::Equal(Box::new(left), Box::new(right))))
    }

    fn predicate(&mut self) -> Parsed {
        let first = self.next;
        let left = self.operand()?;
        self.rest_of_predicate(left, first)
    }

    /// What follows a predicate's first operand, if anything does. That operand began at `first`.
    fn rest_of_predicate(&mut self, left: Expression, first: Token) -> Parsed {
        if let Some(comparison) = self.accept_any(&COMPARISONS)? {
            let left = self.numeric(left, first)?;
            let right = self.numeric_operand()?;
            return Ok(Expression::Compare { left, comparison, right });
        }

        let is_negated = self.accept("NOT")?;
        if let Some(place) = self.accept_any(&PLACES)? {
            let needle = self.text()?;
            Ok(Expression::Search(Box::new(Search { within: left, place, needle, is_negated })))
        } else if self.accept("BETWEEN")? {
            let value = self.numeric(left, first)?;
            Ok(not_if(is_negated, self.between(value)?))
        } else if self.accept("IN")? {
            let Expression::Property(property) = left else { return Err(self.expected("a property", first)) };
            let list = self.list()?;
            Ok(not_if(is_negated, Expression::In { property, list }))
        } else if is_negated {
            Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH", self.next))
        } else {
            Ok(left)
        }
    }

    fn between(&mut self, value: Box<Expression>) -> Parsed {
        let first = self.next;
        let low = self.numeric_operand()?;
        self.require("AND")?;
        let high = self.numeric_operand()?;
        if matches!((&*low, &*high), (Expression::Number(low), Expression::Number(high)) if low > high) {
            return Err(self.refuse("BETWEEN takes the lower bound first", first));
        }

        let above = Expression::Compare { left: value.clone(), comparison: Comparison::AtLeast, right: low };
        let below = Expression::Compare { left: value, comparison: Comparison::AtMost, right: high };
        Ok(Expression::And(vec![above, below]))
    }

    fn list(&mut self) -> Parsed<BTreeSet<String>> {
        self.require("(")?;
        let mut list = BTreeSet::from([self.text()?]);
        while self.accept(",")? {
            list.insert(self.text()?);
        }
        self.require(")")?;
        Ok(list)
    }

    fn operand(&mut self) -> Parsed {
        let Kind::Reserved(opener @ ("(" | "NOT" | "+" | "-")) = self.next.kind else { return self.atom() };
        self.nesting += 1;
        self.note_depth(self.nesting)?;
        self.advance()?;
        let expression = match opener {
            "(" => self.parenthesized(),
            "NOT" => self.negation(),
            "-" => self.numeric_operand().map(negative),
            _ => self.operand(),
        };
        self.nesting -= 1;
        expression
    }

    /// What follows an opening parenthesis.
    fn parenthesized(&mut self) -> Parsed {
        let inner = self.or()?;
        self.require(")")?;
        Ok(inner)
    }

    /// What follows `NOT`.
    fn negation(&mut self) -> Parsed {
        let first = self.next;
        let inner = self.equality()?;
        let condition = self.condition(inner, first)?;
        Ok(Expression::Not(Box::new(condition)))
    }

    fn atom(&mut self) -> Parsed {
        let token = self.next;
        self.weight += token.text.len().div_ceil(OPERAND_BYTES);
        let atom = match token.kind {
            Kind::Text => return self.text().map(Expression::Text),
            Kind::Name => Expression::Property(token.text.to_owned()),
            Kind::Number => Expression::Number(self.number(token)?),
            Kind::Reserved(word @ ("TRUE" | "FALSE")) => Expression::Boolean(word == "TRUE"),
            Kind::Reserved("NULL") => Expression::Null,
            _ => return Err(self.expected("a property or a value", token)),
        };
        self.advance()?;
        Ok(atom)
    }

    /// An integer that is too large is refused, since as a float it would lose digits.
    fn number(&self, token: Token) -> Parsed<Number> {
        let is_written_as_float = token.text.contains(['.', 'e', 'E']);
        match Number::parse(token.text.trim_end_matches(['l', 'L'])) {
            Some(number @ Number::Integer(_)) => Ok(number),
            Some(number) if is_written_as_float => Ok(number),
            _ => Err(self.expected("a number that fits 64 bits", token)),
        }
    }

    fn text(&mut self) -> Parsed<String> {
        if self.next.kind != Kind::Text {
            return Err(self.expected("a text in single quotes", self.next));
        }
        let quoted = self.advance()?.text;
        let inside = &quoted[1..quoted.len() - 1];
        Ok(inside.replace("''", "'"))
    }

    fn numeric_operand(&mut self) -> Parsed<Box<Expression>> {
        let first = self.next;
        let operand = self.operand()?;
        self.numeric(operand, first)
    }

    /// Refuses an expression that can never be a number. It began at `first`.
    fn numeric(&self, expression: Expression, first: Token) -> Parsed<Box<Expression>> {
        match expression {
            Expression::Number(_) | Expression::Property(_) | Expression::Negative(_) => Ok(Box::new(expression)),
            _ => Err(self.expected("a number or a property", first)),
        }
    }

    /// Refuses an expression that can never be true or false. It began at `first`.
    fn condition(&self, expression: Expression, first: Token) -> Parsed {
        match expression {
            Expression::Number(_) | Expression::Text(_) | Expression::Negative(_) => {
                Err(self.expected("a condition", first))
            }
            _ => Ok(expression),
        }
    }

    /// Records that something lies at `level`, and refuses a level beyond the limit.
    fn note_depth(&mut self, level: usize) -> Parsed<()> {
        self.deepest = self.deepest.max(level);
        if level > MAX_NESTING {
            return Err(self.refuse(format!("nesting passes the limit of {MAX_NESTING} levels"), self.next));
        }
        Ok(())
    }

    /// Takes the next token.
    fn advance(&mut self) -> Parsed<Token<'a>> {
        let following = Token::read(self.source, self.next.at_byte + self.next.text.len())?;
        Ok(std::mem::replace(&mut self.next, following))
    }

    /// Takes the next token if it is among `choices`, and returns what it stands for.
    fn accept_any<T: Copy>(&mut self, choices: &[(&str, T)]) -> Parsed<Option<T>> {
        let Kind::Reserved(next) = self.next.kind else { return Ok(None) };
        let Some(&(_, meaning)) = choices.iter().find(|(word, _)| *word == next) else { return Ok(None) };
        self.advance()?;
        Ok(Some(meaning))
    }

    fn accept(&mut self, word: &str) -> Parsed<bool> {
        let is_next = matches!(self.next.kind, Kind::Reserved(next) if next == word);
        if is_next {
            self.advance()?;
        }
        Ok(is_next)
    }

    fn require(&mut self, word: &str) -> Parsed<()> {
        if self.accept(word)? { Ok(()) } else { Err(self.expected(&format!("`{word}`"), self.next)) }
    }

    fn expected(&self, wanted: &str, found: Token) -> ParseError {
        match found.kind {
            Kind::End => self.refuse(format!("expected {wanted}, found the end"), found),
            _ => self.refuse(format!("expected {wanted}, found `{:.40}`", found.text), found),
        }
    }

    fn refuse(&self, cause: impl Into<String>, token: Token) -> ParseError {
        ParseError::new(self.source, token.at_byte, cause)
    }
}

fn not_if(is_negated: bool, expression: Expression) -> Expression {
    if is_negated { Expression::Not(Box::new(expression)) } else { expression }
}

fn negative(operand: Box<Expression>) -> Expression {
    match *operand {
        Expression::Number(number) => Expression::Number(-number),
        _ => Expression::Negative(operand),
    }
}
