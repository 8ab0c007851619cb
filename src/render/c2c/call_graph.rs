//! Call chains in perf's layouts.

use std::io::{self, Write};

use crate::render::text::printable;
use crate::report::c2c::{CallGraph, CallGraphShape};

const MARGIN: &str = "            ";
const STEP: &str = "          ";

pub fn write(out: &mut dyn Write, shape: CallGraphShape, graphs: &[CallGraph]) -> io::Result<()> {
    match (shape, graphs) {
        (CallGraphShape::Hidden, _) | (_, []) => Ok(()),
        (CallGraphShape::Tree, [only]) => {
            writeln!(out, "{MARGIN}|")?;
            for (position, function) in only.functions.iter().enumerate() {
                writeln!(out, "{MARGIN}{}{}", if position == 0 { "---" } else { "   " }, printable(function))?;
            }
            branches(out, &format!("{MARGIN}   "), &only.branches).and_then(|()| writeln!(out))
        }
        (CallGraphShape::Tree, _) => branches(out, MARGIN, graphs).and_then(|()| writeln!(out)),
        (CallGraphShape::Flat, _) => graphs.iter().try_for_each(|chain| {
            writeln!(out, "           {}", chain.value)?;
            chain.functions.iter().try_for_each(|function| writeln!(out, "{MARGIN}    {}", printable(function)))?;
            writeln!(out)
        }),
        (CallGraphShape::Folded, _) => graphs
            .iter()
            .try_for_each(|chain| writeln!(out, "{} {}", chain.value, printable(&chain.functions.join(";")))),
    }
}

fn branches(out: &mut dyn Write, margin: &str, graphs: &[CallGraph]) -> io::Result<()> {
    for (position, graph) in graphs.iter().enumerate() {
        let stem = if position + 1 < graphs.len() { '|' } else { ' ' };
        let inner = format!("{margin}{stem}{STEP}");
        match graph.functions[..] {
            [] => writeln!(out, "{margin}{stem}--{}--[...]", graph.value)?,
            _ => writeln!(out, "{margin}|{STEP}")?,
        }
        for (position, function) in graph.functions.iter().map(|function| printable(function)).enumerate() {
            match position {
                0 => writeln!(out, "{margin}{stem}--{}--{function}", graph.value)?,
                _ => writeln!(out, "{inner}{function}")?,
            }
        }
        branches(out, &inner, &graph.branches)?;
    }
    Ok(())
}
