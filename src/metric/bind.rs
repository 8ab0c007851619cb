//! Binds a parsed formula: replaces each name in it by an event, a constant or another metric's formula.
//!
//! The [`Binder`] walks the expression, asks an [`Environment`] what each name means, and appends steps to a
//! [`Formula`]. It folds constants on the way. When a condition is constant, as in `a if #smt_on else b`, only the
//! chosen branch is bound, so the events of the other branch need not exist on this machine.
//!
//! A metric may have several definitions, for different CPUs. They are tried in order, and the steps of one that fails
//! are discarded. If all fail, the most useful of their reasons is reported.

use super::formula::{Formula, Input, Operator, Step};
use super::parse::{Expression, Node, ParseError, Query};
use crate::sorting::SortedMap;

/// The longest allowed chain of metrics that refer to other metrics.
pub const MAX_REFERENCE_DEPTH: usize = 32;
/// How deeply operations may nest, counted through all referenced metrics. It keeps the stack from overflowing.
const MAX_OPERATION_DEPTH: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Term(usize),
    /// A term that counts nanoseconds, which formulas take as seconds.
    Time(usize),
    Duration,
    Constant(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Definition<'a> {
    pub formula: &'a str,
    /// What kind of traffic it counts; may be empty.
    pub basis: &'a str,
    /// The metric's description. A formula of `NaN` marks a metric as unavailable, and this text then says why.
    pub description: &'a str,
}

/// Why an event or a literal is not available.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Lack {
    pub reason: String,
    pub weight: Weight,
}

/// How useful a reason is to the user. When every definition of a metric fails, the most useful reason is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// The user cannot change it. This says little, since most definitions are for other CPUs and lack an event here.
    #[default]
    Lasting,
    /// The user can do something about it.
    Fixable,
    /// The definition is the one for this machine and target, and only this stands in its way.
    Decisive,
}

impl Lack {
    pub fn lasting(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), weight: Weight::Lasting }
    }

    pub fn fixable(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), weight: Weight::Fixable }
    }

    pub fn decisive(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), weight: Weight::Decisive }
    }
}

pub trait Environment<'a> {
    /// Empty if `name` is no metric. Of several, the first that can be bound is used.
    fn definitions(&self, name: &str) -> Vec<Definition<'a>>;
    fn event(&mut self, name: &str) -> Result<Operand, Lack>;
    fn literal(&mut self, name: &str) -> Result<f64, Lack>;
    fn cpu_is(&self, pattern: &str) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    #[error("the formula of {metric}: {source}")]
    Syntax { metric: String, source: ParseError },
    #[error("{} refers to itself: {}", .0[0], .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("{0} nests more than {MAX_REFERENCE_DEPTH} metrics, or {MAX_OPERATION_DEPTH} operations, deep")]
    TooDeep(String),
    /// The formula is valid, but it cannot be measured on this machine or target.
    #[error("{0}")]
    Unavailable(Lack),
}

/// Which definitions a bound metric came from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Used<'a> {
    /// The first basis that is stated by the metric or by a metric that it refers to.
    pub basis: &'a str,
    /// The position of its own definition among those of its name.
    pub alternative: usize,
}

pub struct Binder<'a, 'e> {
    environment: &'e mut dyn Environment<'a>,
    steps: Vec<Step>,
    /// The step of each metric so far, by lower-case name.
    bound: SortedMap<String, usize>,
    path: Vec<String>,
    depth: usize,
    bases: Vec<&'a str>,
    /// Which definition was chosen for the metric that was bound last. In the end, that is the outermost metric.
    alternative: usize,
}

impl<'a, 'e> Binder<'a, 'e> {
    pub fn metric(environment: &'e mut dyn Environment<'a>, name: &str) -> Result<(Formula, Used<'a>), BindError> {
        let mut binder = Self::new(environment);
        let result = binder.name(name)?;
        let basis = binder.bases.iter().copied().find(|basis| !basis.is_empty()).unwrap_or("");
        let alternative = binder.alternative;
        Ok((binder.finish(result), Used { basis, alternative }))
    }

    /// A threshold may use the metric that it belongs to.
    pub fn threshold(environment: &'e mut dyn Environment<'a>, metric: &str, text: &str) -> Result<Formula, BindError> {
        let mut binder = Self::new(environment);
        let result = binder.text(metric, text)?;
        Ok(binder.finish(result))
    }

    fn new(environment: &'e mut dyn Environment<'a>) -> Self {
        Self {
            environment,
            steps: Vec::new(),
            bound: SortedMap::default(),
            path: Vec::new(),
            depth: 0,
            bases: Vec::new(),
            alternative: 0,
        }
    }

    fn finish(mut self, result: usize) -> Formula {
        self.steps.push(self.steps[result]);
        Formula(self.steps)
    }

    fn push(&mut self, step: Step) -> usize {
        self.steps.push(match step {
            Step::Number(value) if !value.is_finite() => Step::Undefined,
            step => step,
        });
        self.steps.len() - 1
    }

