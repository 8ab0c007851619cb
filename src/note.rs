//! A note tells the reader of a report something about how its counts were made.
//!
//! Some commands leave certain notes out, because their report says the same thing in another way. They recognise
//! such a note by its [`NoteKind`], so its wording can change without breaking them. A note that nothing needs to
//! recognise is [`NoteKind::General`]. Once the choice is made, a finished report keeps only the text.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoteKind {
    General,
    /// Some events could not be counted. The note gives the reason, which their rows also carry.
    Refusal,
    /// This user may not count the kernel's work, so some events count in user space only.
    UserOnly,
    /// The command was sent a signal, and is still running.
    Outlived,
    /// Samples were lost while recording. Every report of that recording has a note on it too.
    Loss,
    /// The timer was chosen because no PMU samples memory. A report's first line says so too.
    NoMemoryPmu,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub kind: NoteKind,
    pub text: String,
}

impl From<String> for Note {
    fn from(text: String) -> Self {
        Self { kind: NoteKind::General, text }
    }
}

impl Note {
    /// Returns the note's text, unless the note is of the kind that the caller leaves out.
    pub fn text_unless(self, left_out: NoteKind) -> Option<String> {
        (self.kind != left_out).then_some(self.text)
    }
}
