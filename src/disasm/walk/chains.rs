//! Finds the values that are loaded through themselves, as `node` is in `node = node->next`.
//!
//! Each symbol depends on its inputs. An argument also depends on what a recursive call passes for it, and a load on
//! what the function stores at the same address. A *chain* is a strongly connected component of these dependencies
//! that passes through the address of a load. It covers lists, trees and indices that lead to other indices, however
//! the loop is unrolled or the recursion inlined.

use super::values::{Symbol, SymbolId, Values};

/// For each symbol, a number that is the same for all symbols of its chain, if it is in one.
pub fn chains(values: &Values) -> Vec<Option<usize>> {
    let inputs: Vec<Vec<SymbolId>> = values.symbols.iter().map(|symbol| inputs_of(values, symbol)).collect();
    let components = components(&inputs);
    let (mut has_load, mut has_call, mut has_arithmetic) = [(); 3].map(|()| vec![false; inputs.len()]).into();
    for (symbol, &component) in values.symbols.iter().zip(&components) {
        let mut own_inputs = symbol.inputs().into_iter().flat_map(|input| &input.terms);
        let is_in_cycle = own_inputs.any(|&(input, _)| components[input] == component);
        match symbol {
            Symbol::Load(..) => has_load[component] |= is_in_cycle,
            Symbol::Returned { .. } => has_call[component] |= is_in_cycle,
            Symbol::Merge { .. } => {}
            _ => has_arithmetic[component] = true,
        }
    }
    // In `node = successor(node)` the load is out of sight, in the function that is called.
    let is_chain = |&component: &usize| has_load[component] || has_call[component] && !has_arithmetic[component];
    components.into_iter().map(|component| Some(component).filter(is_chain)).collect()
}

fn inputs_of(values: &Values, symbol: &Symbol) -> Vec<SymbolId> {
    let mut inputs = symbol.inputs();
    match symbol {
        Symbol::Argument(register) => {
            let passed = values.calls.iter().filter(|call| call.is_recursive).flat_map(|call| &call.arguments);
            inputs.extend(passed.filter(|(own, _)| own == register).map(|(_, value)| value));
        }
        Symbol::Load(address, _) => {
            inputs.extend(values.stores.get(address).into_iter().flatten().filter_map(|(_, value)| value.as_ref()));
        }
        _ => {}
    }
    inputs.into_iter().flat_map(|input| input.symbols()).collect()
}

/// Numbers the strongly connected components by Kosaraju's algorithm. Each takes the number of one of its symbols.
fn components(inputs: &[Vec<SymbolId>]) -> Vec<usize> {
    let (mut finished, mut is_seen) = (Vec::new(), vec![false; inputs.len()]);
    let mut users = vec![Vec::new(); inputs.len()];
    for root in 0..inputs.len() {
        inputs[root].iter().for_each(|&input| users[input].push(root));
        super::graph::postorder(inputs, root, &mut is_seen, &mut finished);
    }
    let (mut components, mut members) = (vec![0; inputs.len()], Vec::new());
    is_seen.fill(false);
    for &root in finished.iter().rev() {
        super::graph::postorder(&users, root, &mut is_seen, &mut members);
        members.drain(..).for_each(|member| components[member] = root);
    }
    components
}
