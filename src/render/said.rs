//! Remembers what a report has said, so that each note and each piece of advice is printed once.
//!
//! Findings and notes are worded one by one, and each is complete by itself, as JSON and a pull request's alerts need.
//! A format that is read from top to bottom passes them through a [`Said`].

use crate::report::declaration::Declaration;
use crate::sorting::SortedMap;

#[derive(Default)]
pub struct Said {
    /// Each text, with the number of the finding under which it first appeared.
    first: SortedMap<String, usize>,
}

/// A finding's advice, without what an earlier finding has shown.
pub struct Advice<'a> {
    pub text: String,
    pub declaration: Option<&'a Declaration>,
    /// All of it was given before, so `text` only points there.
    pub is_repeat: bool,
}

/// A sentence ends at a line break, or at a full stop and a space.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('\n').flat_map(|line| {
        let ends = line.match_indices(". ").map(|(at, stop)| at + stop.len()).chain([line.len()]);
        ends.scan(0, move |start, end| Some(&line[std::mem::replace(start, end)..end]))
    })
}

impl Said {
    /// Returns the finding that first had this text. If there is none, finding `number` becomes that one.
    fn earlier(&mut self, text: &str, number: usize) -> Option<usize> {
        let earlier = self.first.get(text).copied();
        if earlier.is_none() {
            self.first.insert(text.to_owned(), number);
        }
        earlier
    }

    /// Returns the text the first time that it is given, and `None` after that.
    pub fn once<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        self.earlier(text, 0).is_none().then_some(text)
    }

    /// Leaves out the sentences that have been said. The first always stays, because it says what happened, while
    /// the others give the reason or the remedy, which many notes can share.
    pub fn without_repeats(&mut self, text: &str) -> String {
        let is_kept = |(index, sentence): &(usize, &str)| self.once(sentence.trim_end()).is_some() || *index == 0;
        let kept: String = sentences(text).enumerate().filter(is_kept).map(|(_, sentence)| sentence).collect();
        kept.trim_end().to_owned()
    }

    /// Returns the advice to show for finding `number`. A fix is a list of steps, so it is shown whole or not at all.
    pub fn advice<'a>(&mut self, number: usize, fix: &str, declaration: Option<&'a Declaration>) -> Advice<'a> {
        let code = declaration.map(|declaration| declaration.introduction() + &declaration.text);
        if let Some(earlier) = self.earlier(&format!("{fix}\n{}", code.as_deref().unwrap_or_default()), number) {
            let text = format!("Follow the advice under finding {earlier}.");
            return Advice { text, declaration: None, is_repeat: true };
        }
        match code.and_then(|code| self.earlier(&code, number)) {
            Some(earlier) => Advice {
                text: format!("{fix} Use the declaration shown under finding {earlier}."),
                declaration: None,
                is_repeat: false,
            },
            None => Advice { text: fix.to_owned(), declaration, is_repeat: false },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_that_notes_share_is_said_once() {
        let mut said = Said::default();
        let note = |name| format!("{name} was not found. Use --symfs.\nIts ID is {name}.1.");
        assert_eq!(said.without_repeats(&note("a.so")), note("a.so"));
        assert_eq!(said.without_repeats(&note("b.so")), "b.so was not found. Its ID is b.so.1.");
        assert_eq!(said.without_repeats("Use --symfs. Use --symfs."), "Use --symfs.");
        assert_eq!(said.without_repeats(""), "");
    }

    #[test]
    fn a_repeated_fix_points_at_the_first_finding_that_has_it() {
        let mut said = Said::default();
        let texts = [(1, "Pad `a`."), (2, "Pad `b`."), (3, "Pad `b`."), (4, "Pad `b`.")]
            .map(|(number, fix)| said.advice(number, fix, None).text);
        let pointer = "Follow the advice under finding 2.";
        assert_eq!(texts, ["Pad `a`.", "Pad `b`.", pointer, pointer]);
    }
}
