//! `percache c2c report --tui`

use crate::analysis::contention::Inspector;
use crate::cli::keys::Key;
use crate::cli::terminal::{Input, Terminal};
use crate::render::terminal::line::{LineView, SECTIONS};
use crate::render::terminal::{Cursor, Move, browser};

pub fn terminal() -> anyhow::Result<Terminal> {
    Terminal::find("--tui", "Leave it out for the same findings as text, or use --format html or --format json.")
}

/// Gives the status to exit with.
pub fn browse(inspector: &mut Inspector) -> anyhow::Result<u8> {
    let (mut screen, count) = (terminal()?.take()?, inspector.findings.lines.len());
    let (mut list, mut opened, mut help) = (Cursor::default(), None::<LineView>, None::<Cursor>);
    loop {
        let findings = &inspector.findings;
        screen.draw(|size| match (&mut help, &mut opened) {
            (Some(cursor), _) => browser::help(findings, cursor, size),
            (None, Some(view)) => view.draw(findings, list.at, size),
            (None, None) => browser::list(findings, &mut list, size),
        })?;
        let key = match screen.wait(None)? {
            Input::Key(Key::Letter(' ')) => Key::Move(Move::PageDown),
            Input::Key(key) => key,
            Input::None => continue,
            Input::End(status) => return Ok(status),
        };
        match (key, &mut help, &mut opened) {
            (Key::Move(step), Some(cursor), _) => cursor.step(step),
            (_, Some(_), _) => help = None,
            (Key::Help, ..) => help = Some(Cursor::default()),
            (Key::Move(step), _, None) => list.step(step),
            (Key::Open, _, None) if count > 0 => opened = Some(LineView::new(inspector.detail(list.at))),
            (Key::Back, ..) => opened = None,
            (Key::Move(step), _, Some(view)) => view.cursor.step(step),
            (Key::Tab, _, Some(view)) => view.next_section(),
            (Key::BackTab, _, Some(view)) => view.previous_section(),
            (Key::Letter(letter @ ('n' | 'p')), _, Some(view)) => {
                list.step(if letter == 'n' { Move::Down } else { Move::Up });
                *view = LineView::new(inspector.detail(list.at));
            }
            (Key::Letter(letter), _, Some(view)) => {
                SECTIONS.iter().position(|(key, _)| *key == letter).into_iter().for_each(|section| view.go_to(section));
            }
            _ => {}
        }
    }
}
