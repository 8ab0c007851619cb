//! The page of an opened line in the browser of `c2c`: its bytes, threads, callers and source.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::table::{self, Column, ColumnKind, shortened};
use super::{Cursor, Lines, Size, bytes, frame, key_line, paragraph, title, width_of};
use crate::render::c2c::findings::{FILE_CHANGED, access_cells, advice, circumstances, heading};
use crate::render::c2c::line_map::span;
use crate::render::said::Said;
use crate::render::summary::cpu_list;
use crate::render::text::{many, printable, with_separators};
use crate::report::findings::{Finding, Findings};
use crate::report::line::{CallChain, ChainOrigin, LineDetail, LineThread, Quotation};

/// The sections of the page, each with the key that jumps to it.
pub const SECTIONS: [(char, &str); 4] = [('b', "Bytes"), ('t', "Threads"), ('c', "Callers"), ('s', "Source")];
const MAX_ROWS: usize = 500;
const MAX_CHAINS: usize = 100;

pub struct LineView {
    pub cursor: Cursor,
    detail: LineDetail,
    /// The width that the page was laid out for.
    width: Option<usize>,
    page: Lines,
    /// Where each section starts on it.
    starts: [usize; SECTIONS.len()],
}

fn hint(text: &str, width: usize) -> impl Iterator<Item = Line<'static>> + use<> {
    paragraph(text, width).into_iter().map(Line::dim)
}

fn fitted(mut columns: Vec<Column>, rows: usize, width: usize) -> Lines {
    columns.retain(|column| !column.is_blank());
    table::squeeze(&mut columns, width);
    let more = (rows > MAX_ROWS).then(|| Line::from(format!(" and {} more", rows - MAX_ROWS)).dim());
    table::whole(&columns).into_iter().chain(more).collect()
}

fn accesses(finding: &Finding, width: usize) -> Lines {
    let shown = || finding.accesses.iter().take(MAX_ROWS);
    let columns = |brevity| {
        let rows: Vec<_> = shown().map(|access| access_cells(access, finding.program.as_deref(), brevity)).collect();
        let (label, name) = (ColumnKind::Label, ColumnKind::Name);
        let titles =
            [("bytes", label), ("field", name), ("access", label), ("thread", name), ("where", name), ("", name)];
        let column =
            |(index, (title, kind)): (usize, _)| Column::new(title, kind, rows.iter().map(|row| row[index].clone()));
        let mut columns: Vec<Column> = titles.into_iter().enumerate().map(column).collect();
        columns.push(Column::new(
            "samples",
            ColumnKind::Number,
            shown().map(|it| with_separators(&it.samples.to_string())),
        ));
        columns.retain(|column| !column.is_blank());
        columns
    };
    let whole = (0..2).map(columns).find(|columns| table::total_width(columns) <= width);
    fitted(whole.unwrap_or_else(|| columns(2)), finding.accesses.len(), width)
}

fn threads(all: &[LineThread], width: usize) -> Lines {
    let column = |title, kind, cell: &dyn Fn(&LineThread) -> String| {
        Column::new(title, kind, all.iter().take(MAX_ROWS).map(cell))
    };
    let columns = vec![
        column("thread", ColumnKind::Label, &|thread| thread.tid.to_string()),
        column("name", ColumnKind::Phrase, &|thread| thread.name.clone().unwrap_or_default()),
        column("process", ColumnKind::Label, &|thread| thread.pid.to_string()),
        column("CPUs", ColumnKind::Phrase, &|thread| cpu_list(&thread.cpus)),
        column("samples", ColumnKind::Number, &|thread| with_separators(&thread.samples.to_string())),
        column("writing", ColumnKind::Number, &|thread| with_separators(&thread.writes.to_string())),
    ];
    fitted(columns, all.len(), width)
}

fn chain(chain: &CallChain, width: usize) -> Lines {
    let offsets: Vec<String> = chain.offsets.iter().map(u64::to_string).collect();
    let plural = if offsets.len() == 1 { "" } else { "s" };
    let heading = format!(" {}, at byte{plural} {}", many(chain.samples, "sample"), offsets.join(", "));
    let mut lines = vec![Line::from(shortened(&heading, width, false)).bold()];
    for (depth, call) in chain.calls.iter().enumerate() {
        let arrow = if depth == 0 { "   " } else { "   <- " };
        let source = call.source.as_deref().map(|source| format!("  {}", printable(source))).unwrap_or_default();
        let place = source + if call.is_inlined { " (inlined)" } else { "" };
        let room = width.saturating_sub(arrow.len() + width_of(&place)).max(width / 2);
        lines.push(Line::from(vec![
            arrow.dim(),
            shortened(&printable(&call.function), room, true).into(),
            place.dim(),
        ]));
    }
    lines
}

fn callers(detail: &LineDetail, width: usize) -> Lines {
    let origin = match detail.chain_origin {
        ChainOrigin::Recorded => "From the recorded call chains.",
        ChainOrigin::FirstRecorded => "One recorded call chain is shown for each thread and instruction.",
        ChainOrigin::Unwound => {
            "These are each thread's most common nearest callers, read from its stack. For whole call chains, record \
             with -g."
        }
        ChainOrigin::None => "The recording has no call chains. Record with -g.",
    };
    let mut lines: Lines = hint(origin, width).collect();
    lines.extend(detail.chains.iter().take(MAX_CHAINS).flat_map(|own| chain(own, width)));
    let rest =
        detail.chains.iter().skip(MAX_CHAINS).map(|chain| chain.samples).sum::<u64>() + detail.other_chain_samples;
    lines.extend((rest > 0).then(|| Line::from(format!(" and {} in rarer chains", many(rest, "sample"))).dim()));
    lines
}

