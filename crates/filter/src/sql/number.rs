//! Numbers, as literals and properties spell them.

use std::cmp::Ordering;
use std::ops::Neg;

/// A finite number. Two integers compare exactly, any other pair as floats.
#[derive(Debug, Clone, Copy)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        if let Ok(integer) = text.parse() {
            return Some(Self::Integer(integer));
        }
        match text.parse::<f64>() {
            Ok(float) if float.is_finite() => Some(Self::Float(float)),
            _ => None,
        }
    }

    fn to_float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        match self {
            Self::Integer(integer) if integer != i64::MIN => Self::Integer(-integer),
            _ => Self::Float(-self.to_float()),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => left.partial_cmp(right),
            _ => self.to_float().partial_cmp(&other.to_float()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}
