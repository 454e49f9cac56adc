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
use super::expression::{Expression, Order, Place};
use super::number::Number;
use super::token::{Kind, Token};
use crate::ParseError;

/// Protects the stack while parsing, evaluating and dropping. Chains of `AND` or `OR` are flat and do not count.
const MAX_NESTING: usize = 100;

const ORDERS: [(&str, Order); 4] =
    [("<", Order::Less), ("<=", Order::AtMost), (">=", Order::AtLeast), (">", Order::Greater)];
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
    Ok((parser.condition(expression, first)?, parser.weight))
}

struct Parser<'a> {
    source: &'a str,
    next: Token<'a>,
    nesting: usize,
    /// The lowest level of anything in the current equality.
    deepest: usize,
    /// The operands so far. A long text counts as several.
    weight: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed {
        self.chain("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.chain("AND", Self::equality, Expression::And)
    }

    fn chain(&mut self, word: &str, link: fn(&mut Self) -> Parsed, join: fn(Vec<Expression>) -> Expression) -> Parsed {
        let mut links = Vec::new();
        loop {
            let first = self.next;
            let expression = link(self)?;
            let more = self.accept(word)?;
            if links.is_empty() && !more {
                return Ok(expression);
            }
            links.push(self.condition(expression, first)?);
            if !more {
                return Ok(join(links));
            }
        }
    }

    fn equality(&mut self) -> Parsed {
        let around = std::mem::replace(&mut self.deepest, self.nesting);
        let mut left = self.predicate()?;
        let mut chained = false;
        while let Kind::Reserved(operator @ ("=" | "<>" | "IS")) = self.next.kind {
            // `a = b = c` pushes all of `a = b` one level down.
            if std::mem::replace(&mut chained, true) {
                self.reach(self.deepest + 1)?;
            }
            left = if operator == "IS" { self.is_null(left)? } else { self.equal(left)? };
        }
        self.deepest = self.deepest.max(around);
        Ok(left)
    }

    fn is_null(&mut self, left: Expression) -> Parsed {
        self.advance()?;
        let negated = self.accept("NOT")?;
        self.require("NULL")?;
        Ok(not_if(negated, Expression::IsNull(Box::new(left))))
    }

    fn equal(&mut self, left: Expression) -> Parsed {
        let operator = self.advance()?;
        let right = self.predicate()?;
        if left == Expression::Null || right == Expression::Null {
            return Err(self.refuse("NULL takes `IS NULL` or `IS NOT NULL`", operator));
        }
        Ok(not_if(operator.text == "<>", Expression::Equal(Box::new(left), Box::new(right))))
    }

    fn predicate(&mut self) -> Parsed {
        let first = self.next;
        let left = self.operand()?;
        self.test(left, first)
    }

    /// What follows a predicate's first operand, if anything does.
    fn test(&mut self, left: Expression, first: Token) -> Parsed {
        if let Some(order) = self.accept_any(&ORDERS)? {
            let left = self.numeric(left, first)?;
            return Ok(Expression::Compare(left, order, self.numeric_operand()?));
        }
        let negated = self.accept("NOT")?;
        if let Some(place) = self.accept_any(&PLACES)? {
            Ok(Expression::Find { within: Box::new(left), place, needle: self.text()?, wanted: !negated })
        } else if self.accept("BETWEEN")? {
            Ok(not_if(negated, self.between(self.numeric(left, first)?)?))
        } else if self.accept("IN")? {
            let Expression::Property(property) = left else { return Err(self.expected("a property", first)) };
            Ok(not_if(negated, Expression::In { property, list: self.list()? }))
        } else if negated {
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
        let above = Expression::Compare(value.clone(), Order::AtLeast, low);
        Ok(Expression::And(vec![above, Expression::Compare(value, Order::AtMost, high)]))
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
        self.reach(self.nesting)?;
        self.advance()?;
        let first = self.next;
        let expression = match opener {
            "(" => self.or().and_then(|inner| self.require(")").map(|()| inner)),
            "NOT" => self.equality().and_then(|inner| Ok(not_if(true, self.condition(inner, first)?))),
            "-" => self.numeric_operand().map(negative),
            _ => self.operand(),
        };
        self.nesting -= 1;
        expression
    }

    fn atom(&mut self) -> Parsed {
        let token = self.next;
        self.weight += token.text.len().div_ceil(OPERAND_BYTES);
        let atom = match token.kind {
            Kind::Text => return self.text().map(Expression::Text),
            Kind::Name => Expression::Property(token.text.to_owned()),
            Kind::Number => match Number::parse(token.text.trim_end_matches(['l', 'L'])) {
                Some(number @ Number::Integer(_)) => Expression::Number(number),
                Some(number) if token.text.contains(['.', 'e', 'E']) => Expression::Number(number),
                _ => return Err(self.expected("a number that fits 64 bits", token)),
            },
            Kind::Reserved(word @ ("TRUE" | "FALSE")) => Expression::Boolean(word == "TRUE"),
            Kind::Reserved("NULL") => Expression::Null,
            _ => return Err(self.expected("a property or a value", token)),
        };
        self.advance()?;
        Ok(atom)
    }

    fn text(&mut self) -> Parsed<String> {
        let inside = self.next.text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
        let text = inside.ok_or_else(|| self.expected("a text in single quotes", self.next))?;
        self.advance()?;
        Ok(text.replace("''", "'"))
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

    fn reach(&mut self, level: usize) -> Parsed<()> {
        self.deepest = self.deepest.max(level);
        if level > MAX_NESTING {
            return Err(self.refuse(format!("nesting passes the limit of {MAX_NESTING} levels"), self.next));
        }
        Ok(())
    }

    fn advance(&mut self) -> Parsed<Token<'a>> {
        let following = Token::read(self.source, self.next.at_byte + self.next.text.len())?;
        Ok(std::mem::replace(&mut self.next, following))
    }

    fn accept_any<T: Copy>(&mut self, choices: &[(&str, T)]) -> Parsed<Option<T>> {
        let Kind::Reserved(next) = self.next.kind else { return Ok(None) };
        let choice = choices.iter().find(|(word, _)| *word == next);
        choice.map(|&(_, meaning)| self.advance().map(|_| meaning)).transpose()
    }

    fn accept(&mut self, word: &str) -> Parsed<bool> {
        Ok(self.accept_any(&[(word, ())])?.is_some())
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

fn not_if(negated: bool, expression: Expression) -> Expression {
    if negated { Expression::Not(Box::new(expression)) } else { expression }
}

fn negative(operand: Box<Expression>) -> Expression {
    match *operand {
        Expression::Number(number) => Expression::Number(-number),
        _ => Expression::Negative(operand),
    }
}
