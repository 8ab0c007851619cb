//! Parses the text of a formula by recursive descent.
//!
//! The result is a flat list of nodes that refer to each other by position. An operand always comes before its
//! operator.

use winnow::ascii::{digit0, digit1, multispace0};
use winnow::combinator::{alt, not, opt, repeat, terminated};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::token::one_of;

use super::formula::Operator;

/// How deeply brackets, calls and conditions may nest.
pub const MAX_NESTING: usize = 64;
pub const MAX_FORMULA_BYTES: usize = 64 << 10;

/// A function that asks about a name, such as `has_event(x)`. Its argument is not evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    HasEvent,
    SourceCount,
    AggregatedCounters,
    CpuIs,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Number(f64),
    /// An event or a metric, with its escapes removed.
    Name(String),
    /// Without its `#`.
    Literal(String),
    Query(Query, String),
    Binary(Operator, usize, usize),
    If {
        condition: usize,
        then: usize,
        otherwise: usize,
    },
}

/// A parsed formula. The last node is its root.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression(pub(super) Vec<Node>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at position {position}{}", if .near.is_empty() { ", the end".to_owned() } else { format!(", before '{}'", .near) })]
pub struct ParseError {
    problem: String,
    /// In characters, from 1.
    position: usize,
    near: String,
}

/// The binary operators, from the lowest precedence to the highest.
const LEVELS: [&[(char, Operator)]; 6] = [
    &[('|', Operator::Or)],
    &[('^', Operator::Xor)],
    &[('&', Operator::And)],
    &[('<', Operator::Less), ('>', Operator::Greater)],
    &[('+', Operator::Add), ('-', Operator::Subtract)],
    &[('*', Operator::Multiply), ('/', Operator::Divide), ('%', Operator::Remainder)],
];

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.:@?".contains(c)
}

fn word(input: &mut &str) -> Result<String, EmptyError> {
    let escaped = ('\\', one_of(['-', ',', '='])).void();
    let typed = repeat::<_, _, (), _, _>(1.., alt((one_of(|c| is_name_char(c) || c == '=').void(), escaped))).take();
    // Some tables do not escape the `=` of a term, so it is accepted in a name that has terms (marked by `@`).
    typed
        .verify(|typed: &str| typed.contains('@') || !typed.contains('='))
        .map(|typed: &str| typed.replace('\\', ""))
        .parse_next(input)
}

/// Parses a number. Names may start with digits too, so digits that are followed by a name's character are no number.
fn number(input: &mut &str) -> Result<f64, EmptyError> {
    let digits = (digit0, opt(('.', digit0)), opt((one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1)));
    terminated(digits.take().parse_to(), not(one_of(is_name_char))).parse_next(input)
}

struct FormulaParser<'a> {
    whole: &'a str,
    rest: &'a str,
    nodes: Vec<Node>,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let mut reader = FormulaParser { whole: text, rest: text, nodes: Vec::new() };
        if text.len() > MAX_FORMULA_BYTES {
            return reader.fail(format!("more than {MAX_FORMULA_BYTES} bytes"));
        }
        reader.conditional(0)?;
        if reader.rest.trim_start().is_empty() { Ok(Self(reader.nodes)) } else { reader.fail("expected an operator") }
    }

    /// The events and metrics that it uses, in every branch.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|node| if let Node::Name(name) = node { Some(name.as_str()) } else { None })
    }
}

impl<'a> FormulaParser<'a> {
    fn fail<T>(&self, problem: impl Into<String>) -> Result<T, ParseError> {
        let rest = self.rest.trim_start();
        let position = self.whole[..self.whole.len() - rest.len()].chars().count() + 1;
        Err(ParseError { problem: problem.into(), position, near: rest.chars().take(20).collect() })
    }

    /// Takes the token if it comes next.
    fn take<T>(&mut self, token: impl Parser<&'a str, T, EmptyError>) -> Option<T> {
        opt((multispace0, token)).parse_next(&mut self.rest).ok().flatten().map(|(_, value)| value)
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.take(word.verify(|found: &str| found == keyword)).is_some()
    }

    fn require(&mut self, sign: char) -> Result<(), ParseError> {
        self.take(sign).map_or_else(|| self.fail(format!("expected '{sign}'")), |_| Ok(()))
    }

    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn conditional(&mut self, depth: usize) -> Result<usize, ParseError> {
        let then = self.binary(0, depth)?;
        if !self.keyword("if") {
            return Ok(then);
        }
        let condition = self.binary(0, depth)?;
        if !self.keyword("else") {
            return self.fail("expected 'else'");
        }
        let otherwise = self.conditional(depth + 1)?;
        Ok(self.push(Node::If { condition, then, otherwise }))
    }

