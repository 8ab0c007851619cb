//! Runs a command without a shell where it needs none, since a shell's own work would dilute every change.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::collect::workload::find_program;

/// The words of a command that uses nothing of the shell but spaces and quotes.
fn plain_words(command: &OsStr) -> Option<Vec<OsString>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    for &byte in command.as_bytes() {
        match (quote, byte) {
            (Some(open), _) if byte == open => quote = None,
            (Some(b'"'), b'$' | b'`' | b'\\') => return None,
            (None, b'\'' | b'"') => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (None, b' ' | b'\t') => words.extend(word.take()),
            (None, b'=') if words.is_empty() => return None,
            (None, _) if b"|&;<>()$`\\*?[{#~!\n".contains(&byte) => return None,
            _ => word.get_or_insert_default().push(byte),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from_vec).collect())
}

pub fn is_on_path(program: &OsStr) -> bool {
    !program.as_bytes().contains(&b'/') && find_program(program).is_some()
}

/// What to execute for each command, and whether that is a shell. If one needs it, both get it.
pub fn invocations(commands: &[OsString; 2]) -> ([Vec<OsString>; 2], bool) {
    // A name that is neither a path nor on PATH may be built into the shell.
    let is_program = |name: &OsString| name.as_bytes().contains(&b'/') || is_on_path(name);
    match commands.each_ref().map(|command| plain_words(command).filter(|words| words.first().is_some_and(is_program)))
    {
        [Some(before), Some(after)] => ([before, after], false),
        _ => (commands.clone().map(|command| vec!["/bin/sh".into(), "-c".into(), "--".into(), command]), true),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_spaces_and_quotes_are_done_without_a_shell() {
        assert_eq!(plain_words(OsStr::new(" ./a  --n=1 'b $c'\"d\" ''")).unwrap(), ["./a", "--n=1", "b $cd", ""]);
        for command in ["N=1 ./a", "./a >b", "./a *", "./a \"$b\"", "./a 'b", "./a; ./b", "~/a"] {
            assert_eq!(plain_words(OsStr::new(command)), None, "{command}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn words_are_those_that_the_shell_finds(arguments in r#"[ab é=%}\]\t'"$*\\]{0,7}"#) {
            let command = format!("printf '<%s>' first {arguments}");
            if let Some(words) = plain_words(OsStr::new(&command)) {
                let printed = std::process::Command::new("/bin/sh").args(["-c", &command]).output().unwrap().stdout;
                let expected: String = words[2..].iter().map(|word| format!("<{}>", word.display())).collect();
                prop_assert_eq!(String::from_utf8_lossy(&printed), expected);
            }
        }
    }
}
