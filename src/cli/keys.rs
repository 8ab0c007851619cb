//! Turns the bytes that a terminal sends into keys.
//!
//! crossterm's reader is not used: it blocks on half a sequence and spins after a hangup, with signals held.

use crate::render::terminal::Move;

const ESCAPE: u8 = 0x1b;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Move(Move),
    Open,
    Back,
    Tab,
    BackTab,
    Help,
    Quit,
    Suspend,
    Redraw,
    /// In lower case.
    Letter(char),
}

fn plain(byte: u8) -> Option<Key> {
    let control = |letter: u8| letter & 0x1f;
    Some(match byte.to_ascii_lowercase() {
        b'k' => Key::Move(Move::Up),
        b'j' => Key::Move(Move::Down),
        b'\r' | b'\n' => Key::Open,
        0x7f | 0x08 => Key::Back,
        b'\t' => Key::Tab,
        b'?' | b'h' => Key::Help,
        b'q' => Key::Quit,
        byte if byte == control(b'c') || byte == control(b'\\') => Key::Quit,
        byte if byte == control(b'z') => Key::Suspend,
        byte if byte == control(b'l') => Key::Redraw,
        letter @ b' '..=b'~' => Key::Letter(letter.into()),
        _ => return None,
    })
}

/// `body` follows `ESC [` or `ESC O`.
fn sequence(body: &[u8]) -> Option<Key> {
    Some(match body {
        [.., b'A'] => Key::Move(Move::Up),
        [.., b'B'] => Key::Move(Move::Down),
        [.., b'C'] | b"M" => Key::Open,
        [.., b'D'] => Key::Back,
        b"5~" => Key::Move(Move::PageUp),
        b"6~" => Key::Move(Move::PageDown),
        [.., b'H'] | b"1~" | b"7~" => Key::Move(Move::First),
        [.., b'F'] | b"4~" | b"8~" => Key::Move(Move::Last),
        b"Z" => Key::BackTab,
        b"P" | b"11~" => Key::Help,
        _ => return None,
    })
}

/// Returns the keys in `bytes`, and how many bytes they took. Unless `is_all` says that no more input is coming, an
/// unfinished escape sequence is left unread.
pub fn parse(bytes: &[u8], is_all: bool) -> (Vec<Key>, usize) {
    let (mut keys, mut used) = (Vec::new(), 0);
    loop {
        let (key, length) = match &bytes[used..] {
            [] => break,
            [ESCAPE] if !is_all => break,
            [ESCAPE, b'[' | b'O', rest @ ..] => match rest.iter().position(|byte| !(b' '..=b'?').contains(byte)) {
                Some(end) if rest[end].is_ascii_control() => (None, 2 + end),
                Some(end) => (sequence(&rest[..=end]), 3 + end),
                None if is_all => (None, 2 + rest.len()),
                None => break,
            },
            [ESCAPE, ..] => (Some(Key::Back), 1),
            [byte, ..] => (plain(*byte), 1),
        };
        keys.extend(key);
        used += length;
    }
    (keys, used)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_kind_of_terminal_gives_the_same_keys() {
        let down = Key::Move(Move::Down);
        assert_eq!(parse(b"\x1b[B\x1bOB\x1b[1;5BJ", true).0, [down; 4]);
        assert_eq!(
            parse("\x1b[200~é\x1b[\x03\x1bS\x1b".as_bytes(), true).0,
            [Key::Quit, Key::Back, Key::Letter('s'), Key::Back]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn where_the_input_is_cut_makes_no_difference(
            bytes in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(b"\x1b\x1b[[O5;~AB".to_vec())], 0..40),
            cut: prop::sample::Index,
        ) {
            let (early, used) = parse(&bytes[..cut.index(bytes.len() + 1)], false);
            prop_assert_eq!(([early, parse(&bytes[used..], true).0].concat(), bytes.len()), parse(&bytes, true));
        }
    }
}
