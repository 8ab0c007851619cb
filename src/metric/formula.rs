//! A formula whose names are all bound, so that it needs neither tables nor a machine.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Or,
    Xor,
    And,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// A division that gives 0 for a divisor of 0.
    Ratio,
}

impl Operator {
    pub fn apply(self, left: f64, right: f64) -> f64 {
        let truth = |holds: bool| f64::from(u8::from(holds));
        match self {
            Self::Or => truth(left != 0.0 || right != 0.0),
            Self::Xor => truth((left != 0.0) != (right != 0.0)),
            Self::And => truth(left != 0.0 && right != 0.0),
            Self::Less => truth(left < right),
            Self::Greater => truth(left > right),
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide if right == 0.0 => f64::NAN,
            Self::Ratio if right == 0.0 => 0.0,
            Self::Divide | Self::Ratio => left / right,
            Self::Remainder => left.trunc() % right.trunc(),
            // With an undefined operand these give the second, which the vendors' formulas rely on.
            Self::Min if left < right => left,
            Self::Max if left > right => left,
            Self::Min | Self::Max => right,
        }
    }
}

/// What a formula reads from a row. The numbers name terms, each of which is one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Count(usize),
    /// How many PMUs the count is summed from.
    Boxes(usize),
    /// How many counters it is summed from.
    Counters(usize),
    Seconds,
}

/// Recordings store these, so a variant keeps its name and meaning.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Number(f64),
    Undefined,
    Input(Input),
    Binary(Operator, usize, usize),
    If { condition: usize, then: usize, otherwise: usize },
}

/// A list of steps. Each may use the results of earlier ones, and the last gives the formula's value. A metric that is
/// used twice is computed once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Formula(pub(super) Vec<Step>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoValue {
    /// This term has no count.
    Uncounted(usize),
    /// The arithmetic has no result, as for a division by 0.
    Undefined,
}

impl Input {
    fn term_mut(&mut self) -> Option<&mut usize> {
        match self {
            Self::Count(term) | Self::Boxes(term) | Self::Counters(term) => Some(term),
            Self::Seconds => None,
        }
    }
}

impl Formula {
    fn inputs(&self) -> impl Iterator<Item = Input> + '_ {
        self.0.iter().filter_map(|step| if let Step::Input(input) = step { Some(*input) } else { None })
    }

    /// Returns the terms that the formula reads, in order of use and with repeats.
    pub fn terms(&self) -> impl Iterator<Item = usize> + '_ {
        self.inputs().filter_map(|mut input| input.term_mut().copied())
    }

    pub fn uses_time(&self) -> bool {
        self.inputs().any(|input| input == Input::Seconds)
    }

    pub fn renumber_terms(&mut self, new_number: impl Fn(usize) -> usize) {
        let inputs =
            self.0.iter_mut().filter_map(|step| if let Step::Input(input) = step { input.term_mut() } else { None });
        inputs.for_each(|term| *term = new_number(*term));
    }

    /// Computes the formula's value. Any operation on a missing count is missing too, even `max` and `d_ratio`, so a
    /// missing count is never taken for 0.
    pub fn evaluate(&self, read: impl Fn(Input) -> Result<f64, NoValue>) -> Result<f64, NoValue> {
        let mut values: Vec<Result<f64, NoValue>> = Vec::with_capacity(self.0.len());
        for step in &self.0 {
            // A formula from a damaged recording may refer to a step that does not exist.
            let earlier = |step: usize| values.get(step).copied().unwrap_or(Err(NoValue::Undefined));
            values.push(match *step {
                Step::Number(value) => Ok(value),
                Step::Undefined => Ok(f64::NAN),
                Step::Input(input) => read(input),
                Step::Binary(operator, left, right) => {
                    earlier(left).and_then(|left| Ok(operator.apply(left, earlier(right)?)))
                }
                Step::If { condition, then, otherwise } => {
                    earlier(condition).and_then(|holds| earlier(if holds != 0.0 { then } else { otherwise }))
                }
            });
        }
        let value = values.pop().unwrap_or(Err(NoValue::Undefined))?;
        if value.is_finite() { Ok(value) } else { Err(NoValue::Undefined) }
    }
}
