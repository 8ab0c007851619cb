//! The entries of `list`.

use std::rc::Rc;

use crate::event::catalog::Listed;

pub struct ListedEvent<'a> {
    pub event: Listed<'a>,
    /// Why it cannot be opened here.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// A few words, to stand beside the name.
    pub brief: &'static str,
    pub reason: Rc<str>,
}
