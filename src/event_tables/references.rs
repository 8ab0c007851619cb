//! Finds the metrics of a table that refer to themselves, or whose references nest too deeply.
//!
//! It searches the references depth first. Unlike binding, it follows both branches of every condition, so it finds a
//! fault that would show only on some machines.

use super::MetricRow;
use crate::metric::{BindError, Expression, MAX_REFERENCE_DEPTH};
use crate::sorting::SortedMap;

struct ReferenceSearch<'a> {
    rows: Vec<MetricRow<'a>>,
    /// By lower-case name, and PMU.
    positions: SortedMap<(String, &'a str), usize>,
    /// How many metrics deep each one goes, once that is known.
    depths: SortedMap<usize, usize>,
    path: Vec<usize>,
}

/// Checks a table of metrics. The error gives the position of the first faulty line, and the problem.
pub fn check_references(lines: &[String]) -> Result<(), (usize, String)> {
    let rows: Vec<MetricRow> = lines.iter().map(|line| MetricRow::parse(line)).collect();
    let positions = rows.iter().enumerate().map(|(index, row)| ((row.name.to_lowercase(), row.pmu), index)).collect();
    let mut walk = ReferenceSearch { rows, positions, depths: SortedMap::default(), path: Vec::new() };
    (0..lines.len()).try_for_each(|index| walk.depth(index).map(drop).map_err(|error| (index, error.to_string())))
}

impl ReferenceSearch<'_> {
    fn depth(&mut self, index: usize) -> Result<usize, BindError> {
        let name = |index: &usize| self.rows[*index].name.to_owned();
        if let Some(start) = self.path.iter().position(|&earlier| earlier == index) {
            return Err(BindError::Cycle(self.path[start..].iter().chain([&index]).map(name).collect()));
        }
        let known = self.depths.get(&index).copied();
        if self.path.len() + known.unwrap_or(1) > MAX_REFERENCE_DEPTH {
            return Err(BindError::TooDeep(name(&self.path[0])));
        } else if let Some(depth) = known {
            return Ok(depth);
        }
        let row = self.rows[index];
        let expression = Expression::parse(row.formula)
            .map_err(|source| BindError::Syntax { metric: row.name.to_owned(), source })?;
        self.path.push(index);
        let mut depth = 1;
        for name in expression.names().map(str::to_lowercase) {
            if let Some(&used) = [row.pmu, ""].iter().find_map(|pmu| self.positions.get(&(name.clone(), pmu))) {
                depth = depth.max(1 + self.depth(used)?);
            }
        }
        self.path.pop();
        self.depths.insert(index, depth);
        Ok(depth)
    }
}
