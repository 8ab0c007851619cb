//! The layout of a struct, as `mem --type` shows it.

use serde_json::{Value, json};

use crate::c2c_findings::HEAP;
use crate::support::samples::source::*;
use crate::support::samples::{PID, Program, Samples, load};
use crate::support::*;

const SOURCE: &str = "struct totals { int count; long sum; };
struct order { char open; char note[100]; struct totals totals; };
long sum(struct order *order) { return order->totals.sum; }
int main(void) { return 0; }
";

fn sampled() -> Option<(Program, Samples)> {
    if !cfg!(target_arch = "x86_64") {
        skip("the program's accesses are only known for x86-64");
        return None;
    }
    let program = Program::compile(SOURCE, "-O2 -g -fcf-protection=none")?;
    let start = Samples::intel().program(PID, &program).anonymous(PID, HEAP..HEAP + 0x1000);
    let samples = start.repeat(200, load(HEAP + 112).ip(program.address("sum")).from(L3).weight(100));
    Some((program, samples))
}

#[test]
fn a_sampled_type_is_shown_with_its_holes_and_its_heat() {
    let Some((_program, samples)) = sampled() else { return };
    let parts = |name: &str| {
        let report = samples.file().percache(&format!("mem report --format json --type {name}")).ok().json();
        let row = |part: &Value| json!([part["name"], part["offset"], part["size"], part["heat"]["percent"]]);
        Value::from_iter(report["type"]["layout"]["before"]["parts"].as_array().unwrap().iter().map(row))
    };
    assert_eq!(
        parts("order"),
        json!([["open", 0, 1, null], ["note", 1, 100, null], [null, 101, 3, null], ["totals", 104, 16, 100.0]])
    );
    assert_eq!(parts("totals"), json!([["count", 0, 4, null], [null, 4, 4, null], ["sum", 8, 8, 100.0]]));
    let text = samples.file().percache("mem report --type order").ok();
    text.says("`struct order` (program.c:2) has 120 bytes, 3 of them in holes")
        .says("note (char[100])")
        .fits_the_screen();
    samples.file().percache("mem report --type order --format html").ok().says("The layout of struct order");
}

#[test]
fn an_unknown_type_is_refused_with_the_nearest_ones() {
    let Some((_program, samples)) = sampled() else { return };
    let refusal = samples.file().percache("mem report --type oder").exits(2);
    refusal.says("no sampled type is named 'oder'").says("are: struct order, struct totals").fits_the_screen();
}

#[test]
fn the_name_of_a_type_is_refused_where_no_layout_is_shown() {
    for flags in ["mem record --type order true", "c2c --type order -- true", "mem --type order --format sarif -- true"]
    {
        percache(flags).exits(2).says("load, store or both");
    }
}