    fn binary(&mut self, operator: Operator, left: usize, right: usize) -> usize {
        match (self.steps[left], self.steps[right]) {
            (Step::Number(left), Step::Number(right)) => self.push(Step::Number(operator.apply(left, right))),
            _ => self.push(Step::Binary(operator, left, right)),
        }
    }

    fn text(&mut self, metric: &str, text: &str) -> Result<usize, BindError> {
        let expression =
            Expression::parse(text).map_err(|source| BindError::Syntax { metric: metric.to_owned(), source })?;
        self.node(&expression, expression.0.len() - 1)
    }

    fn too_deep(&self) -> BindError {
        BindError::TooDeep(self.path.first().cloned().unwrap_or_else(|| "a threshold".to_owned()))
    }

    fn node(&mut self, expression: &Expression, index: usize) -> Result<usize, BindError> {
        if self.depth > MAX_OPERATION_DEPTH {
            return Err(self.too_deep());
        }
        self.depth += 1;
        let step = match &expression.0[index] {
            Node::Binary(operator, left, right) => {
                self.node(expression, *left).and_then(|left| match (operator, self.steps[left]) {
                    // If a constant left side decides the result, the right side is skipped, so its events need not
                    // exist.
                    (Operator::And, Step::Number(0.0)) => Ok(left),
                    (Operator::Or, Step::Number(1.0)) => Ok(left),
                    _ => self.node(expression, *right).map(|right| self.binary(*operator, left, right)),
                })
            }
            Node::If { condition, then, otherwise } => self.conditional(expression, [*condition, *then, *otherwise]),
            Node::Name(name) => self.name(name),
            Node::Number(value) => Ok(self.push(Step::Number(*value))),
            Node::Literal(name) => self
                .environment
                .literal(name)
                .map(|value| self.push(Step::Number(value)))
                .map_err(BindError::Unavailable),
            Node::Query(query, name) => self.query(*query, name),
        };
        self.depth -= 1;
        step
    }

    fn conditional(
        &mut self,
        expression: &Expression,
        [condition, then, otherwise]: [usize; 3],
    ) -> Result<usize, BindError> {
        let condition = self.node(expression, condition)?;
        if let Step::Number(known) = self.steps[condition] {
            return self.node(expression, if known != 0.0 { then } else { otherwise });
        }
        let (then, otherwise) = (self.node(expression, then)?, self.node(expression, otherwise)?);
        Ok(self.push(Step::If { condition, then, otherwise }))
    }

    fn query(&mut self, query: Query, name: &str) -> Result<usize, BindError> {
        let truth = |holds: bool| Step::Number(u8::from(holds).into());
        let step = match query {
            Query::CpuIs => truth(self.environment.cpu_is(name)),
            Query::HasEvent => truth(self.environment.event(name).is_ok()),
            Query::SourceCount | Query::AggregatedCounters => {
                match self.environment.event(name).map_err(BindError::Unavailable)? {
                    Operand::Term(term) if query == Query::SourceCount => Step::Input(Input::Boxes(term)),
                    Operand::Term(term) => Step::Input(Input::Counters(term)),
                    _ => Step::Number(1.0),
                }
            }
        };
        Ok(self.push(step))
    }

    fn name(&mut self, name: &str) -> Result<usize, BindError> {
        let key = name.to_lowercase();
        if let Some(&step) = self.bound.get(&key) {
            return Ok(step);
        }
        let definitions = self.environment.definitions(name);
        let step = if definitions.is_empty() { self.event(name)? } else { self.first_that_binds(name, &definitions)? };
        self.bound.insert(key, step);
        Ok(step)
    }

    fn event(&mut self, name: &str) -> Result<usize, BindError> {
        Ok(match self.environment.event(name).map_err(BindError::Unavailable)? {
            Operand::Term(term) => self.push(Step::Input(Input::Count(term))),
            Operand::Duration => self.push(Step::Input(Input::Seconds)),
            Operand::Constant(value) => self.push(Step::Number(value)),
            Operand::Time(term) => {
                let (nanoseconds, billion) = (self.push(Step::Input(Input::Count(term))), self.push(Step::Number(1e9)));
                self.binary(Operator::Divide, nanoseconds, billion)
            }
        })
    }