fn quotation(quotation: &Quotation, width: usize, said: &mut Said) -> Lines {
    let Quotation { function, path, line, text, is_newer } = quotation;
    let function = shortened(&printable(function.as_deref().unwrap_or_default()), width / 2, true);
    let place = shortened(&printable(&format!("{path}:{line}")), width.saturating_sub(width_of(&function) + 3), true);
    let mut lines = vec![Line::from(vec![format!(" {function}  ").bold(), place.into()])];
    match text {
        Err(why) => lines.extend(hint(&format!("No source: {path} {why}."), width)),
        Ok(text) => {
            let blank = |text: &str| text.len() - text.trim_start_matches(' ').len();
            let indent =
                text.iter().filter(|(_, text)| !text.is_empty()).map(|(_, text)| blank(text)).min().unwrap_or(0);
            for (number, text) in text {
                let margin = format!(" {} {number:>5}  ", if number == line { '>' } else { ' ' });
                let (code, room) =
                    (printable(text.get(indent..).unwrap_or_default()), width.saturating_sub(margin.len()));
                if number != line {
                    lines.push(Line::from(vec![margin.dim(), shortened(&code, room, false).into()]));
                    continue;
                }
                // The line itself is never cut.
                for (part, code) in textwrap::wrap(&code, room.max(1)).iter().enumerate() {
                    let start = if part == 0 { margin.as_str() } else { "" };
                    lines.push(Line::from(format!("{start:0$}{code}", margin.len())).yellow().bold());
                }
            }
        }
    }
    if *is_newer && said.once(path).is_some() {
        lines.extend(paragraph(FILE_CHANGED, width).into_iter().map(Line::red));
    }
    lines
}

fn source(detail: &LineDetail, width: usize) -> Lines {
    let mut said = Said::default();
    let quotations: Vec<Lines> = detail.quotations.iter().map(|own| quotation(own, width, &mut said)).collect();
    let mut lines = quotations.join(&Line::default());
    if quotations.is_empty() {
        lines.extend(hint("No source: there is no debug information for this code.", width));
    } else if detail.other_places > 0 {
        lines.extend(hint(&format!("{} more places have fewer samples.", detail.other_places), width));
    }
    lines
}

impl LineView {
    pub fn new(detail: LineDetail) -> Self {
        Self { cursor: Cursor::default(), detail, width: None, page: Lines::new(), starts: Default::default() }
    }

    pub fn go_to(&mut self, section: usize) {
        self.cursor.at = self.starts[section];
    }

    pub fn next_section(&mut self) {
        self.cursor.at = self.starts.into_iter().find(|&start| start > self.cursor.at).unwrap_or(0);
    }

    pub fn previous_section(&mut self) {
        self.cursor.at = self.starts.into_iter().rfind(|&start| start < self.cursor.at).unwrap_or(0);
    }

    fn lay_out(&mut self, finding: &Finding, line_size: u64, width: usize) {
        let drawing =
            [bytes::draw(finding, span(finding, line_size), width), accesses(finding, width)].join(&Line::default());
        let detail = &self.detail;
        let sections = [drawing, threads(&detail.threads, width), callers(detail, width), source(detail, width)];
        self.page = paragraph(&heading(finding), width).into_iter().map(Line::bold).collect();
        self.page.extend(paragraph(&advice(finding, !finding.minor).join("\n"), width));
        if let Some(declaration) = finding.declaration.as_ref().filter(|_| !finding.minor) {
            self.page.extend(paragraph(&declaration.introduction(), width));
            self.page
                .extend(declaration.text.lines().map(|line| Line::from(format!("    {}", printable(line))).green()));
            self.page.extend(declaration.steps.iter().flat_map(|step| paragraph(step, width)));
        }
        self.page.extend(paragraph(&circumstances(finding, &mut Said::default()), width));
        for ((section, (_, name)), start) in sections.into_iter().zip(SECTIONS).zip(&mut self.starts) {
            self.page.push(Line::default());
            *start = self.page.len();
            self.page.push(Line::from(format!("{:-<width$}", format!("-- {name} "))).cyan().bold());
            self.page.extend(section);
        }
        self.width = Some(width);
    }

    /// `number` is the line's position in the findings.
    pub fn draw(&mut self, report: &Findings, number: usize, size: Size) -> Lines {
        if self.width != Some(size.width) {
            self.lay_out(&report.lines[number], report.line_size, size.width);
        }
        let shown = self.cursor.scroll(self.page.len(), size.height.saturating_sub(2));
        let heading =
            format!("Cache line {} of {}, at {:#x}", number + 1, report.lines.len(), report.lines[number].address);
        let head = title(&heading, &self.cursor.position("rows"), size.width).reversed();
        let keys = [
            ("Esc", "back"),
            ("b", "bytes"),
            ("t", "threads"),
            ("c", "callers"),
            ("s", "source"),
            ("n/p", "next"),
            ("?", "help"),
            ("q", "quit"),
        ];
        frame(size, vec![head], vec![key_line(&keys, size.width)], |_| self.page[shown].to_vec())
    }
}
