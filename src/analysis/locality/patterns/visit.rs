//! The bytes that one visit to an element touches, and the cache lines that they take.

use super::clusters::Cluster;
use super::sites::Site;
use crate::disasm::walk::Span;
use crate::sorting::OrderBy;

/// The size that is assumed for an access of which only hardware told.
const WORD_BYTES: u32 = 8;
/// A stored span may be damaged, so its figures are cut to this.
const MAX_BYTES: i64 = 1 << 32;

/// Its offsets count from the start of the visit, which a `Sighting` has too.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    /// Sorted. They may overlap.
    pub spans: Vec<Span>,
}

/// What a site touches, as far as that is known without its code.
fn own_span(site: &Site, offset: i64) -> Span {
    let first = site.samples[0];
    let size = first.size.map_or(WORD_BYTES, u32::from);
    Span { offset, size, writes: first.kind.writes(), is_link: false, is_conditional: false }
}

impl Visit {
    /// Takes what the code touches together with the cluster's heaviest access. An access behind a branch may be rare,
    /// so it counts only if samples wait at it, or if it is a link.
    pub fn of(cluster: &Cluster) -> Self {
        const RAREST_SHARE: u64 = 32;
        let together = || cluster.sites.iter().filter(|site| site.visit == cluster.anchor().visit);
        let is_waited_for = |span: &Span| {
            let range = span.offset..span.offset.saturating_add(span.size.into());
            let at_it = together().filter(|site| site.walk.as_ref().is_some_and(|walk| range.contains(&walk.offset)));
            at_it.map(|site| site.weight).sum::<u64>() * RAREST_SHARE > together().map(|site| site.weight).sum()
        };
        let mut spans = Vec::new();
        for site in together().filter(|site| site.weight * RAREST_SHARE >= cluster.anchor().weight) {
            spans.extend(site.walk.iter().flat_map(|walk| &walk.spans).copied());
        }
        spans.retain(|span| (-MAX_BYTES..MAX_BYTES).contains(&span.offset) && span.size > 0);
        spans.order();
        spans.dedup();
        spans.retain(|span| !span.is_conditional || span.is_link || is_waited_for(span));
        if spans.is_empty() {
            spans.push(own_span(cluster.anchor(), 0));
        }
        Self { spans }
    }

    /// Adds bytes that samples showed to be in use.
    pub fn add(&mut self, site: &Site, offset: i64) {
        let span = own_span(site, offset);
        if let Err(position) = self.spans.binary_search(&span) {
            self.spans.insert(position, span);
        }
    }

    /// The touched bytes as ranges that neither overlap nor touch.
    fn ranges(&self) -> Vec<(i64, i64)> {
        let mut ranges: Vec<(i64, i64)> = Vec::new();
        for span in &self.spans {
            let end = span.offset + i64::from(span.size);
            match ranges.last_mut() {
                Some(last) if span.offset <= last.1 => last.1 = last.1.max(end),
                _ => ranges.push((span.offset, end)),
            }
        }
        ranges
    }

    pub fn used(&self) -> u64 {
        self.ranges().iter().map(|(start, end)| start.abs_diff(*end)).sum()
    }

    /// From the first touched byte to the last.
    pub fn extent(&self) -> u64 {
        let ranges = self.ranges();
        ranges.first().zip(ranges.last()).map_or(0, |(first, last)| first.0.abs_diff(last.1))
    }

    /// How many lines the visit touches if it starts at an address.
    pub fn lines_at(&self, start: u64, line_size: u64) -> u64 {
        let line = |offset: i64| ((start % line_size) as i64 + offset).div_euclid(line_size as i64);
        let add = |(count, counted_to): (u64, i64), &(start, end): &(i64, i64)| {
            (count + (line(end - 1) - counted_to.max(line(start) - 1)).unsigned_abs(), line(end - 1))
        };
        self.ranges().iter().fold((0, i64::MIN), add).0
    }

    /// The mean of [`Self::lines_at`] over some starts.
    pub fn mean_lines(&self, starts: impl Iterator<Item = u64>, line_size: u64) -> f64 {
        let mut counts = vec![0u64; line_size as usize];
        starts.for_each(|start| counts[(start % line_size) as usize] += 1);
        let seen = (0..).zip(&counts).filter(|(_, count)| **count > 0);
        let lines: u64 = seen.map(|(start, count)| count * self.lines_at(start, line_size)).sum();
        lines as f64 / counts.iter().sum::<u64>().max(1) as f64
    }

    /// The same bytes within one element, where elements lie `period` apart.
    pub fn folded(&self, period: u64) -> Self {
        let period = period.clamp(1, MAX_BYTES as u64) as i64;
        let mut spans = Vec::new();
        for span in &self.spans {
            let (offset, size) = (span.offset.rem_euclid(period), i64::from(span.size).min(period));
            let over = (offset + size - period).max(0);
            spans.push(Span { offset, size: (size - over) as u32, ..*span });
            spans.extend((over > 0).then_some(Span { offset: 0, size: over as u32, ..*span }));
        }
        spans.order();
        spans.dedup();
        Self { spans }
    }

    /// The distance between elements in a loop that moves by `step`. An unrolled loop visits several in one turn, and
    /// touches the same bytes of each. `type_size` is that of an element, if it is known.
    pub fn period(&self, step: u64, type_size: Option<u64>) -> u64 {
        const MAX_COPIES: u64 = 64;
        let turn = self.folded(step);
        let touches_each = |size: &u64| {
            let is_touched = |copy: u64| {
                let (start, end) = ((copy * size) as i64, ((copy + 1) * size) as i64);
                turn.spans.iter().any(|span| span.offset < end && start < span.offset + i64::from(span.size))
            };
            step.is_multiple_of(*size)
                && (turn.used() == step || step / size <= MAX_COPIES && (0..step / size).all(is_touched))
        };
        let repeats =
            |copies: &u64| step.is_multiple_of(*copies) && turn.folded(step / copies).used() * copies == turn.used();
        let smallest_access =
            || self.spans.iter().map(|span| u64::from(span.size)).min().unwrap_or(1).min(WORD_BYTES.into());
        match type_size.filter(touches_each) {
            Some(size) => size,
            None if turn.used() == step => step.min(smallest_access()),
            None => step / (2..=MAX_COPIES).rfind(repeats).unwrap_or(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit(bytes: &[(i64, u32)]) -> Visit {
        let span = |&(offset, size)| Span { offset, size, writes: false, is_link: false, is_conditional: false };
        Visit { spans: bytes.iter().map(span).collect() }
    }

    #[test]
    fn lines_are_counted_once_wherever_the_visit_starts() {
        let fields = visit(&[(0, 8), (4, 8), (56, 8), (168, 8)]);
        assert_eq!((fields.used(), fields.extent()), (28, 176));
        assert_eq!([0, 32, 60].map(|start| fields.lines_at(4096 + start, 64)), [2, 3, 3]);
    }

    #[test]
    fn the_copies_of_an_unrolled_loop_fold_into_one_element() {
        let unrolled = visit(&[(0, 4), (128, 4), (256, 4), (384, 4)]);
        assert_eq!([None, Some(4), Some(128), Some(256)].map(|size| unrolled.period(512, size)), [128, 128, 128, 256]);
        assert_eq!(unrolled.folded(128).used(), 4);
        assert_eq!(visit(&[(0, 64)]).period(64, None), 8);
    }
}