    fn binary(&mut self, level: usize, depth: usize) -> Result<usize, ParseError> {
        let Some(operators) = LEVELS.get(level) else { return self.operand(depth) };
        let mut left = self.binary(level + 1, depth)?;
        while let Some(operator) = operators.iter().find_map(|&(sign, operator)| self.take(sign).map(|_| operator)) {
            let right = self.binary(level + 1, depth)?;
            left = self.push(Node::Binary(operator, left, right));
        }
        Ok(left)
    }

    fn operand(&mut self, depth: usize) -> Result<usize, ParseError> {
        if depth > MAX_NESTING {
            return self.fail(format!("nesting deeper than {MAX_NESTING}"));
        }
        let node = if self.take('(').is_some() {
            let inner = self.conditional(depth + 1)?;
            return self.require(')').map(|()| inner);
        } else if self.take('-').is_some() {
            Node::Binary(Operator::Subtract, self.push(Node::Number(0.0)), self.operand(depth + 1)?)
        } else if let Some((_, name)) = self.take(('#', word)) {
            Node::Literal(name)
        } else if let Some(value) = self.take(alt((number, word.verify(|found: &str| found == "NaN").value(f64::NAN))))
        {
            Node::Number(value)
        } else {
            self.name_or_call(depth)?
        };
        Ok(self.push(node))
    }

    fn name_or_call(&mut self, depth: usize) -> Result<Node, ParseError> {
        let start = self.rest;
        let Some(name) = self.take(word.verify(|found: &str| found != "if" && found != "else")) else {
            return self.fail("expected a number, a name or '('");
        };
        if self.take('(').is_none() {
            return Ok(Node::Name(name));
        }
        let node = match name.as_str() {
            "min" => self.two_arguments(Operator::Min, depth)?,
            "max" => self.two_arguments(Operator::Max, depth)?,
            "d_ratio" => self.two_arguments(Operator::Ratio, depth)?,
            "has_event" => self.query(Query::HasEvent)?,
            "source_count" => self.query(Query::SourceCount)?,
            "aggr_nr" => self.query(Query::AggregatedCounters)?,
            "strcmp_cpuid_str" => self.query(Query::CpuIs)?,
            _ => {
                self.rest = start;
                return self.fail("unknown function");
            }
        };
        self.require(')').map(|()| node)
    }

    fn two_arguments(&mut self, operator: Operator, depth: usize) -> Result<Node, ParseError> {
        let first = self.conditional(depth + 1)?;
        self.require(',')?;
        Ok(Node::Binary(operator, first, self.conditional(depth + 1)?))
    }

    fn query(&mut self, query: Query) -> Result<Node, ParseError> {
        self.take(word).map_or_else(|| self.fail("expected a name"), |name| Ok(Node::Query(query, name)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_keep_their_escaped_signs() {
        let expression = Expression::parse(r"cpu@a.b\,cmask\=1@k - 4k_alias*1e-6 / branch\-misses:u").unwrap();
        assert_eq!(expression.names().collect::<Vec<_>>(), ["cpu@a.b,cmask=1@k", "4k_alias", "branch-misses:u"]);
    }

    #[test]
    fn errors_give_the_position() {
        for (text, message) in [
            ("a + * b", "expected a number, a name or '(' at position 5, before '* b'"),
            ("(a", "expected ')' at position 3, the end"),
            ("a if b", "expected 'else' at position 7, the end"),
            ("1 + sqrt(a)", "unknown function at position 5, before 'sqrt(a)'"),
            ("a b", "expected an operator at position 3, before 'b'"),
        ] {
            assert_eq!(Expression::parse(text).unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn every_kind_of_nesting_has_a_limit() {
        for (open, close) in [("(", ")"), ("-", ""), ("min(1,", ")"), ("1 if 1 else ", "")] {
            let nested = |depth| Expression::parse(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
            assert!(nested(MAX_NESTING).is_ok());
            assert!(nested(5000).unwrap_err().problem.contains("nesting deeper than 64"), "{open}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_text_parses_or_points_inside_itself(text in r"(a|1|\.|e|\(|\)|-|\*|,| if | else |min|#|\\|é){0,16}") {
            match Expression::parse(&text) {
                Ok(expression) => prop_assert!(!expression.0.is_empty()),
                Err(error) => prop_assert!(error.position <= text.chars().count() + 1),
            }
        }
    }
}