    /// Binds the first definition that is available. If none is, it reports the most useful reason. A tie goes to the
    /// earliest definition, except among lasting reasons, where it goes to the last.
    fn first_that_binds(&mut self, name: &str, definitions: &[Definition<'a>]) -> Result<usize, BindError> {
        if let Some(start) = self.path.iter().position(|earlier| earlier.eq_ignore_ascii_case(name)) {
            return Err(BindError::Cycle([&self.path[start..], &[name.to_owned()]].concat()));
        } else if self.path.len() >= MAX_REFERENCE_DEPTH {
            return Err(self.too_deep());
        }
        self.path.push(name.to_owned());
        let (steps, bases) = (self.steps.len(), self.bases.len());
        let mut lack = Lack::default();
        for (alternative, definition) in definitions.iter().enumerate() {
            self.bases.push(definition.basis);
            let outcome = match definition.formula {
                "NaN" if !definition.description.is_empty() => {
                    Err(BindError::Unavailable(Lack::lasting(definition.description)))
                }
                formula => self.text(name, formula),
            };
            let Err(BindError::Unavailable(latest)) = outcome else {
                self.path.pop();
                self.alternative = alternative;
                return outcome;
            };
            lack = if latest.weight > lack.weight || lack.weight == Weight::Lasting { latest } else { lack };
            self.steps.truncate(steps);
            self.bases.truncate(bases);
            self.bound.retain(|_, step| *step < steps);
        }
        self.path.pop();
        Err(BindError::Unavailable(lack))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::metric::NoValue;

    /// The events are `a` = 6, `b` = 3, `zero`, and `idle`, which never ran.
    struct Table<'a>(&'a [(&'a str, &'a str)]);

    impl<'a> Environment<'a> for Table<'a> {
        fn definitions(&self, name: &str) -> Vec<Definition<'a>> {
            let named = self.0.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name));
            named.map(|&(_, formula)| Definition { formula, basis: "", description: "" }).collect()
        }

        fn event(&mut self, name: &str) -> Result<Operand, Lack> {
            ["a", "b", "zero", "idle"]
                .iter()
                .position(|known| *known == name)
                .map(Operand::Term)
                .ok_or(Lack::lasting(name))
        }

        fn literal(&mut self, _: &str) -> Result<f64, Lack> {
            Ok(1.0)
        }

        fn cpu_is(&self, _: &str) -> bool {
            false
        }
    }

    fn bind(metrics: &[(&str, &str)]) -> Result<Formula, BindError> {
        Binder::metric(&mut Table(metrics), metrics[0].0).map(|(formula, _)| formula)
    }

    fn value(formula: &str) -> Result<f64, NoValue> {
        bind(&[("m", formula)]).unwrap().evaluate(|input| match input {
            Input::Count(term) => [6.0, 3.0, 0.0].get(term).copied().ok_or(NoValue::Uncounted(term)),
            _ => Ok(4.0),
        })
    }

    #[test]
    fn operators_bind_as_documented() {
        for (formula, expected) in [
            ("a - b - 1 + 2 * -b", -4.0),
            ("a / b / 2", 1.0),
            ("7.9 % b", 1.0),
            ("a > b & b > a | 1 ^ 1", 0.0),
            ("a & b", 1.0),
            ("1 if zero else 2 if a < b else 3", 3.0),
            ("max(min(a, b), 1e-1) + d_ratio(a, zero) + source_count(a)", 7.0),
            ("a if #smt_on else nowhere", 6.0),
            ("nowhere if has_event(nowhere) else b", 3.0),
        ] {
            assert_eq!(value(formula), Ok(expected), "{formula}");
        }
    }

    #[test]
    fn what_was_not_counted_or_has_no_result_is_never_zero() {
        for formula in ["d_ratio(a, idle)", "max(idle, 0)", "0 * idle", "1 if idle > 0 else 0"] {
            assert_eq!(value(formula), Err(NoValue::Uncounted(3)), "{formula}");
        }
        for formula in ["a / zero", "a % zero", "NaN"] {
            assert_eq!(value(formula), Err(NoValue::Undefined), "{formula}");
        }
    }

    #[test]
    fn a_failed_alternative_leaves_no_events_behind() {
        let formula = bind(&[("m", "a + nowhere"), ("m", "b")]).unwrap();
        assert!(formula.terms().all(|term| term == 1));
    }

    #[test]
    fn cycles_are_named_and_depth_is_limited() {
        let cycle = bind(&[("top", "m"), ("m", "1 + N"), ("n", "m")]).unwrap_err();
        assert_eq!(cycle.to_string(), "m refers to itself: m -> N -> m");
        // Doubling at each level would take 2^31 steps if references were expanded.
        let chain: Vec<_> = (0..40).map(|level| (format!("m{level}"), format!("m{0} + m{0}", level + 1))).collect();
        let mut chain: Vec<(&str, &str)> =
            chain.iter().map(|(name, formula)| (name.as_str(), formula.as_str())).collect();
        assert_eq!(bind(&chain), Err(BindError::TooDeep("m0".into())));
        chain[31].1 = "a";
        assert_eq!(bind(&chain).unwrap().evaluate(|_| Ok(1.0)), Ok(2f64.powi(31)));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn folding_constants_changes_no_value(text in r"X( [-+*<>&|^] X){0,3}( if X else X)?", picks in prop::collection::vec(0..3usize, 6)) {
            let fill = |names: [&str; 3]| picks.iter().fold(text.clone(), |text, &pick| text.replacen('X', names[pick], 1));
            prop_assert_eq!(value(&fill(["a", "b", "zero"])), value(&fill(["6", "3", "0"])));
        }
    }
}
