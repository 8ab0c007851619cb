//! The layout of a struct as text: its members with their offsets, holes, cache lines and heat, before and after.

use std::io::{self, Write};

use crate::render::declaration;
use crate::render::text::{WIDTH, counted, printable, wrapped};
use crate::report::declaration::{HotStruct, Part, PartKind, StructAdvice, StructLayout};

/// A brief table sums up a run of more unused parts than this in one row.
const MOST_UNUSED: usize = 8;
pub const LEGEND: &str = "\"waits\" shows how much the program waits for each member. Only the first access to a \
     cache line waits, so a member can be in use and show 0%. \"hot\" marks what the slow loop uses.";

fn described(part: &Part) -> String {
    let width = part.bits.map(|bits| format!(", {}", counted(bits as usize, "bit"))).unwrap_or_default();
    let of_type = part.type_name.as_ref().map(|name| format!(" ({name}{width})")).unwrap_or_default();
    match (part.kind, &part.name) {
        (PartKind::Hole, _) => "(hole)".to_owned(),
        (PartKind::Padding, _) => "(padding)".to_owned(),
        (PartKind::Base, _) => format!("base class{of_type}"),
        (PartKind::Hidden, _) => "(pointer to the virtual functions)".to_owned(),
        (PartKind::Member, None) => "(anonymous struct or union)".to_owned(),
        (PartKind::Member, Some(name)) => format!("{name}{of_type}"),
    }
}

pub fn cells(part: &Part, start: u64, line_size: u64) -> [String; 6] {
    let line = |byte: u64| byte.saturating_add(start) / line_size + 1;
    let (first, last) = (line(part.offset), line(part.offset.saturating_add(part.size.max(1) - 1)));
    let lines = if first == last { first.to_string() } else { format!("{first}-{last}") };
    let (share, usage) = part.heat.as_ref().map_or_else(Default::default, |heat| {
        let written = match heat.writers.len() {
            0 => "read".to_owned(),
            1 => format!("written by thread {}", heat.writers[0]),
            threads => format!("written by {threads} threads"),
        };
        (format!("{:.1}%", heat.percent), if heat.hot { format!("hot, {written}") } else { written })
    });
    [lines, part.offset.to_string(), part.size.to_string(), share, usage, described(part)]
}

fn table(
    out: &mut dyn Write,
    layout: &StructLayout,
    (start, line_size): (u64, u64),
    indent: &str,
    is_brief: bool,
) -> io::Result<()> {
    let mut rows = vec![["cache line", "offset", "size", "waits", "use", "member"].map(str::to_owned)];
    for run in layout.parts.chunk_by(|one, next| one.heat.is_none() && next.heat.is_none()) {
        if is_brief && run.len() > MOST_UNUSED {
            let size = run.iter().map(|part| part.offset.saturating_add(part.size)).max().unwrap_or(0) - run[0].offset;
            let members = run.iter().filter(|part| part.kind != PartKind::Hole).count();
            let name = Some(format!("({members} members that no sampled loop uses)"));
            let summary = Part { kind: PartKind::Member, name, type_name: None, size, bits: None, ..run[0].clone() };
            rows.push(cells(&summary, start, line_size));
        } else {
            rows.extend(run.iter().map(|part| cells(part, start, line_size)));
        }
    }
    let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for [lines, offset, size, share, usage, member] in &rows {
        let row =
            format!("{indent}{lines:>a$}  {offset:>b$}  {size:>c$}  {share:>d$}  {usage:e$}  {}", printable(member));
        match row.char_indices().nth(WIDTH - 2).filter(|_| row.chars().count() > WIDTH) {
            Some((end, _)) => writeln!(out, "{}..", &row[..end])?,
            None => writeln!(out, "{row}")?,
        }
    }
    Ok(())
}

/// "It has 256 bytes, of which 4 are holes, and starts 16 bytes into a cache line."
pub fn extent(layout: &StructLayout, start: Option<u64>) -> String {
    let holes: u64 = layout.parts.iter().filter(|part| part.kind == PartKind::Hole).map(|part| part.size).sum();
    let holes = if holes > 0 { format!(", {holes} of them in holes") } else { String::new() };
    let start = match start {
        Some(0) => "and starts on a cache line".to_owned(),
        Some(start) => format!("and starts {start} bytes into a cache line"),
        None => "shown as if it started on a cache line".to_owned(),
    };
    format!("{} bytes{holes}, {start}:", layout.size)
}

/// Writes today's layout. `is_brief` sums up long runs of members that are not used.
pub fn before(out: &mut dyn Write, own: &HotStruct, indent: &str, is_brief: bool) -> io::Result<()> {
    let place = own.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
    write!(
        out,
        "{}",
        wrapped(&format!("`{}`{place} has {}", own.type_name, extent(&own.before, own.start)), indent, indent)
    )?;
    table(out, &own.before, (own.start.unwrap_or(0), own.line_size), indent, is_brief)
}

/// Writes the proposed layouts, if there are any.
pub fn after(out: &mut dyn Write, own: &HotStruct, indent: &str, is_brief: bool) -> io::Result<()> {
    for (layout, start) in own.after.iter().zip([own.start_after, None]) {
        write!(
            out,
            "\n{}",
            wrapped(&format!("After the fix, `{}` has {}", layout.name, extent(layout, start)), indent, indent)
        )?;
        table(out, layout, (start.unwrap_or(0), own.line_size), indent, is_brief)?;
    }
    Ok(())
}

/// Writes what `--type` asks for.
pub fn of_type(out: &mut dyn Write, advice: &StructAdvice) -> io::Result<()> {
    before(out, &advice.layout, "", false)?;
    write!(out, "{}", wrapped(LEGEND, "", ""))?;
    let fix = advice
        .fix
        .as_ref()
        .map_or("No better layout was found for the loops that use this type.".to_owned(), |fix| format!("Fix: {fix}"));
    write!(out, "\n{}", wrapped(&fix, "", ""))?;
    advice.declaration.iter().try_for_each(|proposed| declaration::write(out, proposed, ""))?;
    after(out, &advice.layout, "", false)
}
