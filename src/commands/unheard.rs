//! An observer for the recordings that a command makes for its own use, whose messages would mean nothing to the user.

use crate::collect::sampling::Observer;
use crate::note::Note;

pub struct Unheard;

impl Observer for Unheard {
    fn note(&mut self, _: Note) {}
    fn progress(&mut self, _: &str) {}
    fn detail(&mut self, _: &str) {}
}
