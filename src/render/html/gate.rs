//! The outcome of a gate, on the pages of `c2c` and `mem`.

use maud::{Markup, html};

use super::page::{name, prose};
use crate::render::gate;
use crate::report::findings::{Gate, GateOutcome};

pub fn callout(gate: &Gate) -> Markup {
    html! {
        div.callout.good[gate.outcome == GateOutcome::Passed].bad[gate.outcome == GateOutcome::Failed] {
            (prose(&gate::outcome(gate)))
            @for list in [gate::to_accept(gate), gate::unmatched(gate)].into_iter().flatten() {
                div { (prose(&list.introduction)) }
                @for entry in list.entries { div { code { (name(entry)) } } }
            }
        }
    }
}
