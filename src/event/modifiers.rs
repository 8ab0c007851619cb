//! The letters after an event, and what they ask of the kernel.

use super::Encoding;

const LETTERS: &str = "ukhGHIpPSDeWbRX";
const MAX_PRECISE: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers {
    letters: u16,
    precise: u8,
}

impl Modifiers {
    pub fn uses_only_letters(text: &str) -> bool {
        text.chars().all(|letter| LETTERS.contains(letter))
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.chars().try_fold(Self::default(), |so_far, letter| {
            let next = Self { letters: 1 << LETTERS.find(letter)?, precise: u8::from(letter == 'p') };
            let repeated = if letter == 'p' { so_far.precise == MAX_PRECISE } else { so_far.has(letter) };
            (!repeated).then(|| so_far.with(next))
        })
    }

    pub fn has(self, letter: char) -> bool {
        LETTERS.find(letter).is_some_and(|position| self.letters >> position & 1 == 1)
    }

    pub fn with(self, other: Self) -> Self {
        Self { letters: self.letters | other.letters, precise: (self.precise + other.precise).min(MAX_PRECISE) }
    }

    /// Naming one privilege level, or one of host and guest, excludes those not named.
    pub fn apply(self, encoding: &mut Encoding) {
        let excludes =
            |letter, alternatives: &str| !self.has(letter) && alternatives.chars().any(|other| self.has(other));
        encoding.exclude_user = excludes('u', "kh");
        encoding.exclude_kernel = excludes('k', "uh");
        encoding.exclude_hypervisor = excludes('h', "uk");
        encoding.exclude_guest = excludes('G', "H");
        encoding.exclude_host = excludes('H', "G");
        encoding.exclude_idle = self.has('I');
        encoding.pinned = self.has('D');
        encoding.exclusive = self.has('e');
        encoding.precise = if self.has('P') { MAX_PRECISE } else { self.precise };
    }
}
